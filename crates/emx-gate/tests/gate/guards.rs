//! Each thing that the kernel lets the holder of a packet socket do, and that it stays in its cell.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{ptr, slice};

use emx_link::raw::{self, ETHER_TYPE, LOOKUP_ETHER_TYPE, Lookups};
use libc::{SOL_PACKET, SOL_SOCKET};

use crate::hosts::*;

/// The index of a cell's interface.
const INNER: u32 = 1000;
const ALL: u16 = libc::ETH_P_ALL as u16;
const IP: u16 = libc::ETH_P_IP as u16;
const OWN_PORT: u32 = 0x0a0b_0c0d;
const FAR_PORT: u32 = 5;

/// The link's socket, with no ring any more.
fn bare_socket(host: &Host) -> OwnedFd {
    host.run(BOB, || {
        let socket = raw::open(OWN_PORT).unwrap().0.as_fd().try_clone_to_owned().unwrap();
        set_option(&socket, SOL_PACKET, libc::PACKET_RX_RING, [0u32; 4]).unwrap();
        socket
    })
}

/// A payload as it is within a cell.
fn payload(interface: u32, text: &[u8]) -> Vec<u8> {
    [&FAR_PORT.to_be_bytes(), &interface.to_ne_bytes(), text].concat()
}

fn frame(to: [u8; 6], from: [u8; 6], protocol: u16, ports: [u32; 2], text: &[u8]) -> Vec<u8> {
    [&to[..], &from, &protocol.to_be_bytes(), ports.map(u32::to_be_bytes).as_flattened(), text].concat()
}

/// Sends all that the guard must drop and then one good frame, which alone must come out, on the
/// wire or on the sender's own host.
fn check_sending(a: &Host, b: &Host, mut send: impl FnMut(u16, [u8; 6], &[u8]) + Send) {
    let (wire, loopback) = (b.tap(ALL, b.eth), a.tap(ALL, 1));
    let stack = [IP, ETHER_TYPE].map(|protocol| a.tap(protocol, 0));
    let good = payload(a.eth, b"good");
    a.run(BOB, || {
        for protocol in [IP, 0x0806, 0x86dd, 0x8808, 0x88cc, 0x0004, LOOKUP_ETHER_TYPE] {
            [b.mac, BROADCAST].into_iter().for_each(|to| send(protocol, to, &payload(a.eth, b"another protocol")));
        }
        for (tag, vlan) in [(0x8100, 7), (0x8100, 0), (0x88a8, 7)] {
            send(tag, b.mac, &[&[0, vlan, 0x88, 0xb5], &payload(a.eth, b"tagged")[..]].concat());
        }
        for group in [BROADCAST, [1, 0x80, 0xc2, 0, 0, 0]] {
            send(ETHER_TYPE, group, &payload(a.eth, b"for a group"));
        }
        for interface in [0, 1, 999] {
            send(ETHER_TYPE, b.mac, &payload(interface, b"by an interface that is not served"));
        }
        send(ETHER_TYPE, b.mac, &payload(a.eth, &[0; 993]));
        send(ETHER_TYPE, b.mac, &good[..7]);
        send(ETHER_TYPE, b.mac, &good);
    });
    assert_eq!(next_frame(&wire), frame(b.mac, a.mac, ETHER_TYPE, [FAR_PORT, OWN_PORT], b"good"));
    assert!([&wire, &loopback].into_iter().chain(&stack).all(is_quiet));
}

/// A gate on `a` that serves only `eth0`, whose MTU is 1000.
fn hosts_with_gate() -> Option<(Host, Host, Running)> {
    let [a, b] = two_hosts()?;
    a.ip("link set eth0 mtu 1000");
    let gate = a.gate(&["eth0"]);
    Some((a, b, gate))
}

