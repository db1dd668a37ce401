//! What only a dedicated packet core can get wrong. `api` also runs with one.

mod support;

use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs, thread};

use emx::{Builder, ErrorKind, Link, Selector, Wait};
use emx_testkit::{cores, last_core, skip};
use support::*;

on_each_link!(
    full_queues_lose_nothing_and_keep_their_order,
    a_full_peer_holds_up_no_other_and_a_close_delivers_to_it,
    sleepers_miss_no_message,
    an_exit_delivers_what_is_queued,
);

/// Several times what the queues hold.
const MANY: u64 = 5000;

fn dedicated(link: Link) -> Builder {
    builder(link).packet_core(cores().last().copied())
}

/// Two endpoints whose small sends are done at once.
fn warm_pair(builder: &Builder) -> (End, End) {
    let (a, b) = pair_from(builder);
    (0..3).for_each(|_| talk(&a, &b));
    (a, b)
}

/// The running test again, in a process of its own. `through` is a command to run it with.
fn again(through: &[&str]) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "70"]).args(through).arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(CHILD, "1").stdout(Stdio::null());
    command
}

fn len_of(tag: u64) -> usize {
    [0, 8, 80, 81, 1000, 4096, 4097][tag as usize % 7]
}

fn full_queues_lose_nothing_and_keep_their_order(link: Link) {
    let (a, b) = warm_pair(&dedicated(link));
    let receives: Vec<_> = (0..MANY).map(|_| b.post_receive(Selector::any(), vec![0; 5000])).collect();
    let before = count(&b, "messages_received");
    (0..MANY).for_each(|tag| drop(a.post_send(a.peer, tag, bytes(tag, len_of(tag)))));
    // Counting reads no completion, so they pile up.
    eventually("all have arrived", || count(&b, "messages_received") == before + MANY);
    assert!(receives.last().unwrap().is_done());
    for (tag, receive) in (0..).zip(receives) {
        let (result, buffer) = receive.wait();
        let envelope = result.unwrap();
        assert!(envelope.tag() == tag && buffer[..envelope.len()] == bytes(tag, len_of(tag)), "{tag}");
    }
}

fn a_full_peer_holds_up_no_other_and_a_close_delivers_to_it(link: Link) {
    let builder = dedicated(link).unexpected_max(1 << 20);
    let (a, full) = warm_pair(&builder);
    let mut sent = 0;
    while a.within(10 * SHORT).send(a.peer, sent, bytes(sent, 4096)).is_ok() {
        sent += 1;
        assert!(sent * 4096 < 4 << 20, "sends are reported without bound");
    }
    let other = builder.open().unwrap();
    let receive = other.post_receive(1, vec![0; 5]);
    a.send(a.add_peer(&other.address()).unwrap(), 1, "other").unwrap();
    assert_eq!(receive.wait().1, b"other");

    thread::scope(|threads| {
        spawn_blocked(threads, || a.close().unwrap());
        for tag in 0..sent {
            let (result, buffer) = full.post_receive(full.peer, vec![0; 4096]).wait();
            assert!(result.unwrap().tag() == tag && buffer == bytes(tag, 4096), "{tag} of {sent}");
        }
    });
}

#[test]
fn a_close_gives_up_on_a_peer_that_stays_full() {
    on(Link::Shm, |link| {
        let (a, _full) = warm_pair(&dedicated(link).unexpected_max(1 << 20).peer_timeout(Some(LONG / 10)));
        while a.within(10 * SHORT).send(a.peer, 0, &[0; 4096]).is_ok() {}
        assert_eq!(kind(a.close()), ErrorKind::Unreachable);
    });
}

fn sleepers_miss_no_message(link: Link) {
    let (a, b) = warm_pair(&dedicated(link).wait(Wait::Sleep));
    thread::scope(|threads| {
        for (tag, end, leads) in (0..3).flat_map(|tag| [(tag, &a, true), (tag, &b, false)]) {
            threads.spawn(move || {
                for turn in 0..400u64 {
                    let mut word = turn.to_le_bytes();
                    match (turn % 2 == 0) == leads {
                        true => end.send(end.peer, tag, &word).unwrap(),
                        false if turn % 4 < 2 => _ = end.receive(tag, &mut word).unwrap(),
                        false => _ = end.claim((end.peer, tag)).unwrap().receive(&mut word).unwrap(),
                    }
                    assert_eq!(word, turn.to_le_bytes());
                }
            });
        }
    });
}

