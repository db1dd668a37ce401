//! Waiting, on real endpoints.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Guard, Shared, standby, wait_any};
use crate::backend::Backend;
use crate::driver::Driver;
use crate::settings::Wait;
use crate::{Address, Context, Label, Memory, SendMode, Settings};

/// With no standby thread.
fn open<S>(state: S) -> (Arc<Shared<S>>, Address) {
    let settings = Settings::from_pairs([("EMX_LINKS", "udp"), ("EMX_INTERFACES", "lo")], None).unwrap();
    let driver = Driver::open(&settings, None).unwrap();
    let address = driver.address;
    (Arc::new(Shared::new(Backend::Own(driver), Wait::Auto, state).unwrap()), address)
}

#[test]
fn a_waiter_that_keeps_the_lock_wakes_those_whose_wait_it_has_ended() {
    let (endpoint, _) = open(false);
    let (mut ended, mut still_asleep) = (false, None);
    std::thread::scope(|threads| {
        for _ in 0..2 {
            threads.spawn(|| endpoint.wait(None, |guard| guard.state().then_some(())));
        }
        while still_asleep.is_none() {
            std::thread::sleep(Duration::from_millis(1));
            still_asleep = endpoint.wait(Some(Instant::now()), |guard| {
                let asleep = guard.locked().waiters.blocked();
                if ended {
                    return Some(asleep);
                }
                ended = asleep == 2;
                if ended {
                    *guard.state() = true;
                    guard.wake();
                }
                None
            });
        }
    });
    assert_eq!(still_asleep, Some(0));
}

#[test]
fn threads_that_wait_on_the_same_endpoints_each_see_every_change() {
    let endpoints = [open(0).0, open(0).0];
    std::thread::scope(|threads| {
        for thread in 0..3 {
            let endpoints = &endpoints;
            threads.spawn(move || {
                // Each takes its turn on one endpoint, and passes the next turn to the other.
                for turn in (1..=300).filter(|turn| turn % 3 == thread) {
                    let has_turn = |_, guard: &mut Guard<'_, usize>| (*guard.state() == turn - 1).then_some(());
                    wait_any(endpoints.iter().map(|endpoint| &**endpoint), None, has_turn);
                    std::thread::sleep(Duration::from_micros(turn as u64));
                    let mut guard = endpoints[turn % 2].lock();
                    *guard.state() = turn;
                    guard.wake();
                }
            });
        }
    });
    assert_eq!(*endpoints[0].lock().state(), 300);
}

#[test]
fn no_send_is_left_held_without_the_timer_running() {
    let [(a, _), (b, address)] = [(); 2].map(open);
    let peer = a.lock().add_peer(&address).unwrap();
    let _ = a.lock().send(peer, Label::default(), Memory::nothing(), SendMode::Delivered, Context(0, 0));
    wait_any([&*a, &*b].into_iter(), None, |_, guard| guard.next_completion());
    let mut held = 0;
    for _ in 0..200 {
        let mut guard = a.lock();
        guard.expect_more();
        let _ = guard.send(peer, Label::default(), Memory::nothing(), SendMode::Standard, Context(0, 0));
        drop(guard);
        if a.lock_bare().backend.held_since().is_some() {
            held += 1;
            assert!(emx_link::wait::sleep(&[a.hold.timer.as_fd()], Some(Duration::from_secs(20))).any());
            a.on_hold_timer();
            let left = a.lock_bare().backend.held_since();
            assert_eq!(left, None);
        }
    }
    assert!(held > 0);
}

#[test]
fn a_panic_under_the_lock_or_on_the_standby_thread_aborts() {
    const CASE: &str = "PANIC_IN";
    if let Ok(case) = std::env::var(CASE) {
        let (endpoint, _) = open(());
        if case == "the standby thread" {
            endpoint.set_standby_hook(|_| panic!());
            return drop(standby::start(endpoint).unwrap().join());
        }
        let _ = std::thread::scope(|threads| threads.spawn(|| endpoint.wait::<()>(None, |_| panic!())).join());
        return drop(endpoint.lock());
    }
    for case in ["the standby thread", "a call on an endpoint"] {
        let mut child = std::process::Command::new("sh");
        child.args(["-c", r#"ulimit -c 0; exec "$0" a_panic_under_the_lock"#]).arg(std::env::current_exe().unwrap());
        let output = child.env(CASE, case).output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{case}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("{case} has panicked")), "{output:?}");
    }
}
