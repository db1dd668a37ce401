//! A server under a memory cap, whose clients ask for far more than that and then stall.

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emx::{ErrorKind, Link};
use support::process::{self, Process};
use support::*;

const MIB: usize = 1 << 20;
/// On all that the server maps privately and may write, touched or not.
const CAP: usize = 320 * MIB;
const READS: u32 = 1200;

on_each_link!(stalled_clients_neither_exhaust_a_server_nor_block_others);

fn stalled_clients_neither_exhaust_a_server_nor_block_others(link: Link) {
    match process::role().as_deref() {
        Some("server") => return serve(link),
        Some(role) => return stall(link, role),
        None => {}
    }
    let mut server = Process::start("server");
    let address = server.address();
    let mut clients = ["reader", "writer"].map(Process::start);
    for client in &mut clients {
        client.tell(address);
        client.wait_until_stopped();
    }
    server.tell("go");

    let endpoint = builder(link).open().unwrap();
    let peer = endpoint.add_peer(&address).unwrap();
    let reads = || u32::from_le_bytes(endpoint.call(peer, "reads", "", LONG).unwrap().try_into().unwrap());
    eventually("the reader has had its share", || reads() >= 8);
    for len in [8, 20_000, 4 * MIB, 64 * MIB] {
        assert_eq!(endpoint.call(peer, "write", vec![0; len], LONG).unwrap(), len.to_le_bytes());
    }
    assert_eq!(reads(), 8, "8 MiB of replies stop their client's requests");
    for mut client in clients {
        client.resume();
        assert!(client.succeeds());
    }
    assert_eq!(reads(), READS);
}

fn serve(link: Link) {
    let limit = libc::rlimit { rlim_cur: CAP as _, rlim_max: CAP as _ };
    // SAFETY: `limit` outlives the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_DATA, &limit) }, 0);
    let (endpoint, reads) = (builder(link).peer_timeout(None).open().unwrap(), Arc::new(AtomicU32::new(0)));
    let (go, gate) = std::sync::mpsc::channel::<()>();
    let counter = reads.clone();
    let read = move |message: emx::Message<'_>| {
        _ = gate.recv();
        counter.fetch_add(1, Relaxed);
        message.reply(vec![0; MIB]);
    };
    endpoint.register("read", read).unwrap();
    endpoint.register("reads", move |message| message.reply(&reads.load(Relaxed).to_le_bytes())).unwrap();
    let write = |message: emx::Message<'_>| {
        let len = message.payload().len();
        message.reply(&len.to_le_bytes());
    };
    endpoint.register("write", write).unwrap();
    println!("\n{}", endpoint.address());
    process::hear();
    drop(go);
    process::hear();
}

fn stall(link: Link, role: &str) {
    let endpoint = builder(link).peer_timeout(None).open().unwrap();
    let peer = endpoint.add_peer(&process::hear().parse().unwrap()).unwrap();
    endpoint.send(peer, 0, "").unwrap();
    let post = |name, len| endpoint.post_call(peer, name, vec![0; len], 4 * LONG);
    if role == "reader" {
        (1..READS).for_each(|_| drop(post("read", 0)));
        let last = post("read", 0);
        // A window's worth of them is on the link before this is.
        endpoint.send(peer, 0, "").unwrap();
        process::stop();
        assert_eq!(last.wait().unwrap().len(), MIB);
    } else {
        let (huge, calls) = (post("write", 1024 * MIB), [(); 6].map(|()| post("write", 60 * MIB)));
        endpoint.progress();
        process::stop();
        assert_eq!(kind(huge.wait()), ErrorKind::Invalid);
        calls.into_iter().for_each(|call| assert_eq!(call.wait().unwrap(), (60 * MIB).to_le_bytes()));
    }
}
