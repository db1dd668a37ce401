//! Counts the allocations of all threads, so this program has one test.

#[path = "support/counting.rs"]
mod counting;
mod support;

use std::sync::atomic::Ordering::Relaxed;

use counting::{ALLOCATIONS, HELD};
use emx::Link;
use support::*;

#[test]
fn the_steady_state_allocates_nothing_and_leaks_nothing() {
    for link in LINKS {
        on(link, small_messages_allocate_nothing);
        on(link, small_accesses_allocate_nothing);
        on(link, forgotten_requests_leak_nothing);
    }
}

/// Passes the contents of the first buffer to the second.
type Form = fn(&End, &End, &mut [Vec<u8>; 2]);

const FORMS: [(&str, Form); 4] = [
    ("blocking", |from, to, [sent, room]| {
        from.send(from.peer, 1, &*sent).unwrap();
        from.progress();
        to.receive((to.peer, 1), room).unwrap();
    }),
    ("owned", |from, to, buffers| {
        let [sent, room] = std::mem::take(buffers);
        let receive = to.post_receive(1, room);
        let send = from.post_send(from.peer, 1, sent);
        from.progress();
        *buffers = [send.wait(), receive.wait()].map(|(result, buffer)| result.map(|_| buffer).unwrap());
    }),
    ("scoped", |from, to, [sent, room]| {
        to.scope(|scope| {
            scope.post_receive(1, room);
            from.scope(|scope| scope.post_send(from.peer, 1, &*sent).wait().0).inspect(|_| from.progress())
        })
        .unwrap();
    }),
    ("unexpected", |from, to, [sent, room]| {
        from.send(from.peer, 1, &*sent).unwrap();
        from.progress();
        to.within(LONG).claim(1).unwrap().receive(room).unwrap();
    }),
];

fn small_messages_allocate_nothing(link: Link) {
    let (a, b) = pair(link);
    for (name, form) in FORMS {
        for len in [8, 1000] {
            let mut buffers = [bytes(1, len), vec![0; len]];
            let mut run = || {
                let before = ALLOCATIONS.load(Relaxed);
                for _ in 0..2000 {
                    form(&a, &b, &mut buffers);
                    form(&b, &a, &mut buffers);
                }
                ALLOCATIONS.load(Relaxed) - before
            };
            // Pools grow when a thread is first held up, which need not be in the first run.
            let counts: Vec<usize> = (0..6).map(|_| run()).take_while(|count| *count > 0).collect();
            assert!(counts.len() < 6, "{name} calls with {len} bytes on {link} allocated {counts:?} times");
            assert_eq!(buffers[0], buffers[1]);
        }
    }
}

fn small_accesses_allocate_nothing(link: Link) {
    let (a, b) = pair(link);
    let window = b.open_window(vec![0; 1000]).unwrap();
    let (remote, mut bytes) = (a.remote(a.peer, window.key()), [0; 1000]);
    let mut run = || {
        let before = ALLOCATIONS.load(Relaxed);
        for _ in 0..100 {
            remote.put(0, &bytes).and_then(|()| remote.get(0, &mut bytes)).unwrap();
            remote.compare_swap(0, 0, 1_u64).unwrap();
        }
        ALLOCATIONS.load(Relaxed) - before
    };
    assert!((0..6).any(|_| run() == 0), "accesses on {link} allocate");
}

fn forgotten_requests_leak_nothing(link: Link) {
    let before = HELD.load(Relaxed);
    let (a, b) = pair(link);
    talk(&a, &b);
    std::mem::forget(a.post_receive(1, vec![vec![0; LARGE]; 2]));
    std::mem::forget(a.post_send(a.peer, 1, vec![0; LARGE]));
    std::mem::forget(b.claim(1).unwrap());
    drop((a, b));
    // The runtime keeps a little of its own.
    eventually("the memory is freed", || HELD.load(Relaxed) - before < 4096);
}
