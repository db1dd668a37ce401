//! The buffers in which fragments are sent and received, each behind a descriptor that Open MPI can read.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use emx_core::Memory;

use crate::abi::*;

/// The least room that a fragment has. All of ob1's control messages fit.
const ROOM_MIN: usize = 256;
/// Enough spare fragments for a busy stream to come round again without the allocator.
const SPARE_BYTES_MAX: usize = 8 << 20;

/// The start of an allocation. The data follows, at a cache line's boundary.
#[repr(C, align(64))]
struct Head {
    descriptor: Descriptor,
    segment: Segment,
    room: usize,
}

/// A buffer and its descriptor. Dropping one frees it, and [`Pool::give`] keeps it for reuse.
pub struct Fragment(NonNull<Head>);

// SAFETY: a fragment is the only handle on its allocation.
unsafe impl Send for Fragment {}

fn layout(room: usize) -> Layout {
    Layout::from_size_align(size_of::<Head>() + room, align_of::<Head>()).expect("a fragment fits the address space")
}

impl Fragment {
    fn new(room: usize) -> Self {
        // SAFETY: the size is not zero. All zeros are a valid head, and the data is written before it is read.
        unsafe {
            let head = NonNull::new(alloc::alloc(layout(room)).cast::<Head>());
            let head = head.unwrap_or_else(|| alloc::handle_alloc_error(layout(room)));
            head.write(Head { room, ..std::mem::zeroed() });
            Self(head)
        }
    }

    /// Gives the fragment up, to Open MPI or to an operation of the endpoint.
    pub fn into_raw(self) -> *mut Descriptor {
        std::mem::ManuallyDrop::new(self).descriptor()
    }

    /// # Safety
    ///
    /// The descriptor came from [`Fragment::into_raw`], and whoever had it is done with it.
    pub unsafe fn from_raw(descriptor: *mut Descriptor) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { NonNull::new_unchecked(descriptor.cast()) })
    }

    pub fn descriptor(&self) -> *mut Descriptor {
        self.0.as_ptr().cast()
    }

    fn head(&self) -> &Head {
        // SAFETY: the head is ours, and Open MPI does not write it while we have the fragment.
        unsafe { self.0.as_ref() }
    }

    pub fn room(&self) -> usize {
        self.head().room
    }

    pub fn flags(&self) -> u32 {
        self.head().descriptor.des_flags
    }

    pub fn data(&self) -> *mut u8 {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    /// Makes the descriptor stand for `len` bytes from `offset` on.
    pub fn describe(&mut self, offset: usize, len: usize, flags: u32) {
        assert!(offset + len <= self.room());
        let (segment, head) =
            (Segment { seg_addr: self.data().wrapping_add(offset), seg_len: len as u64 }, self.0.as_ptr());
        // SAFETY: the head is ours.
        unsafe {
            (*head).segment = segment;
            let descriptor = &mut (*head).descriptor;
            descriptor.des_segments = &raw mut (*head).segment;
            descriptor.des_segment_count = 1;
            descriptor.des_cbfunc = None;
            descriptor.des_flags = flags;
            descriptor.order = MCA_BTL_NO_ORDER;
        }
    }

    /// The bytes that the descriptor stands for.
    pub fn segment(&self) -> Segment {
        self.head().segment
    }

    /// # Safety
    ///
    /// The fragment is neither freed nor changed until the operation that gets the memory has ended.
    pub unsafe fn memory(&self) -> Memory {
        let Segment { seg_addr, seg_len } = self.segment();
        // SAFETY: the caller's promise.
        unsafe { Memory::new(seg_addr, seg_len as usize) }
    }
}

impl Drop for Fragment {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), layout(self.room())) };
    }
}

/// Spare fragments, by the binary logarithm of their room. The last one given is the next one taken, while it is in the cache.
pub struct Pool {
    spare: [Vec<Fragment>; usize::BITS as usize],
    spare_bytes: usize,
}

impl Pool {
    pub fn new() -> Self {
        Self { spare: std::array::from_fn(|_| Vec::new()), spare_bytes: 0 }
    }

    /// A fragment with room for at least `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Fragment {
        let room = len.max(ROOM_MIN).next_power_of_two();
        let spare = self.spare[room.ilog2() as usize].pop().inspect(|_| self.spare_bytes -= room);
        spare.unwrap_or_else(|| Fragment::new(room))
    }

    #[inline]
    pub fn give(&mut self, fragment: Fragment) {
        if self.spare_bytes + fragment.room() <= SPARE_BYTES_MAX {
            self.spare_bytes += fragment.room();
            self.spare[fragment.room().ilog2() as usize].push(fragment);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_reuses_fragments_and_keeps_a_bounded_number() {
        let mut pool = Pool::new();
        let fragment = pool.take(1000);
        let (data, room) = (fragment.data(), fragment.room());
        pool.give(fragment);
        assert_eq!((pool.take(513).data(), room), (data, 1024));

        let many: Vec<Fragment> = (0..20).map(|_| pool.take(1 << 20)).collect();
        many.into_iter().for_each(|fragment| pool.give(fragment));
        assert_eq!(pool.spare_bytes, SPARE_BYTES_MAX);
    }
}
