//! Sleep, threads and the clock.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{fs, thread};

use emx_link::wait::{self, Clock, Waker};

#[test]
fn sleep_tells_which_waker_ended_it() {
    let wakers = [Waker::new().unwrap(), Waker::new().unwrap()];
    let fds = wakers.each_ref().map(AsFd::as_fd);
    let ready = thread::scope(|scope| {
        scope.spawn(|| wakers[1].wake());
        wait::sleep(&fds, Some(Duration::MAX))
    });
    assert_eq!((ready.has(0), ready.has(1)), (false, true));
    assert_eq!((wakers[0].drain(), wakers[1].drain(), wakers[1].drain()), (false, true, false));

    let (start, timeout) = (Instant::now(), Duration::from_micros(300));
    assert!(!wait::sleep(&fds, Some(timeout)).any());
    assert!(start.elapsed() >= timeout);
}

#[test]
fn a_spawned_thread_is_named_and_blocks_signals_while_its_parent_does_not() {
    fn blocks(signal: i32) -> bool {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
        u64::from_str_radix(mask, 16).unwrap() >> (signal - 1) & 1 == 1
    }
    let look = || (fs::read_to_string("/proc/thread-self/comm").unwrap(), [libc::SIGINT, libc::SIGALRM].map(blocks));
    assert_eq!(wait::spawn("emx-test", look).unwrap().join().unwrap(), ("emx-test\n".into(), [true; 2]));
    assert!(!blocks(libc::SIGINT));
    let faults = || [libc::SIGSEGV, libc::SIGBUS, libc::SIGSYS].map(blocks);
    assert_eq!(wait::spawn("emx-test", faults).unwrap().join().unwrap(), [false; 3]);
}

#[test]
fn timer_slack_becomes_a_microsecond() {
    wait::tighten_timer_slack();
    // SAFETY: this option takes no arguments.
    assert_eq!(unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) }, 1000);
}

#[test]
fn the_clock_follows_the_kernels_and_never_goes_back() {
    const ERROR: u64 = 10_000;
    let early = Instant::now();
    let mut clock = Clock::new();
    let late = Instant::now();
    let mut last = 0;
    for reading in 0..300_000 {
        if reading % 50_000 == 0 {
            thread::sleep(Duration::from_millis(2));
        }
        let (least, now, most) = (late.elapsed().as_nanos() as u64, clock.now(), early.elapsed().as_nanos() as u64);
        assert!(now >= last && now + ERROR >= least && now <= most + ERROR, "{least} <= {now} <= {most}");
        last = now;
    }
}
