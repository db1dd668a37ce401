//! Raw frames, each test in a network namespace of its own.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::Duration;

use emx_link::raw::{self, MAX_ENDPOINTS, MAX_PACKET, Receiver};
use emx_link::{interfaces, wait};
use emx_testkit::{LONG, become_user, eventually, in_namespace, ip};

const LOOPBACK: u32 = 1;

/// The next frame's interface, source and packet.
fn receive(receiver: &mut Receiver) -> (u32, [u8; 6], u32, Vec<u8>) {
    assert!(wait::sleep(&[receiver.as_fd()], Some(LONG)).any(), "no frame came");
    let frame = receiver.next().expect("readable with no frame");
    (frame.interface, frame.mac, frame.port, frame.bytes().to_vec())
}

#[test]
fn packets_of_every_length_arrive_once_at_their_port_alone() {
    in_namespace(|| {
        raw::permitted().unwrap();
        let (mut own, mut sender) = raw::open(0x0102_0304).unwrap();
        let (mut receiver, _) = raw::open(0xf000_0002).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..=MAX_PACKET {
            let packet: Vec<u8> = (0..len).map(|_| random.u8(..)).collect();
            let (head, tail) = packet.split_at(random.usize(..=len));
            sender.send(LOOPBACK, [0; 6], 0xf000_0002, head, tail).unwrap();
            assert_eq!(receive(&mut receiver), (LOOPBACK, [0; 6], 0x0102_0304, packet));
        }
        assert!(own.next().is_none() && receiver.next().is_none());
        assert!(!wait::sleep(&[receiver.as_fd()], Some(Duration::ZERO)).any());

        let error = sender.send(LOOPBACK, [0; 6], 2, &[0; MAX_PACKET], &[0]).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EMSGSIZE));
        assert_eq!(sender.send(999, [0; 6], 2, b"", b"").unwrap_err().raw_os_error(), Some(libc::ENXIO));
    });
}

#[test]
fn the_ring_holds_its_capacity_and_recovers_from_overflow() {
    in_namespace(|| {
        let (mut receiver, mut sender) = raw::open(1).unwrap();
        let mut send = |number: usize| sender.send(LOOPBACK, [0; 6], 1, &number.to_le_bytes(), b"").unwrap();
        (0..receiver.capacity() + 50).for_each(&mut send);
        for number in 0..receiver.capacity() {
            assert_eq!(receive(&mut receiver).3, number.to_le_bytes());
        }
        send(9999);
        // On a busy machine, the kernel may deliver some of the excess late.
        while receive(&mut receiver).3 != 9999usize.to_le_bytes() {}
    });
}

#[test]
fn only_frames_addressed_to_this_host_arrive_and_tell_their_source() {
    in_namespace(|| {
        ip("link add name a address 02:00:00:00:00:01 type veth peer name b address 02:00:00:00:00:02");
        ip("link set dev a up");
        ip("link set dev b up");
        let running = |name| interfaces::list().unwrap().into_iter().find(|found| found.name == name && found.running);
        eventually("both ends have a carrier", || running("a").and(running("b")).is_some());
        let [a, b] = ["a", "b"].map(|name| running(name).unwrap());
        let (mut receiver, mut sender) = raw::open(7).unwrap();
        sender.send(a.index, [2, 0, 0, 0, 0, 3], 7, b"another host's", b"").unwrap();
        sender.send(a.index, [0xff; 6], 7, b"everyone's", b"").unwrap();
        sender.send(a.index, b.mac.unwrap(), 7, b"ours", b"").unwrap();
        assert_eq!(receive(&mut receiver), (b.index, a.mac.unwrap(), 7, b"ours".to_vec()));
        assert!(receiver.next().is_none());

        // Whichever interface the sender favours, each frame has the right source.
        for number in 0..4000 {
            let (from, to) = if number % 3 == 0 { (&a, &b) } else { (&b, &a) };
            sender.send(from.index, to.mac.unwrap(), 7, b"", b"x").unwrap();
            assert_eq!(receive(&mut receiver), (to.index, from.mac.unwrap(), 7, b"x".to_vec()));
        }
        ip("link set dev a down");
        for _ in 0..2000 {
            let error = sender.send(a.index, b.mac.unwrap(), 7, b"", b"").unwrap_err();
            assert_eq!(error.raw_os_error(), Some(libc::ENETDOWN));
        }
    });
}

#[test]
fn a_host_has_only_so_many_places_and_closing_frees_one() {
    in_namespace(|| {
        let mut open: Vec<_> = (0..MAX_ENDPOINTS as u32).map(|port| raw::open(port).unwrap()).collect();
        assert_eq!(raw::open(99).unwrap_err().kind(), ErrorKind::AddrInUse);
        open.pop();
        // Another test's child may hold a copy of the descriptor until it calls exec.
        eventually("the place is free", || raw::open(99).is_ok());
    });
}

#[test]
fn without_the_privilege_the_error_names_it() {
    in_namespace(|| {
        become_user(54_321, 54_321).unwrap();
        for error in [raw::permitted().unwrap_err(), raw::open(1).unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::PermissionDenied);
            assert!(error.to_string().contains("CAP_NET_RAW"), "{error}");
        }
    });
}
