//! Shared memory, between threads and between processes that get stopped and killed.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use emx_link::shm::{self, INLINE, Inbox, MAX_PACKET, Outbox, SendError, Sleep};
use emx_link::{interfaces, wait};

const PATIENCE: Duration = Duration::from_secs(30);

struct End {
    id: u64,
    inbox: Inbox,
    outbox: Outbox,
}

impl End {
    fn new() -> Self {
        let mut id = [0; 8];
        interfaces::random(&mut id).unwrap();
        let id = u64::from_ne_bytes(id);
        let (inbox, outbox) = shm::open(id).unwrap();
        Self { id, inbox, outbox }
    }

    fn serve(&mut self) {
        self.inbox.serve(&mut self.outbox);
    }

    /// Sends to an endpoint that another thread or process drives.
    fn send(&mut self, peer: u64, packet: &[u8]) -> Result<(), SendError> {
        let start = Instant::now();
        let (head, tail) = packet.split_at(packet.len() % 41 % (packet.len() + 1));
        loop {
            match self.outbox.send(peer, head, tail) {
                Err(SendError::Attaching) => self.serve(),
                Err(SendError::Full) => {}
                result => return result,
            }
            assert!(start.elapsed() < PATIENCE, "the send never went");
            thread::sleep(Duration::from_micros(20));
        }
    }

    fn take(&mut self) -> Option<(u64, Vec<u8>)> {
        let slot = self.inbox.next()?;
        let mut packet = vec![0; slot.len()];
        assert_eq!(slot.copy_to(0, &mut packet), slot.len());
        Some((slot.peer(), packet))
    }

    /// Sleeps whenever the queue is empty, so that a lost doorbell fails the test.
    fn receive(&mut self) -> (u64, Vec<u8>) {
        let start = Instant::now();
        loop {
            if let Some(packet) = self.take() {
                return packet;
            }
            match self.inbox.prepare_sleep() {
                Sleep::No => continue,
                Sleep::AtMost(limit) => drop(wait::sleep(&[self.inbox.as_fd()], Some(limit))),
                Sleep::Yes => drop(wait::sleep(&[self.inbox.as_fd()], Some(PATIENCE))),
            }
            assert!(start.elapsed() < PATIENCE, "no packet came, or it did not ring");
            self.inbox.awake();
            self.serve();
        }
    }

    fn is_rung(&self) -> bool {
        wait::sleep(&[self.inbox.as_fd()], Some(Duration::ZERO)).any()
    }
}

/// Attaches two endpoints to each other, and leaves both queues empty.
fn join(a: &mut End, b: &mut End) {
    assert_eq!(a.outbox.send(b.id, b"", b""), Err(SendError::Attaching));
    while a.outbox.attaching() || b.outbox.attaching() || a.is_rung() || b.is_rung() {
        b.serve();
        a.serve();
    }
}

fn pair() -> (End, End) {
    let (mut a, mut b) = (End::new(), End::new());
    join(&mut a, &mut b);
    (a, b)
}

/// The packet that `writer` sends as its `number`th, with lengths around every threshold.
fn packet(writer: u64, number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(writer ^ number);
    let most = [INLINE, INLINE, 2 * INLINE, 4096, MAX_PACKET][random.usize(..5)];
    let mut packet = vec![0; if random.u8(..16) == 0 { most } else { random.usize(..=most) }];
    random.fill(&mut packet);
    packet
}

/// Checks that each writer's packets come whole, in order and with no gap.
#[derive(Default)]
struct Tally(HashMap<u64, u64>);

impl Tally {
    fn check(&mut self, (writer, bytes): (u64, Vec<u8>)) {
        let number = self.0.entry(writer).or_default();
        assert!(bytes == packet(writer, *number), "packet {number} of writer {writer}");
        *number += 1;
    }
}

#[test]
fn one_request_attaches_both_ways() {
    let (mut a, mut b) = pair();
    a.outbox.send(b.id, b"pi", b"ng").unwrap();
    b.outbox.send(a.id, b"", b"pong").unwrap();
    assert_eq!((b.take(), b.take()), (Some((a.id, b"ping".to_vec())), None));
    let (slot, mut part) = (a.inbox.next().unwrap(), [0; 4]);
    assert_eq!((slot.copy_to(1, &mut part), slot.copy_to(usize::MAX, &mut part), &part), (3, 0, b"ong\0"));
    assert_eq!(a.outbox.send(b.id, &[0; MAX_PACKET], &[0]), Err(SendError::TooLarge));
}

