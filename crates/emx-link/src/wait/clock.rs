//! Monotonic time, for the price of reading the processor's counter.

use std::time::Instant;

/// How far the counter is trusted before the kernel is asked again: under a millisecond. This
/// bounds the error even if the counter jumps, as it may between sockets or after a migration.
const SPAN: u64 = 1 << 20;
/// A reading of the kernel's clock that took more ticks than this was interrupted.
const CLEAN_READING: u64 = 1 << 10;
/// The fraction bits of a rate in nanoseconds a tick.
const FRACTION: u32 = 24;
/// Rates outside 10 GHz to 0.5 GHz mean that the counter jumped.
const PLAUSIBLE: std::ops::Range<u64> = (1 << FRACTION) / 10..2 << FRACTION;

/// Nanoseconds since the clock was made, never going back.
///
/// It follows the kernel's monotonic clock. Where the processor has a steady counter, that fills
/// in between readings, at a rate that is learnt on the way, so making a clock waits for nothing.
#[derive(Clone, Debug)]
pub struct Clock {
    start: Instant,
    has_counter: bool,
    /// The last clean reading of both clocks.
    ticks: u64,
    nanos: u64,
    rate: u64,
    /// For how many ticks after that reading `rate` holds; 0 while it is unknown.
    span: u64,
    latest: u64,
}

impl Clock {
    /// Starts a clock at 0.
    pub fn new() -> Self {
        Self {
            has_counter: counter::is_steady(),
            start: Instant::now(),
            ticks: 0,
            nanos: 0,
            rate: 0,
            span: 0,
            latest: 0,
        }
    }

    /// The time in nanoseconds.
    #[inline]
    pub fn now(&mut self) -> u64 {
        let elapsed = if self.span == 0 { 0 } else { counter::read().wrapping_sub(self.ticks) };
        let now =
            if elapsed < self.span { self.nanos + ((elapsed * self.rate) >> FRACTION) } else { self.ask_kernel() };
        self.latest = self.latest.max(now);
        self.latest
    }

    fn ask_kernel(&mut self) -> u64 {
        if !self.has_counter {
            return self.start.elapsed().as_nanos() as u64;
        }
        let before = counter::read();
        let nanos = self.start.elapsed().as_nanos() as u64;
        let ticks = counter::read();
        let elapsed = ticks.wrapping_sub(self.ticks);
        if elapsed >= SPAN && ticks.wrapping_sub(before) < CLEAN_READING {
            let rate = (u128::from(nanos.saturating_sub(self.nanos)) << FRACTION) / u128::from(elapsed);
            let rate = u64::try_from(rate).unwrap_or(0);
            // Two intervals in a row must agree, since one may hold a jump.
            let agreed = PLAUSIBLE.contains(&rate) && rate.abs_diff(self.rate) < rate / 256;
            (self.ticks, self.nanos, self.rate, self.span) = (ticks, nanos, rate, if agreed { SPAN } else { 0 });
        }
        nanos
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(target_arch = "x86_64")]
mod counter {
    use std::arch::x86_64::{__cpuid, _rdtsc};
    use std::sync::LazyLock;

    /// Whether the counter runs at one rate in every power state. Asking traps in a virtual machine.
    pub(super) fn is_steady() -> bool {
        const POWER_LEAF: u32 = 0x8000_0007;
        const INVARIANT: u32 = 1 << 8;
        #[allow(unused_unsafe, reason = "older compilers need it")]
        static STEADY: LazyLock<bool> = LazyLock::new(|| {
            // SAFETY: every x86-64 processor has the instruction.
            unsafe { __cpuid(0x8000_0000).eax >= POWER_LEAF && __cpuid(POWER_LEAF).edx & INVARIANT != 0 }
        });
        *STEADY
    }

    #[inline]
    pub(super) fn read() -> u64 {
        // SAFETY: every x86-64 processor has the instruction.
        unsafe { _rdtsc() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod counter {
    pub(super) fn is_steady() -> bool {
        false
    }

    #[inline]
    pub(super) fn read() -> u64 {
        0
    }
}
