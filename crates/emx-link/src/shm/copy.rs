//! Copying into and out of a queue.

use std::ptr;
use std::time::Instant;

/// From this length on, the C library copies with `rep movsb`.
const LONG: usize = 2048;
/// Below this length, the fence after a copy past the cache costs more than that copy can gain.
const STREAM: usize = 12 * 1024;
/// Of every `ROUND` such packets, the first `TRIALS` are timed, and take the two ways in turn.
const ROUND: u32 = 256;
const TRIALS: u32 = 6;

/// Copies `len` bytes, as [`ptr::copy_nonoverlapping`] does.
///
/// # Safety
///
/// As for that function.
#[inline]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and each arm is given a length that suits it.
    unsafe {
        match len {
            0 => {}
            1..4 => {
                to.write(from.read());
                to.add(len / 2).write(from.add(len / 2).read());
                to.add(len - 1).write(from.add(len - 1).read());
            }
            4..8 => both_ends::<4>(from, to, len),
            8..16 => both_ends::<8>(from, to, len),
            16..32 => both_ends::<16>(from, to, len),
            32..=64 => both_ends::<32>(from, to, len),
            LONG.. if vectors::beat_memcpy() => vectors::copy::<false>(from, to, len),
            _ => ptr::copy_nonoverlapping(from, to, len),
        }
    }
}

/// Copies from `N` to twice `N` bytes, without a call or a loop.
#[inline]
unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both parts lie within `len`.
    unsafe {
        ptr::copy_nonoverlapping(from, to, N);
        ptr::copy_nonoverlapping(from.add(len - N), to.add(len - N), N);
    }
}

/// Copies into one peer's queue, by whichever way is faster now.
///
/// Between cores that share a cache, ordinary stores are twice as fast as stores that go past the
/// cache to memory. Between cores that do not, it is the other way round. Threads move, and a
/// virtual machine hides where they are, so the only way to know is to keep trying both.
#[derive(Debug, Default)]
pub(super) struct Copier {
    count: u32,
    past_cache: bool,
    /// This round's best speeds in bytes a nanosecond: through the cache, and past it.
    best: [f32; 2],
}

impl Copier {
    /// # Safety
    ///
    /// As for [`copy`].
    #[inline]
    pub(super) unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { if len >= STREAM && vectors::exist() { self.choose(from, to, len) } else { copy(from, to, len) } }
    }

    unsafe fn choose(&mut self, from: *const u8, to: *mut u8, len: usize) {
        let start = (self.count < TRIALS).then(Instant::now);
        let past_cache = if start.is_some() { self.count % 2 == 1 } else { self.past_cache };
        // SAFETY: the caller's promise; it has also seen that the instructions exist.
        unsafe { if past_cache { vectors::copy::<true>(from, to, len) } else { copy(from, to, len) } }
        self.count = (self.count + 1) % ROUND;
        if let Some(start) = start {
            let best = &mut self.best[usize::from(past_cache)];
            *best = best.max(len as f32 / start.elapsed().as_nanos() as f32);
        }
        if self.count == TRIALS {
            // The reader pays too for a trip through memory, so a narrow win is none.
            let [through, past] = std::mem::take(&mut self.best);
            self.past_cache = past > through * 1.25;
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod vectors {
    use std::arch::x86_64::{__cpuid, __m256i, _mm_sfence, _mm256_stream_si256};
    use std::ptr;
    use std::sync::LazyLock;

    #[inline]
    pub(super) fn exist() -> bool {
        is_x86_feature_detected!("avx")
    }

    /// On AMD's cores `rep movsb` is slower at reading another core's lines, and eight times slower
    /// when the destination lies a few bytes further into its page than the source.
    #[inline]
    pub(super) fn beat_memcpy() -> bool {
        #[allow(unused_unsafe, reason = "older compilers need it")]
        static AMD: LazyLock<bool> = LazyLock::new(|| {
            // SAFETY: every x86-64 processor has the instruction.
            exist() && unsafe { __cpuid(0) }.ebx.to_le_bytes() == *b"Auth"
        });
        *AMD
    }

    /// # Safety
    ///
    /// As for [`super::copy`]. Also, [`exist`] must hold and `len` must be at least 64.
    #[target_feature(enable = "avx")]
    pub(super) unsafe fn copy<const PAST_CACHE: bool>(from: *const u8, to: *mut u8, len: usize) {
        let first = to.addr().wrapping_neg() % 64;
        let end = len - (len - first) % 64;
        // SAFETY: every access is within `len`, and the lines from `first` to `end` are aligned.
        unsafe {
            super::copy(from, to, first);
            for at in (first..end).step_by(64) {
                let (from, to) = (from.add(at).cast::<__m256i>(), to.add(at).cast::<__m256i>());
                for (half, value) in [from.read_unaligned(), from.add(1).read_unaligned()].into_iter().enumerate() {
                    if PAST_CACHE {
                        _mm256_stream_si256(to.add(half), value);
                    } else {
                        // Volatile, or the compiler would turn the loop into a call to memcpy.
                        ptr::write_volatile(to.add(half), value);
                    }
                }
            }
            super::copy(from.add(end), to.add(end), len - end);
            if PAST_CACHE {
                // A release store does not order such stores.
                _mm_sfence();
            }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod vectors {
    pub(super) fn exist() -> bool {
        false
    }

    pub(super) fn beat_memcpy() -> bool {
        false
    }

    pub(super) unsafe fn copy<const PAST_CACHE: bool>(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::copy_nonoverlapping(from, to, len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_copies_its_bytes_and_no_others() {
        let mut random = fastrand::Rng::with_seed(1);
        let source: Vec<u8> = (0..STREAM + 512).map(|_| random.u8(1..)).collect();
        for len in (0..200).chain(LONG - 2..LONG + 130).chain(STREAM - 2..STREAM + 130) {
            let mut copier = Copier::default();
            for _ in 0..TRIALS {
                let (from, at) = (&source[random.usize(..64)..][..len], random.usize(..64));
                let (mut to, mut expected) = (vec![0; len + 128], vec![0; len + 128]);
                expected[at..at + len].copy_from_slice(from);
                // SAFETY: both are valid for `len` bytes.
                unsafe { copier.copy(from.as_ptr(), to[at..].as_mut_ptr(), len) };
                assert!(to == expected, "{len} bytes at {at}");
            }
        }
    }
}