#[test]
fn calls_keep_their_order_with_what_is_queued() {
    on(Link::Shm, |link| {
        let endpoint = dedicated(link).open().unwrap();
        let itself = endpoint.add_peer(&endpoint.address()).unwrap();
        let old = endpoint.post_receive(u64::MAX, vec![0]);
        for tag in 0..200 {
            assert_eq!(endpoint.try_probe(tag).unwrap(), None);
            let _send = endpoint.post_send(itself, tag, "x");
            assert_eq!(endpoint.try_probe(tag).unwrap().unwrap().tag(), tag);
            let (first, second) = (endpoint.post_receive(tag, vec![0]), endpoint.post_receive(tag, vec![0]));
            assert_eq!(endpoint.try_probe(tag).unwrap(), None);
            assert_eq!(kind(second.cancel().0), ErrorKind::Cancelled);
            assert_eq!(first.cancel().0.unwrap().tag(), tag);
            assert_eq!(count(&endpoint, "messages_received"), tag + 1);
        }
        assert_eq!(kind(old.cancel().0), ErrorKind::Cancelled);
    });
}

#[test]
fn a_probe_finds_a_last_message_before_the_close_that_follows_it() {
    on(Link::Shm, |link| {
        for _ in 0..20 {
            let (a, b) = warm_pair(&dedicated(link));
            thread::scope(|threads| {
                threads.spawn(|| b.send(b.peer, 1, "last").and_then(|()| b.close()).unwrap());
                a.claim(a.peer).unwrap().receive(&mut [0; 4]).unwrap();
                assert_eq!(kind(a.probe(a.peer)), ErrorKind::PeerClosed);
            });
        }
    });
}

/// Layers above search for one kind of message and then for another, and rely on none coming in between.
#[test]
fn searches_see_new_messages_only_after_progress() {
    let variables = [("EMX_LINKS", "shm"), ("EMX_INTERFACES", "lo"), ("EMX_PROGRESS", &last_core())];
    let core = emx_core::Endpoint::open(&emx_core::Settings::from_pairs(variables, None).unwrap(), ()).unwrap();
    let sender = builder(Link::Shm).open().unwrap();
    let peer = sender.add_peer(&core.address().to_string().parse().unwrap()).unwrap();
    let tagged = |tag| emx_core::Selector { tag, ..Default::default() };
    for tag in 0..3 {
        let mut guard = core.lock();
        sender.send(peer, tag, "").unwrap();
        sender.progress();
        thread::sleep(SHORT);
        assert_eq!(guard.probe(&tagged(tag)), None);
        drop(guard);
        assert!(core.wait(Some(Instant::now() + LONG), |guard| guard.probe(&tagged(tag))).is_some());
    }
}

fn an_exit_delivers_what_is_queued(link: Link) {
    let endpoint = dedicated(link).open().unwrap();
    if let Ok(address) = env::var("TEST_PARENT") {
        let parent = endpoint.add_peer(&address.parse().unwrap()).unwrap();
        (0..MANY).for_each(|tag| endpoint.send(parent, tag, bytes(tag, 100)).unwrap());
        std::process::exit(0);
    }
    assert!(again(&[]).env("TEST_PARENT", endpoint.address().to_string()).status().unwrap().success());
    for tag in 0..MANY {
        let (result, buffer) = endpoint.post_receive(Selector::any(), vec![0; 100]).wait();
        assert!(result.unwrap().tag() == tag && buffer == bytes(tag, 100));
    }
}

#[test]
fn a_forked_child_gets_errors_and_leaves_its_parent_alone() {
    on(Link::Udp, |link| {
        if !is_child() {
            return assert!(again(&[]).status().unwrap().success());
        }
        let (a, b) = warm_pair(&dedicated(link));
        let pending = a.post_receive(7, vec![0; 5]);
        // The standby thread takes the lock for an instant only after a tick with no progress.
        eventually("a fork finds the lock free", || {
            a.progress();
            // SAFETY: the child uses only emx and the allocator, and never returns.
            let child = unsafe { libc::fork() };
            if child == 0 {
                // SAFETY: the call takes no pointers.
                unsafe { libc::alarm(10) };
                let refused = (0..MANY).all(|_| kind(a.send(a.peer, 7, "child")) == ErrorKind::Closed);
                let ended = pending.is_done() && a.close().is_ok();
                let (c, d) = warm_pair(&dedicated(link));
                let closed = c.close().and(d.close()).is_ok();
                std::process::exit(if refused && ended && closed { 0 } else { 1 });
            }
            let mut status = 0;
            // SAFETY: `status` is writable.
            assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
            assert!(status == 0 || status == libc::SIGALRM, "{status:#x}");
            status == 0
        });
        talk(&a, &b);
        assert_eq!(b.try_probe(Selector::any()).unwrap(), None);
        b.send(b.peer, 7, "still").unwrap();
        assert_eq!(pending.wait().1, b"still");
    });
}

