//! Endpoints with a key.

use std::net::UdpSocket;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;

use emx::{Builder, ErrorKind, Link, Selector};

use crate::support::*;

crate::on_each_link!(messages_of_every_size_arrive_whole, a_wrong_key_or_a_missing_one_fails_both_ends);

pub struct KeyFile(PathBuf);

impl KeyFile {
    pub fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("key-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        let file = Self(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name));
        let _ = std::fs::remove_file(&file.0);
        emx_core::key_file::create(&file.0).unwrap();
        file
    }

    pub fn builder(&self, link: Link) -> Builder {
        builder(link).key_file(&self.0)
    }
}

impl Drop for KeyFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

fn messages_of_every_size_arrive_whole(link: Link) {
    let (a, b) = pair_from(&KeyFile::new().builder(link));
    let powers = (0..=22).flat_map(|shift| [(1 << shift) - 1, 1 << shift]);
    // Around the largest inline message, a frame, and loopback's largest packet.
    for len in powers.chain(1125..1160).chain(1390..1480).chain((61_400..65_600).step_by(97)) {
        let receives = [&a, &b].map(|end| end.post_receive(end.peer, vec![0; len]));
        let _sends = [(&a, 1), (&b, 0)].map(|(end, seed)| end.post_send(end.peer, 0, bytes(seed, len)));
        for (seed, receive) in (0..).zip(receives) {
            let (result, buffer) = receive.wait();
            assert!(result.is_ok() && buffer == bytes(seed, len), "{len} bytes: {result:?}");
        }
    }
    assert!(a.counters().received_on(link) > 16 << 20);
    assert_eq!((a.close().ok(), b.close().ok()), (Some(()), Some(())));
}

fn a_wrong_key_or_a_missing_one_fails_both_ends(link: Link) {
    let (key, other) = (KeyFile::new(), KeyFile::new());
    for (second, words) in [(other.builder(link), ["another key"; 2]), (builder(link), ["has no key", "has a key"])] {
        let (a, b) = (key.builder(link).open().unwrap(), second.open().unwrap());
        let send = a.post_send(a.add_peer(&b.address()).unwrap(), 1, "secret");
        let receive = b.post_receive(b.add_peer(&a.address()).unwrap(), vec![0; 6]);
        for (error, words) in [send.wait().0.unwrap_err(), receive.wait().0.unwrap_err()].iter().zip(words) {
            let text = error.to_string();
            assert!(error.kind() == ErrorKind::Incompatible && text.contains(words), "{error:?}");
        }
        assert_eq!(a.counters().received_on(link) + b.counters().received_on(link), 0);
    }
}

/// The relay passes on each of the client's packets three times: altered, as it is, and again.
#[test]
fn a_relay_reads_nothing_and_changes_nothing() {
    const TEXT: &[u8] = b"for the server's eyes only";
    let key = KeyFile::new();
    let [client, server] = [(); 2].map(|()| key.builder(Link::Udp).open().unwrap());
    let [to_client, to_server] = [&client, &server].map(|end| ("127.0.0.1", wire_address(end.address()).port()));
    let (relay, done) = (UdpSocket::bind("127.0.0.1:0").unwrap(), AtomicBool::new(false));
    relay.set_read_timeout(Some(SHORT)).unwrap();
    let peer = client.add_peer(&at_port(server.address(), relay.local_addr().unwrap().port())).unwrap();
    let seen = thread::scope(|threads| {
        let relay = threads.spawn(|| {
            let (mut seen, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
            while !done.load(Relaxed) {
                let Ok((len, from)) = relay.recv_from(&mut buffer) else { continue };
                let (packet, mut altered) = (&buffer[..len], buffer[..len].to_vec());
                altered[len / 2 + 6] ^= 1;
                seen.extend_from_slice(packet);
                match from.port() == to_server.1 {
                    true => _ = relay.send_to(packet, to_client).unwrap(),
                    false => [&altered, packet, packet].iter().for_each(|it| _ = relay.send_to(it, to_server).unwrap()),
                }
            }
            seen
        });
        let talk = threads.spawn(|| {
            for tag in 0..50 {
                let receive = server.post_receive(Selector::any(), vec![0; TEXT.len()]);
                client.send_sync(peer, tag, TEXT).unwrap();
                let (result, buffer) = receive.wait();
                assert_eq!((result.unwrap().tag(), &buffer[..]), (tag, TEXT));
            }
        });
        let talked = talk.join();
        done.store(true, Relaxed);
        talked.and(relay.join()).unwrap()
    });
    let secrets = [&client, &server].map(|end| wire_address(end.address()).secret().0);
    assert!(!seen.windows(12).any(|at| at == &TEXT[..12] || secrets.iter().any(|secret| secret == at)));
    assert!(count(&server, "dropped_corrupt") >= 40 && count(&server, "dropped_replayed") >= 40);
}

/// Its packet would have the nonce of the parent's next one.
#[test]
fn a_forked_child_seals_nothing() {
    let (a, b) = pair_from(&KeyFile::new().builder(Link::Udp));
    talk(&a, &b);
    // SAFETY: the child leaves by `_exit`, or by the alarm if another thread held the endpoint's lock.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(2);
            std::mem::forget(a.post_send(a.peer, 1, "child"));
            a.progress();
            libc::_exit(0);
        }
        assert!(child > 0 && libc::waitpid(child, &mut 0, 0) == child);
    }
    assert_eq!(kind(b.within(SHORT).probe(Selector::any())), ErrorKind::TimedOut);
    talk(&a, &b);
}
