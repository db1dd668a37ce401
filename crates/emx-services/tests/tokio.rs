//! The futures on tokio, with and without a packet core.

use std::sync::Arc;
use std::time::Duration;

use emx::{Endpoint, ErrorKind, Link, Peer, Selector};
use tokio::task::JoinSet;
use tokio::time::timeout;

const LONG: Duration = Duration::from_secs(60);
const SERVICE: u32 = 7;

/// Runs a test on a server and a client that has connected to it, in each set-up.
fn in_each_set_up<F: Future<Output = ()> + Send + 'static>(test: fn(Arc<Endpoint>, Arc<Endpoint>, Peer) -> F) {
    // SAFETY: the call takes no pointers.
    let core = usize::try_from(unsafe { libc::sched_getcpu() }).unwrap();
    for (link, threads, packet_core) in [(Link::Udp, 1, None), (Link::Shm, 3, None), (Link::Udp, 3, Some(core))] {
        let builder = Endpoint::builder().interfaces("lo").links([link]).packet_core(packet_core);
        let (server, client) = (builder.clone().listen(None, SERVICE).open().unwrap(), builder.open().unwrap());
        let mut runtime = match threads {
            1 => tokio::runtime::Builder::new_current_thread(),
            _ => tokio::runtime::Builder::new_multi_thread(),
        };
        let runtime = runtime.worker_threads(threads).enable_time().build().unwrap();
        let task = runtime.spawn(timeout_in_task(async move {
            let number = server.name().unwrap().number();
            assert!(timeout(Duration::from_millis(1), server.accept_async()).await.is_err());
            let (caller, peer) =
                tokio::join!(server.accept_async(), client.connect_async("localhost", number, SERVICE));
            assert_eq!(server.peer_address(caller.unwrap()).unwrap(), client.address());
            let refused = client.connect_async("localhost", number, SERVICE + 1).await;
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::WrongKey);
            test(server.into(), client.into(), peer.unwrap()).await;
        }));
        runtime.block_on(task).unwrap();
    }
}

async fn timeout_in_task(test: impl Future<Output = ()>) {
    timeout(LONG, test).await.expect("it does not hang");
}

fn message(number: u64) -> Vec<u8> {
    vec![number as u8; [16, 2000, 16, 16, 300_000][number as usize % 5]]
}

#[test]
fn select_loses_no_message_and_keeps_the_order() {
    const COUNT: u64 = 300;
    in_each_set_up(|server, client, peer| async move {
        let sender = tokio::spawn(async move {
            for number in 0..COUNT {
                client.post_send(peer, number, message(number)).await.0.unwrap();
            }
            client
        });
        let (mut next, mut dropped) = (0, 0);
        while next < COUNT {
            let receive = server.post_receive(Selector::any(), vec![0; 300_000]);
            // The first of these always wins, so that every message is dropped at least once or is still to come.
            tokio::select! {
                biased;
                () = std::future::ready(()), if dropped == next => dropped += 1,
                (result, buffer) = receive => {
                    let envelope = result.unwrap();
                    assert!(envelope.tag() == next && buffer[..envelope.len()] == message(next));
                    next += 1;
                }
                () = tokio::task::yield_now(), if next % 2 == 0 => {}
            }
        }
        sender.await.unwrap();
    });
}

#[test]
fn many_tasks_share_an_endpoint_for_calls() {
    in_each_set_up(|server, client, peer| async move {
        let runtime = tokio::runtime::Handle::current();
        let echo = move |message: emx::Message<'_>| {
            let (payload, responder) = (message.payload().to_vec(), message.defer());
            runtime.spawn(async move { responder.reply(payload) });
        };
        server.register("echo", echo).unwrap();
        let tasks = (0..64).map(|task| {
            let client = client.clone();
            async move {
                for number in task..task + 10 {
                    assert!(client.post_call(peer, "echo", message(number), LONG).await.unwrap() == message(number));
                }
            }
        });
        tasks.collect::<JoinSet<_>>().join_all().await;

        let mut kept = Vec::new();
        server.register("never", move |message| kept.push(message.defer())).unwrap();
        let late = client.post_call(peer, "never", "", Duration::from_millis(20)).await;
        assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
    });
}