/// The cores that each packet core of this process may run on.
fn packet_cores() -> Vec<String> {
    let statuses = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path().join("status"));
    let ours = statuses.filter_map(|path| fs::read_to_string(path).ok()).filter(|text| text.contains("\temx-core\n"));
    ours.map(|text| text.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap().into()).collect()
}

#[test]
fn the_endpoints_of_a_core_share_one_pinned_thread_which_ends_with_the_last() {
    if !is_child() {
        return assert!(again(&[]).status().unwrap().success());
    }
    for _ in 0..2 {
        let (a, b) = warm_pair(&dedicated(Link::Shm));
        a.close().unwrap();
        assert_eq!(packet_cores(), [cores().last().unwrap().to_string()]);
        drop(b);
        eventually("the thread has ended", || packet_cores().is_empty());
    }
}

#[test]
fn a_core_that_is_not_there_is_an_error_that_lists_the_others() {
    let error = builder(Link::Udp).packet_core(Some(60_000)).open().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Setting);
    let text = error.to_string();
    assert!(["EMX_PROGRESS", "core 60000", "cpuset", "may use"].iter().all(|words| text.contains(words)), "{text}");
    warm_pair(&dedicated(Link::Udp));
}

/// Each has 101 messages.
const TRACED_PASSES: usize = 20;

/// Passes messages of all kinds between two marks that a trace shows.
fn traced_traffic(builder: Builder) {
    let (a, b) = warm_pair(&builder.wait(Wait::Spin));
    emx_testkit::pin(0);
    let len = |at| if at == 0 { LARGE } else { len_of(at) };
    let mut buffers: Vec<_> = (0..100).map(|at| (bytes(at, len(at)), vec![0; len(at)])).collect();
    let mut pass = || {
        let sent = a.scope(|sends| {
            b.scope(|receives| {
                for (out, back) in &mut buffers {
                    drop(receives.post_receive((b.peer, 1), &mut back[..]));
                    drop(sends.post_send(a.peer, 1, &out[..]));
                }
                Ok(())
            })
        });
        sent.and_then(|()| b.send(b.peer, 2, "done")).unwrap();
        a.claim((a.peer, 2)).unwrap().receive(&mut [0; 4]).unwrap();
    };
    pass();
    _ = fs::metadata("/traffic begins");
    (0..TRACED_PASSES).for_each(|_| pass());
    _ = fs::metadata("/traffic ends");
    assert!(buffers.iter().all(|(out, back)| out == back));
}

/// The system calls of the application's thread between the marks.
fn trace(progress: &str) -> Vec<String> {
    let folder = format!("{}/trace-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    fs::create_dir_all(&folder).unwrap();
    // Reading the clock is a system call only on a machine with no counter to read, and the heap may grow once.
    let strace = ["strace", "-ff", "-e", "trace=!clock_gettime,%memory", "-o", &format!("{folder}/thread")];
    let status = again(&strace).env("EMX_PROGRESS", progress).status().unwrap();
    let mut traces = fs::read_dir(&folder).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let trace = traces.find(|trace| trace.contains("/traffic ends"));
    fs::remove_dir_all(folder).unwrap();
    assert!(status.success());
    let calls = trace.iter().flat_map(|trace| trace.lines()).skip_while(|call| !call.contains("/traffic begins"));
    calls
        .filter(|call| !call.contains("/traffic begins"))
        .take_while(|call| !call.contains("/traffic ends"))
        .map(Into::into)
        .collect()
}

#[test]
fn the_application_makes_no_system_call_for_a_message() {
    if is_child() {
        return traced_traffic(builder(Link::Udp));
    }
    if cores().len() < 2
        || !Command::new("strace").args(["-e", "none", "true"]).output().is_ok_and(|ran| ran.status.success())
    {
        return skip("counting system calls needs strace and two cores").unwrap_or(());
    }
    assert!(trace("caller").len() > 50 * TRACED_PASSES, "the trace shows nothing");
    let calls = trace(&last_core());
    assert_eq!(calls, [""; 0]);
}