#[test]
fn a_few_packets_wait_for_the_queue_and_come_first() {
    let (mut a, mut b) = (End::new(), End::new());
    assert_eq!(a.outbox.send(b.id, b"", b""), Err(SendError::Attaching));
    assert_eq!((0..9).filter(|&nth| a.outbox.hold(b.id, b"p", &[nth]).is_ok()).count(), 4);
    join(&mut a, &mut b);
    a.send(b.id, b"p\x04").unwrap();
    assert!(std::iter::from_fn(|| b.take()).eq((0..5).map(|nth| (a.id, vec![b'p', nth]))));
}

#[test]
fn a_full_queue_refuses_loses_nothing_and_takes_any_packet_once_emptied() {
    let (mut a, mut b) = pair();
    for len in [0, INLINE, INLINE + 1, 1000, 20_000, MAX_PACKET].repeat(3) {
        let mut sent = 0;
        while a.outbox.send(b.id, &vec![sent as u8; len], b"").is_ok() {
            sent += 1;
        }
        assert_eq!(a.outbox.send(b.id, &vec![0; len], b""), Err(SendError::Full));
        assert!(sent >= 12);
        (0..sent).for_each(|number| assert_eq!(b.take(), Some((a.id, vec![number as u8; len]))));
        assert_eq!(b.take(), None);
    }
}

#[test]
fn the_doorbell_rings_once_a_sleep_and_only_then() {
    let (mut a, mut b) = pair();
    a.send(b.id, b"1").unwrap();
    assert_eq!((b.is_rung(), b.inbox.prepare_sleep()), (false, Sleep::No));
    b.take().unwrap();
    assert_eq!(b.inbox.prepare_sleep(), Sleep::Yes);
    // More than one `serve` would read, if each had rung.
    (0..600).for_each(|_| a.send(b.id, b"2").unwrap());
    assert!(b.is_rung());
    b.serve();
    assert!(!b.is_rung());
    // Whoever slept may still be asleep.
    a.send(b.id, b"3").unwrap();
    assert!(b.is_rung());
    b.inbox.awake();
    b.serve();
    a.send(b.id, b"4").unwrap();
    assert!(!b.is_rung());
}

#[test]
fn one_writer_rings_more_sleepers_than_its_socket_has_room_for() {
    let mut writer = End::new();
    let mut readers: Vec<_> = (0..64).map(|_| End::new()).collect();
    readers.iter_mut().for_each(|reader| join(&mut writer, reader));
    let (last, unserved) = readers.split_last_mut().unwrap();
    for reader in unserved {
        for _ in 0..10 {
            assert_eq!(reader.inbox.prepare_sleep(), Sleep::Yes);
            writer.send(reader.id, b"").unwrap();
            reader.take().unwrap();
        }
    }
    assert_eq!(last.inbox.prepare_sleep(), Sleep::Yes);
    writer.send(last.id, b"").unwrap();
    assert!(last.is_rung());
}

/// So many endpoints that have each sent every one a packet.
fn all_to_all(count: usize) -> Vec<End> {
    let mut ends: Vec<_> = (0..count).map(|_| End::new()).collect();
    let mut unsent: Vec<_> = (0..ends.len()).flat_map(|from| ends.iter().map(move |to| (from, to.id))).collect();
    let start = Instant::now();
    while !unsent.is_empty() {
        unsent.retain(|&(from, to)| match ends[from].outbox.send(to, b"", b"") {
            Err(SendError::Attaching) => true,
            result => result.map(|()| false).unwrap(),
        });
        ends.iter_mut().for_each(End::serve);
        assert!(start.elapsed() < PATIENCE);
    }
    for end in &mut ends {
        assert_eq!(std::iter::from_fn(|| end.take()).count(), count);
    }
    ends
}

#[test]
fn a_crowd_attaches_all_to_all_though_sockets_overflow() {
    all_to_all(24);
}

#[test]
fn a_full_host_attaches_within_an_ordinary_limit_on_descriptors_and_stays_small() {
    let script = r#"ulimit -n 1024 && exec "$0" --exact full_host --ignored --nocapture"#;
    assert!(Command::new("sh").args(["-c", script]).arg(env::current_exe().unwrap()).status().unwrap().success());
}

