//! The thread that makes progress while the application is away.
//!
//! Behind a packet core it has no packet work, and only attends to the layer above. It then looks
//! once a tick, and watches the queues only where the application has handed over.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use emx_link::wait;

use crate::endpoint::Hub;
use crate::settings::Wait;

/// The application counts as away after a tick without progress.
const TICK: Duration = Duration::from_millis(1);
/// In a virtual machine a tick costs its core up to 30 µs, which shows in a mean latency and in a 99th percentile.
/// So while the application makes this many rounds a tick, which it does only by spinning,
const SPINNING_ROUNDS: u128 = 100;
/// the ticks grow apart, slowly, up to this.
const TICK_MAX: Duration = Duration::from_millis(4);
/// After this long away, the thread stops ticking, and the application wakes it on its return.
const PARK_AFTER: Duration = Duration::from_millis(20);
/// In a transfer the next packet is near, and is cheaper to wait for than to be woken by.
const SPIN: Duration = Duration::from_micros(10);

pub(crate) fn run<S>(hub: &Hub<S>) {
    wait::tighten_timer_slack();
    let mut tick = TICK;
    while !hub.stopping.load(Relaxed) {
        let beat = hub.beat.load(Relaxed);
        if hub.dedicated && !hub.attendant.is_wanted() {
            nap(hub, None);
        } else if hub.handed_over().is_none() {
            nap(hub, Some(tick));
        }
        let rounds = u128::from(hub.beat.load(Relaxed).wrapping_sub(beat));
        let spins = rounds * TICK.as_nanos() >= SPINNING_ROUNDS * tick.as_nanos();
        tick = if spins { (tick + TICK / 4).min(TICK_MAX) } else { TICK };
        take_over(hub, hub.handed_over().unwrap_or(beat));
    }
}

fn nap<S>(hub: &Hub<S>, timeout: Option<Duration>) {
    let ready = wait::sleep(&[hub.standby.as_fd(), hub.hold.timer.as_fd()], hub.attendant.limit(timeout));
    if ready.has(0) {
        hub.standby.drain();
    }
    if ready.has(1) {
        hub.on_hold_timer();
    }
    hub.attend(false);
}

/// Returns once the application's count of rounds has moved on from `beat`, or it holds the lock.
fn take_over<S>(hub: &Hub<S>, beat: u64) {
    let (mut since, mut parked, mut woken) = (None, false, Some(None));
    let mut attended = None;
    while hub.beat.load(Relaxed) == beat && !hub.stopping.load(Relaxed) {
        let Some(mut locked) = hub.try_lock().or_else(|| hub.handed_over().map(|_| hub.lock())) else { return };
        if std::mem::take(&mut locked.sleepers.standby_parked) != std::mem::take(&mut parked) {
            // The application has made a call, though it made no progress in it.
            since = None;
        }
        let glance = hub.dedicated && hub.handed_over().is_none();
        if locked.sleepers.leader.is_some() {
            // A waiter sleeps on the links, and wakes this thread when it leaves.
            locked.sleepers.standby_parked = true;
            drop(locked);
            return nap(hub, None);
        }
        if let Some(woken) = woken.take() {
            locked.driver.after_sleep(woken);
            locked.driver.awake();
        }
        let idle = locked.driver.progress();
        hub.rouse(&mut locked);
        let events = Some(locked.driver.events());
        let news = std::mem::replace(&mut attended, events) != events || hub.attendant.is_due();
        let sleepy = |&idle: &Duration| !news && !glance && (idle > SPIN || hub.policy == Wait::Sleep);
        let Some(alarm) = idle.filter(sleepy).and_then(|_| locked.driver.prepare_sleep()) else {
            drop(locked);
            hub.attend(news);
            if glance {
                return;
            }
            if hub.queue.load(Relaxed) > 0 {
                wait::yield_now();
            }
            continue;
        };
        parked = since.get_or_insert_with(Instant::now).elapsed() > PARK_AFTER;
        locked.sleepers.standby_parked = parked;
        drop(locked);
        woken = Some(Some(alarm.sleep(&hub.standby, hub.attendant.limit((!parked).then_some(TICK)))));
    }
}
