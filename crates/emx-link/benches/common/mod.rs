//! Timing and pinning.

use std::mem;
use std::time::Instant;

/// Nanoseconds a call, in the median of several batches.
pub fn median(calls: usize, mut call: impl FnMut()) -> f64 {
    let mut batches = [0.0; 9].map(|_| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed().as_nanos() as f64 / calls as f64
    });
    batches.sort_by(f64::total_cmp);
    batches[batches.len() / 2]
}

/// Pins this thread to the `nth` core that it may use.
pub fn pin(nth: usize) {
    // SAFETY: a CPU set is plain bits, and is valid for the size given.
    unsafe {
        let mut set = mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        let core = (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).nth(nth);
        libc::CPU_ZERO(&mut set);
        libc::CPU_SET(core.expect("two cores are needed"), &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}