#[test]
#[ignore = "the other process of a test"]
fn full_host() {
    const RANKS: usize = 128;
    // Root may have any number of descriptors in flight. Anybody else is an ordinary user already.
    let _ = emx_testkit::become_user(54_322, 54_322);
    let mut ends = all_to_all(RANKS);
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.lines().find_map(|line| line.strip_prefix("RssShmem:")?.trim().strip_suffix(" kB"));
        resident.unwrap().parse::<usize>().unwrap()
    };
    let before = resident();
    println!("{} KiB of shared memory are resident for each rank", before / RANKS);
    assert!(before / RANKS < 16 << 10);

    // In a long job, a rank comes to write every page of every queue.
    let (writer, readers) = ends.split_first_mut().unwrap();
    for round in 0..20 {
        readers.iter().for_each(|reader| writer.send(reader.id, &[round; 30_000]).unwrap());
        readers.iter_mut().for_each(|reader| assert_eq!(reader.take().unwrap().1, [round; 30_000]));
    }
    let more = resident() - before;
    println!("{more} KiB more for one that has filled all queues");
    assert!(more < 17 << 10);
}

#[test]
fn a_peer_that_is_absent_or_closed_is_gone() {
    let (mut a, b) = pair();
    assert_eq!(a.outbox.send(!b.id, b"", b""), Err(SendError::Gone));
    let id = b.id;
    drop(b);
    assert_eq!(a.outbox.send(id, b"", b""), Err(SendError::Gone));
}

#[test]
fn forgetting_a_peer_keeps_its_packets_in_order_and_others_apart() {
    let ((mut a, mut b), mut c) = (pair(), End::new());
    a.send(b.id, b"1").unwrap();
    a.outbox.forget(b.id);
    join(&mut a, &mut c);
    join(&mut a, &mut b);
    a.send(b.id, b"2").unwrap();
    assert_eq!([b.take(), b.take(), c.take()], [Some((a.id, b"1".to_vec())), Some((a.id, b"2".to_vec())), None]);
}

#[test]
fn writers_may_come_and_go_without_end() {
    let mut reader = End::new();
    for _ in 0..2200 {
        let mut writer = End::new();
        join(&mut writer, &mut reader);
        writer.send(reader.id, b"").unwrap();
        assert_eq!(reader.take(), Some((writer.id, Vec::new())));
        reader.outbox.forget(writer.id);
    }
}

#[test]
fn another_user_gets_no_queue_and_gives_none() {
    let stranger = thread::spawn(|| emx_testkit::become_user(54_321, 54_321).is_ok().then(End::new));
    let Some(mut stranger) = stranger.join().unwrap() else {
        return emx_testkit::skip("changing user needs root").unwrap_or(());
    };
    let mut ours = End::new();
    let (our_id, their_id) = (ours.id, stranger.id);
    let refused = AtomicBool::new(false);
    thread::scope(|scope| {
        let theirs = scope.spawn(|| {
            assert!(emx_testkit::become_user(54_321, 54_321).is_ok());
            assert_eq!(stranger.send(our_id, b""), Err(SendError::Gone));
            while !refused.load(Ordering::Relaxed) {
                stranger.serve();
            }
        });
        let sent = ours.send(their_id, b"");
        refused.store(true, Ordering::Relaxed);
        while !theirs.is_finished() {
            ours.serve();
        }
        assert_eq!(sent, Err(SendError::Gone));
    });
}

#[test]
fn many_threads_write_while_the_reader_sleeps_and_wakes() {
    const EACH: u64 = 10_000;
    let mut reader = End::new();
    let (to, mut tally) = (reader.id, Tally::default());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(move || {
                let mut writer = End::new();
                (0..EACH).for_each(|number| writer.send(to, &packet(writer.id, number)).unwrap());
            });
        }
        (0..4 * EACH).for_each(|_| tally.check(reader.receive()));
    });
    assert_eq!(reader.take(), None);
}

#[test]
fn no_doorbell_is_lost_when_both_sides_sleep_at_every_packet() {
    let (mut a, mut b) = pair();
    let (a_id, b_id) = (a.id, b.id);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..20_000 {
                let (_, packet) = b.receive();
                b.send(a_id, &packet).unwrap();
            }
        });
        for number in 0..20_000u32 {
            a.send(b_id, &number.to_le_bytes()).unwrap();
            assert_eq!(a.receive().1, number.to_le_bytes());
        }
    });
}

/// This test binary, running only `child`.
struct Process(Child);