#[test]
fn only_its_own_frames_leave_a_cell_with_or_without_the_queue() {
    let Some((a, b, _gate)) = hosts_with_gate() else { return };
    let socket = bare_socket(&a);
    for bypass in [0, 1] {
        a.run(BOB, || set_option(&socket, SOL_PACKET, libc::PACKET_QDISC_BYPASS, bypass).unwrap());
        // The cell's queue may start a moment after its interface.
        let wire = b.tap(ALL, b.eth);
        eventually("a frame comes out", || {
            let _ = send_to(&socket, ETHER_TYPE, INNER, b.mac, &payload(a.eth, b""));
            !is_quiet(&wire)
        });
        check_sending(&a, &b, |protocol, to, bytes| send_to(&socket, protocol, INNER, to, bytes).unwrap());
    }
}

#[test]
fn only_its_own_frames_leave_by_a_transmit_ring() {
    const SLOT: usize = 2048;
    const RING: usize = 64 * SLOT;
    let Some((a, b, _gate)) = hosts_with_gate() else { return };
    let socket = bare_socket(&a);
    let shape = [RING, 1, SLOT, RING / SLOT].map(|number| number as u32);
    a.run(BOB, || set_option(&socket, SOL_PACKET, libc::PACKET_TX_RING, shape).unwrap());
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks the address.
    let base = unsafe { libc::mmap(ptr::null_mut(), RING, access, libc::MAP_SHARED, socket.as_raw_fd(), 0) };
    assert_ne!(base, libc::MAP_FAILED);
    // SAFETY: the mapping is that long, and the kernel touches a slot only once we have done with it.
    let mut slots = unsafe { slice::from_raw_parts_mut(base.cast::<u8>(), RING) }.chunks_mut(SLOT);
    check_sending(&a, &b, |protocol, to, bytes| {
        let slot = slots.next().unwrap();
        slot[size_of::<libc::tpacket2_hdr>()..][..bytes.len()].copy_from_slice(bytes);
        slot[..8]
            .copy_from_slice([libc::TP_STATUS_SEND_REQUEST, bytes.len() as u32].map(u32::to_ne_bytes).as_flattened());
        send_to(&socket, protocol, INNER, to, b"").unwrap();
    });
    // SAFETY: this is the range that was mapped, and it is no longer borrowed.
    unsafe { libc::munmap(base, RING) };
}

#[test]
fn the_guard_needs_no_process() {
    let Some((a, b, gate)) = hosts_with_gate() else { return };
    let socket = bare_socket(&a);
    let _frozen = gate.freeze();
    check_sending(&a, &b, |protocol, to, bytes| send_to(&socket, protocol, INNER, to, bytes).unwrap());
}

#[test]
fn a_socket_for_lookups_may_broadcast_them_and_nothing_else() {
    let Some((a, b, _gate)) = hosts_with_gate() else { return };
    let (socket, wire) = (a.run(BOB, || Lookups::open().unwrap()), b.tap(ALL, b.eth));
    let send = |protocol, to| a.run(BOB, || send_to(&socket, protocol, INNER, to, &payload(a.eth, b"")).unwrap());
    [IP, ETHER_TYPE].into_iter().for_each(|protocol| send(protocol, b.mac));
    [[1, 0x80, 0xc2, 0, 0, 0], [0xff, 0xff, 0xff, 0xff, 0xff, 0]]
        .into_iter()
        .for_each(|to| send(LOOKUP_ETHER_TYPE, to));
    send(LOOKUP_ETHER_TYPE, BROADCAST);
    assert_eq!(next_frame(&wire)[..14], frame(BROADCAST, a.mac, LOOKUP_ETHER_TYPE, [0; 2], b"")[..14]);
    assert!(is_quiet(&wire));
}

