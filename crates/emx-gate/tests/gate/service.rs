//! What a user gets from the gate, and when not.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::os::unix::net::{SocketAddr, UnixDatagram};

use emx_gate::{Gate, MAX_SOCKETS_EACH};
use emx_link::interfaces;
use emx_link::raw::{self, Access, EVERYONE, Heard, Lookups, MAX_PACKET, Port, Receiver, gate};

use crate::hosts::*;

const LOOPBACK: u32 = 1;

/// The next frame's interface, source and packet.
#[track_caller]
fn receive(receiver: &mut Receiver) -> (u32, [u8; 6], u32, Vec<u8>) {
    await_input(receiver.as_fd());
    let frame = receiver.next().unwrap();
    (frame.interface, frame.mac, frame.port, frame.bytes().to_vec())
}

#[track_caller]
fn hear(lookups: &Lookups, packet: &[u8]) -> Heard {
    await_input(lookups.as_fd());
    let mut buffer = [0; 100];
    let heard = lookups.receive(&mut buffer).unwrap();
    assert_eq!(&buffer[..heard.len], packet);
    heard
}

#[test]
fn users_exchange_packets_of_every_length_with_each_other_and_with_root() {
    let Some([a, b]) = two_hosts() else { return };
    assert_eq!(a.run(ALICE, raw::access).unwrap_err().kind(), ErrorKind::PermissionDenied);
    let _gates = [a.gate(&[]), b.gate(&[])];
    assert_eq!([ALICE, ROOT].map(|user| a.run(user, raw::access).unwrap()), [Access::Gate, Access::Direct]);

    let (mut ours, mut out) = a.run(ALICE, || raw::open(0x0102_0304).unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for (user, port) in [(BOB, 0xf000_0002), (ROOT, 7)] {
        let (mut theirs, mut back) = b.run(user, || raw::open(port).unwrap());
        for len in 0..=MAX_PACKET {
            let packet: Vec<u8> = (0..len).map(|_| random.u8(..)).collect();
            out.send(a.eth, b.mac, port, &packet, b"").unwrap();
            assert_eq!(receive(&mut theirs), (b.eth, a.mac, 0x0102_0304, packet.clone()));
            back.send(b.eth, a.mac, 0x0102_0304, b"", &packet).unwrap();
            assert_eq!(receive(&mut ours), (a.eth, b.mac, port, packet));
        }
    }
    out.send(LOOPBACK, [0; 6], 0x0102_0304, b"home", b"").unwrap();
    assert_eq!(receive(&mut ours), (LOOPBACK, [0; 6], 0x0102_0304, b"home".to_vec()));

    let names = a.run(ALICE, || interfaces::list().unwrap().into_iter().map(|each| each.name).collect::<Vec<_>>());
    assert_eq!(names, ["lo", "eth0"]);
}

#[test]
fn a_lookup_reaches_every_user_and_its_answer_only_the_asker() {
    let Some([a, b]) = two_hosts() else { return };
    let _gates = [a.gate(&[]), b.gate(&[])];
    let open = |host: &Host, user| host.run(user, || Lookups::open().unwrap());
    let (askers, listeners) =
        ([ALICE, BOB, ROOT].map(|user| open(&a, user)), [ALICE, BOB, ROOT].map(|user| open(&b, user)));
    let (mut link, _) = b.run(BOB, || raw::open(1).unwrap());
    for (asker, mac) in askers.iter().zip([BROADCAST, b.mac, BROADCAST]) {
        asker.send(a.eth, mac, EVERYONE, b"who?").unwrap();
        for listener in &listeners {
            let asked = hear(listener, b"who?");
            assert_eq!((asked.interface, asked.mac), (b.eth, a.mac));
            listener.send(asked.interface, asked.mac, asked.port, b"me").unwrap();
            let answered = hear(asker, b"me");
            assert_eq!((answered.interface, answered.mac), (a.eth, b.mac));
        }
        assert!(askers.iter().chain(&listeners).all(is_quiet) && link.next().is_none());
    }
}

#[test]
fn a_port_has_one_holder_for_as_long_as_its_frames_are_taken() {
    let Some([a, _b]) = two_hosts() else { return };
    let _gate = a.gate(&[]);
    let in_use =
        |user, port| a.run(user, || Port::claim(port)).is_err_and(|error| error.kind() == ErrorKind::AddrInUse);

    // Before the link is opened, too.
    let _claimed = a.run(ROOT, || Port::claim(1).unwrap());
    assert!(in_use(BOB, 1));

    let kept = a.run(BOB, || raw::open(2).unwrap().0.as_fd().try_clone_to_owned().unwrap());
    assert!(in_use(ROOT, 2) && in_use(ALICE, 2));
    drop(kept);
    eventually("the port is free", || !in_use(ALICE, 2));
    assert_eq!(a.cells(), []);
}

#[test]
fn a_user_gets_only_so_many_sockets() {
    let Some([a, _b]) = two_hosts() else { return };
    let _gate = a.gate(&[]);
    let mut held: Vec<_> = a.run(ALICE, || (0..MAX_SOCKETS_EACH).map(|_| Lookups::open().unwrap()).collect());
    let error = a.run(ALICE, Lookups::open).unwrap_err().to_string();
    assert!(error.contains(&format!("one user may have {MAX_SOCKETS_EACH} sockets")), "{error}");
    a.run(BOB, Lookups::open).unwrap();
    held.pop();
    eventually("a closed one no longer counts", || a.run(ALICE, Lookups::open).is_ok());
    // Each takes the kernel milliseconds to close.
    std::thread::scope(|scope| held.into_iter().for_each(|socket| _ = scope.spawn(move || drop(socket))));
}

#[test]
fn the_gate_follows_its_interfaces() {
    let Some([a, b]) = two_hosts() else { return };
    let _gate = a.gate(&["renamed"]);
    let (_receiver, mut sender) = a.run(ALICE, || raw::open(1).unwrap());
    let wire = b.tap(raw::ETHER_TYPE, b.eth);
    sender.send(a.eth, b.mac, 2, b"not served", b"").unwrap();
    assert!(is_quiet(&wire));
    a.ip("link set eth0 down");
    a.ip("link set eth0 name renamed address 02:00:00:00:00:99 up");
    eventually("a frame has the new address", || {
        sender.send(a.eth, b.mac, 2, b"", b"").unwrap();
        !is_quiet(&wire) && next_frame(&wire)[6..12] == [2, 0, 0, 0, 0, 0x99]
    });
}

#[test]
fn bad_requests_get_nothing_and_stop_nothing() {
    let Some([a, _b]) = two_hosts() else { return };
    let _gate = a.gate(&[]);
    let name = |text: &str| SocketAddr::from_abstract_name(text).unwrap();
    let requests: [(&str, &[u8]); 6] = [
        ("emx/raw/port/00000001", b""),
        ("emx/raw/port/00000002", b"\x08\x00a cookie"),
        ("emx/raw/port/00000003", b"\x88\xb5a cookie and more"),
        ("emx/raw/port/00000000", b"\x88\xb6a cookie"),
        ("emx/raw/port/4", b"\x88\xb5a cookie"),
        ("other", b"\x88\xb5a cookie"),
    ];
    let ask = |(from, request)| {
        let socket = UnixDatagram::bind_addr(&name(from)).unwrap();
        socket.send_to(request, a.gate_socket()).unwrap();
        socket
    };
    let askers = a.run(BOB, || requests.map(ask));
    let _link = a.run(ALICE, || raw::open(9).unwrap());
    assert!(askers.iter().all(is_quiet));
    assert_eq!(a.cells().len(), 1);
}

#[test]
fn a_user_outside_the_group_cannot_reach_the_gate_or_take_its_place() {
    let Some([a, _b]) = two_hosts() else { return };
    let folder = a.gate_socket().replace("/gate2", "");
    assert_eq!(a.run(BOB, || std::fs::create_dir(&folder)).unwrap_err().kind(), ErrorKind::PermissionDenied);
    let _gate = a.gate(&[]);
    let error = a.run(EVE, || raw::open(1)).unwrap_err().to_string();
    assert!(error.contains("not in the group"), "{error}");
    assert_eq!([EVE, BOB].map(|user| a.run(user, gate::missing_group)), [Some(GROUP), None]);
    // Whoever can open the folder can lock it.
    assert_eq!(a.run(BOB, || std::fs::File::open(&folder)).unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[test]
fn what_a_killed_gate_has_left_is_taken_for_no_gate() {
    let Some([a, _b]) = two_hosts() else { return };
    let folder = a.gate_socket().replace("/gate2", "");
    // A gate that stops removes its folder, also one that it found.
    drop(a.gate(&[]));
    DirBuilder::new().mode(0o710).create(&folder).unwrap();
    drop(a.run(ROOT, || UnixDatagram::bind(a.gate_socket()).unwrap()));
    for path in [folder, a.gate_socket()] {
        chown(path, Some(0), Some(GROUP)).unwrap();
    }
    for user in [EVE, BOB] {
        let error = a.run(user, raw::access).unwrap_err().to_string();
        assert!(error.contains("needs CAP_NET_RAW or a running"), "{error}");
        assert_eq!(a.run(user, gate::missing_group), None);
    }
    let _gate = a.gate(&[]);
    assert_eq!(a.run(BOB, raw::access).unwrap(), Access::Gate);
}

#[test]
fn a_ports_name_in_another_namespace_gets_no_cell() {
    let Some([a, b]) = two_hosts() else { return };
    let _gate = a.gate(&[]);
    let port = a.run(ALICE, || Port::claim(1).unwrap());
    let claim = SocketAddr::from_abstract_name("emx/raw/port/00000001").unwrap();
    let namesake = b.run(BOB, || UnixDatagram::bind_addr(&claim).unwrap());
    b.run(BOB, || namesake.send_to(b"\x88\xb5a cookie", a.gate_socket()).unwrap());
    let _later = a.run(BOB, || raw::open(2).unwrap());
    assert!(a.cells().len() == 1 && is_quiet(&namesake));
    a.run(ALICE, || port.open(false)).unwrap();
}

#[test]
fn an_interface_whose_filter_failed_is_tried_again() {
    let Some([a, b]) = two_hosts() else { return };
    // The kernel refuses a filter at a priority that has one for another protocol.
    let obstacle = format!("dev eth0 ingress prio {}", raw::ETHER_TYPE);
    a.tc("qdisc add dev eth0 clsact");
    a.tc(&format!("filter add {obstacle} protocol ip u32 match u32 0 0"));
    let _gate = a.gate(&["renamed"]);
    a.ip("link set eth0 down");
    a.ip("link set eth0 name renamed up");
    let (_receiver, mut sender) = a.run(ALICE, || raw::open(1).unwrap());
    let wire = b.tap(raw::ETHER_TYPE, b.eth);
    sender.send(a.eth, b.mac, 2, b"not served", b"").unwrap();
    assert!(is_quiet(&wire));
    a.tc(&format!("filter delete {}", obstacle.replace("eth0", "renamed")));
    eventually("a frame leaves", || sender.send(a.eth, b.mac, 2, b"", b"").is_ok() && !is_quiet(&wire));
}

#[test]
fn only_root_runs_a_gate_and_is_believed() {
    let Some([a, _b]) = two_hosts() else { return };
    assert_eq!(a.run(BOB, || Gate::open(GROUP, Vec::new())).err().unwrap().kind(), ErrorKind::PermissionDenied);
    let _gate = a.gate(&[]);
    assert_eq!(a.run(ROOT, || Gate::open(GROUP, Vec::new())).err().unwrap().kind(), ErrorKind::AddrInUse);

    let port = a.run(ALICE, || Port::claim(1).unwrap());
    let claim = SocketAddr::from_abstract_name("emx/raw/port/00000001").unwrap();
    a.run(BOB, || UnixDatagram::unbound().unwrap().send_to_addr(b"an answer of another's", &claim).unwrap());
    a.run(ALICE, || port.open(false)).unwrap();
}

#[test]
fn a_gate_that_stops_takes_back_all_that_it_gave() {
    let Some([a, b]) = two_hosts() else { return };
    let gate = a.gate(&[]);
    let (receiver, mut sender) = a.run(ALICE, || raw::open(1).unwrap());
    let filters = || a.tc("filter show dev eth0 ingress");
    assert!(filters().contains("emx"));
    drop(gate);
    assert_eq!((a.cells(), filters()), (vec![], String::new()));
    assert_eq!(sender.send(a.eth, b.mac, 2, b"", b"").unwrap_err().raw_os_error(), Some(libc::ENXIO));
    assert!(is_quiet(&receiver), "a sleeper would spin");
}