impl Process {
    fn start(role: &str, parent: u64) -> Self {
        let mut command = emx_testkit::this_program();
        command.args(["--exact", "child", "--ignored"]).env("ROLE", role).env("PARENT", parent.to_string());
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointers, and the child has not been reaped.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "the other process of some tests"]
fn child() {
    let (Ok(role), Ok(parent)) = (env::var("ROLE"), env::var("PARENT")) else { return };
    let (mut end, parent) = (End::new(), parent.parse().unwrap());
    if role == "write" {
        // Made beforehand, so that most of the time goes by in mid-packet.
        let packets: Vec<_> = (0..CYCLE).map(|number| cycle_packet(end.id, number)).collect();
        packets.iter().cycle().try_for_each(|packet| end.send(parent, packet)).unwrap_err();
    } else {
        let body = cycle_packet(parent, 1).repeat(64);
        let (at, pass_at, pass) = end.outbox.offer(&body);
        end.send(parent, [at, pass_at, pass].map(u64::to_ne_bytes).as_flattened()).unwrap();
        end.receive();
        thread::sleep(PATIENCE);
    }
}

const CYCLE: u64 = 61;

fn cycle_packet(writer: u64, number: u64) -> Vec<u8> {
    let mut bytes = packet(writer, number % CYCLE);
    if !(number % CYCLE).is_multiple_of(4) {
        bytes.resize(MAX_PACKET - bytes.len() % 4096, (number % CYCLE) as u8);
    }
    bytes
}

#[test]
fn writers_stopped_and_killed_at_any_moment_lose_nothing_and_block_nobody() {
    let mut reader = End::new();
    let _survivor = Process::start("write", reader.id);
    let mut counts = HashMap::new();
    let mut check = |(writer, bytes): (u64, Vec<u8>)| {
        let number: &mut u64 = counts.entry(writer).or_default();
        assert!(bytes == cycle_packet(writer, *number), "packet {number} of writer {writer}");
        *number += 1;
        *number
    };
    let mut random = fastrand::Rng::with_seed(1);
    check(reader.receive());
    for _ in 0..25 {
        let victim = Process::start("write", reader.id);
        while check(reader.receive()) != 1 {}
        for signal in [libc::SIGSTOP, libc::SIGCONT, libc::SIGKILL] {
            // Room is made all at once, so that the writers are busy when the signal comes.
            let unchecked: Vec<_> = (0..random.usize(..40)).map_while(|_| reader.take()).collect();
            victim.signal(signal);
            unchecked.into_iter().for_each(|packet| _ = check(packet));
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(2) {
                reader.serve();
                reader.take().map(&mut check);
            }
        }
        // More than the queue holds, with the victim not yet reaped.
        (0..100).for_each(|_| _ = check(reader.receive()));
    }
}

#[test]
fn a_killed_reader_is_gone_and_its_offer_fails() {
    let mut end = End::new();
    let child = Process::start("offer", end.id);
    let (peer, offer) = end.receive();
    end.send(peer, b"").unwrap();
    let [at, pass_at, pass] = [0, 1, 2].map(|word| u64::from_ne_bytes(offer.as_chunks().0[word]));
    let body = cycle_packet(end.id, 1).repeat(64);
    let mut into = vec![0; body.len()];
    // Yama and seccomp may forbid reading even a child.
    if end.outbox.fetch(peer, at, pass_at, pass, &mut into) {
        assert!(into == body);
    } else {
        emx_testkit::skip::<()>("reading another process's memory is forbidden");
    }
    drop(child);
    assert!(!end.outbox.fetch(peer, at, pass_at, pass, &mut into));
    assert_eq!((0..2000).try_for_each(|_| end.send(peer, b"")), Err(SendError::Gone));
}

#[test]
fn a_fetch_needs_the_whole_body_and_a_pass_that_stands() {
    let (mut a, mut b) = pair();
    let body: Vec<u8> = (0..100_000u32).map(|byte| (byte % 251) as u8).collect();
    let mut into = vec![0; body.len()];
    let (at, pass_at, pass) = a.outbox.offer(&body);
    if !b.outbox.fetch(a.id, at, pass_at, pass, &mut into) {
        // SAFETY: with no buffers, the call touches no memory.
        assert!(unsafe { libc::process_vm_readv(libc::getpid(), std::ptr::null(), 0, std::ptr::null(), 0, 0) } < 0);
        return emx_testkit::skip("process_vm_readv is forbidden").unwrap_or(());
    }
    assert!(into == body);
    assert!(!b.outbox.fetch(a.id, at, pass_at, pass ^ 1, &mut into));
    assert!(!b.outbox.fetch(a.id, 8, pass_at, pass, &mut into));
    assert!(!b.outbox.fetch(a.id, at, 8, pass, &mut into));
    assert!(!b.outbox.fetch(!a.id, at, pass_at, pass, &mut into));
    a.outbox.revoke();
    assert!(!b.outbox.fetch(a.id, at, pass_at, pass, &mut into));
    let (at, pass_at, pass) = a.outbox.offer(&body[7..]);
    assert!(b.outbox.fetch(a.id, at, pass_at, pass, &mut into[..9]) && into[..9] == body[7..16]);
    drop(a.outbox);
    assert!(!b.outbox.fetch(a.id, at, pass_at, pass, &mut into[..9]));
}