#[test]
fn the_socket_reaches_no_interface_of_the_host_and_changes_nothing() {
    let Some((a, b, _gate)) = hosts_with_gate() else { return };
    let socket = bare_socket(&a);
    let code = |result: std::io::Result<()>| result.unwrap_err().raw_os_error().unwrap();
    a.run(BOB, || {
        assert_eq!(code(bind(&socket, ALL, a.eth)), libc::ENODEV);
        assert_eq!(code(send_to(&socket, IP, a.eth, b.mac, &[0; 20])), libc::ENXIO);
        assert_eq!(code(send_to(&socket, IP, 1, [0; 6], &[0; 20])), libc::ENETDOWN);
        assert_eq!(
            code(set_option(&socket, SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, promiscuous(a.eth))),
            libc::ENODEV
        );
        assert_eq!(code(set_option(&socket, SOL_PACKET, libc::PACKET_VNET_HDR, 1)), libc::EINVAL);
        assert_eq!(code(set_option(&socket, SOL_SOCKET, libc::SO_MARK, 1)), libc::EPERM);
        // `SIOCGSKNS` would give the cell's namespace.
        for request in [libc::SIOCSIFFLAGS, libc::SIOCSIFHWADDR, libc::SIOCSIFMTU, 0x894c] {
            let mut lo = [0u8; size_of::<libc::ifreq>()];
            lo[..2].copy_from_slice(b"lo");
            // SAFETY: each request takes an `ifreq`, or nothing.
            let done = unsafe { libc::ioctl(socket.as_raw_fd(), request as _, lo.as_mut_ptr()) };
            assert_eq!(code(check(done).map(drop)), libc::EPERM);
        }
    });
}

fn promiscuous(interface: u32) -> libc::packet_mreq {
    let mr_type = libc::PACKET_MR_PROMISC as u16;
    libc::packet_mreq { mr_ifindex: interface as i32, mr_type, mr_alen: 0, mr_address: [0; 8] }
}

#[test]
fn only_frames_for_its_port_enter_a_cell() {
    let Some((a, b, _gate)) = hosts_with_gate() else { return };
    let socket = bare_socket(&a);
    let outer = a.cells()[0];
    a.run(BOB, || {
        let _ = set_option(&socket, SOL_SOCKET, libc::SO_DETACH_FILTER, 0);
        bind(&socket, ALL, 0).unwrap();
        set_option(&socket, SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, promiscuous(INNER)).unwrap();
    });
    // A group of root's, whose frames a second member would share.
    let member = a.tap(ALL, 0);
    set_option(&member, SOL_PACKET, libc::PACKET_FANOUT, libc::PACKET_FANOUT_LB << 16 | 1).unwrap();
    a.run(BOB, || set_option(&socket, SOL_PACKET, libc::PACKET_FANOUT, libc::PACKET_FANOUT_LB << 16 | 1).unwrap());

    let mut neighbours = [(ALICE, 1), (ROOT, 2)].map(|(user, port)| a.run(user, || raw::open(port).unwrap()));
    let (far, near) = (b.tap(0, b.eth), a.tap(0, a.eth));
    let arrive = |to, protocol, port, text: &[u8]| {
        send_to(&far, protocol, b.eth, to, &frame(to, b.mac, protocol, [port, FAR_PORT], text)).unwrap();
    };
    for port in [0, 1, 2, 3] {
        arrive(a.mac, ETHER_TYPE, port, b"for another port");
    }
    arrive(BROADCAST, LOOKUP_ETHER_TYPE, 0, b"a lookup");
    arrive(a.mac, IP, OWN_PORT, b"another protocol");
    for to in [[2, 0, 0, 0, 0, 3], BROADCAST] {
        arrive(to, ETHER_TYPE, OWN_PORT, b"not for this host");
    }
    let tagged = frame(a.mac, b.mac, 0x8100, [0x0007_88b5, OWN_PORT], b"for a VLAN");
    send_to(&far, 0x8100, b.eth, a.mac, &tagged).unwrap();
    for (receiver, sender) in &mut neighbours {
        await_input(receiver.as_fd());
        assert_eq!(receiver.next().unwrap().bytes(), b"for another port");
        sender.send(a.eth, b.mac, OWN_PORT, b"leaving", b"").unwrap();
    }
    // As a daemon would that announces the host on every interface.
    let _ = send_to(&near, 0x88cc, outer, BROADCAST, &frame(BROADCAST, a.mac, 0x88cc, [0; 2], b"the host's own"));

    arrive(a.mac, ETHER_TYPE, OWN_PORT, b"ours");
    assert_eq!(next_frame(&socket), [&a.eth.to_ne_bytes(), &FAR_PORT.to_be_bytes(), &b"ours"[..]].concat());
    assert!(is_quiet(&socket));
}
