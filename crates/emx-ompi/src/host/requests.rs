//! Two things that `pml/ob1` knows of its receives and does not tell a BTL: how much room one has, and which wait.
//!
//! The offsets depend on the build, so they come from the sizes that its classes declare. An object is read only once
//! its class has been found where it should be.

use super::{Library, list};
use crate::abi::*;

pub struct Layout {
    convertor_class: *const Class,
    list_class: *const Class,
    /// Within a request.
    convertor_at: usize,
    envelope_at: usize,
    /// The free list from which all receives are allocated, and two of its parts.
    sizes: *const FreeListSizes,
    allocations: *mut List,
}

/// A receive that names its source, and has not completed.
#[derive(Clone, Copy)]
pub struct Pending {
    pub source: *const Proc,
    pub tag: i32,
}

impl Layout {
    pub fn new(library: Library) -> Result<Self, String> {
        let convertor_at = library.size_of(c"ompi_request_t_class")? + BEFORE_CONVERTOR;
        let envelope_at = convertor_at + library.size_of(c"opal_convertor_t_class")?;
        if library.size_of(c"mca_pml_base_request_t_class")? != envelope_at + size_of::<RequestEnvelope>() {
            return Err("its requests have another layout".into());
        }
        let receives: *mut u8 = library.symbol(c"mca_pml_base_recv_requests")?;
        let sizes = receives.wrapping_add(library.size_of(c"opal_lifo_t_class")?);
        let locks = library.size_of(c"opal_mutex_t_class")? + library.size_of(c"opal_condition_t_class")?;
        Ok(Self {
            convertor_class: library.symbol(c"opal_convertor_t_class")?,
            list_class: library.symbol(c"opal_list_t_class")?,
            convertor_at,
            envelope_at,
            sizes: sizes.cast(),
            allocations: sizes.wrapping_add(size_of::<FreeListSizes>() + locks).cast(),
        })
    }

    /// How many bytes the receive has at `local_address`. ob1 asks a BTL to get the whole message there, also where
    /// the receive is shorter. `None`: the buffer is not the host's memory, or the layout is not the one we know.
    ///
    /// # Safety
    ///
    /// These are the arguments of a `btl_get` that ob1 has called.
    pub unsafe fn room(&self, local_address: Ptr, remote_address: u64, remote_handle: Ptr) -> Option<usize> {
        // SAFETY: ob1 keeps the remote handle at the end of its fragment, and the fragment's receive is under way.
        unsafe {
            let fragment = &*remote_handle.cast::<RdmaFragment>().sub(1);
            let expected = (local_address, remote_address, 0);
            if (fragment.local_address, fragment.remote_address, fragment.rdma_offset) != expected {
                return None;
            }
            let convertor = &*fragment.rdma_req.add(self.convertor_at).cast::<Convertor>();
            let fits = convertor.super_.obj_class == self.convertor_class && convertor.flags & CONVERTOR_ON_DEVICE == 0;
            fits.then_some(convertor.local_size)
        }
    }

    /// Other threads may be posting and completing receives, so this is a hint that may be out of date.
    ///
    /// # Safety
    ///
    /// Open MPI is making progress, on this thread.
    pub unsafe fn pending(&self) -> impl Iterator<Item = Pending> {
        // SAFETY: a request stays allocated, as a request, until its free list is destructed, which clears the length.
        let requests = unsafe { self.all_receives() }.into_iter().flatten();
        // SAFETY: as above.
        requests.filter_map(|request| unsafe {
            let envelope = request.byte_add(self.envelope_at).cast::<RequestEnvelope>().read_volatile();
            let Request { super_, req_complete, req_state, .. } = request.read_volatile();
            let is_posted = super_.super_.super_.obj_class == (*self.sizes).fl_frag_class
                && req_state == OMPI_REQUEST_ACTIVE
                && req_complete != REQUEST_COMPLETED;
            let is_named = envelope.req_peer >= 0 && !envelope.req_proc.is_null();
            (is_posted && is_named).then_some(Pending { source: envelope.req_proc, tag: envelope.req_tag })
        })
    }

    /// The free list allocates requests in arrays. All but the first have `fl_num_per_alloc`.
    unsafe fn all_receives(&self) -> Option<impl Iterator<Item = *const Request>> {
        // SAFETY: the free list is static. The count is read before the length, so that an array that another thread is
        // adding makes the first array seem shorter, and never longer.
        unsafe {
            let FreeListSizes { fl_num_allocated, fl_num_per_alloc, fl_frag_size, fl_frag_alignment, .. } =
                self.sizes.read_volatile();
            let List { super_, opal_list_length: arrays, .. } = self.allocations.read_volatile();
            if super_.obj_class != self.list_class {
                return None;
            }
            let in_first = fl_num_allocated.checked_sub(arrays.checked_sub(1)? * fl_num_per_alloc)?;
            let stride = fl_frag_size.next_multiple_of(fl_frag_alignment);
            let arrays = list::items::<FreeListItem>(self.allocations).take(arrays).enumerate();
            Some(arrays.flat_map(move |(index, array)| {
                let start = array.add(1).map_addr(|at| at.next_multiple_of(fl_frag_alignment));
                let count = if index == 0 { in_first } else { fl_num_per_alloc };
                (0..count).map(move |at| start.byte_add(at * stride).cast_const().cast())
            }))
        }
    }
}
