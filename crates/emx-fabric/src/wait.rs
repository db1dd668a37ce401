//! Wait objects: what a caller sleeps on in its own `poll`, after `fi_trywait` has allowed that.
//!
//! A descriptor is a set of the object's own bell and its endpoints' descriptors. An endpoint may serve several
//! objects, and arming it for one quiets it for all. So what is ready for the others by then rings their bells.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use emx_link::wait::{Set, Waker};

use crate::abi::*;
use crate::counter::{self, Counter};
use crate::cq::{self, Cq};
use crate::eq::{self, Eq};
use crate::error::{Result, ensure, refused, status};
use crate::object::{borrow, slice};

pub struct WaitObject {
    kind: u32,
    /// Only for `FI_WAIT_FD`.
    descriptor: Option<(Set, Waker)>,
}

impl WaitObject {
    pub fn new(kind: u32) -> Result<Self> {
        ensure(matches!(kind, FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD | FI_WAIT_FD), FI_ENOSYS)?;
        let open = || {
            let (set, bell) = (Set::new()?, Waker::new()?);
            set.add(bell.as_fd().as_raw_fd(), 0).map(|()| (set, bell))
        };
        Ok(Self { kind, descriptor: (kind == FI_WAIT_FD).then(open).transpose().map_err(refused)? })
    }

    pub fn has_descriptor(&self) -> bool {
        self.descriptor.is_some()
    }

    pub fn watch(&self, fd: RawFd) -> Result {
        self.descriptor.iter().try_for_each(|(set, _)| set.add(fd, 0)).map_err(refused)
    }

    pub fn unwatch(&self, fd: RawFd) {
        self.descriptor.iter().for_each(|(set, _)| set.remove(fd));
    }

    #[inline]
    pub fn ring(&self) {
        self.descriptor.iter().for_each(|(_, bell)| bell.wake());
    }

    pub fn silence(&self) {
        if let Some((_, bell)) = &self.descriptor {
            bell.drain();
        }
    }
}

/// An object that can be waited for.
pub trait Waitable {
    fn wait_object(&self) -> &WaitObject;
    /// `FI_EAGAIN` if there is something to read. Otherwise the descriptor turns readable once there may be.
    fn arm(&self) -> Result;
}

/// `fi_control` on such an object.
pub unsafe extern "C" fn control<T: Waitable>(fid: Ptr, command: c_int, out: Ptr) -> c_int {
    status(|| {
        ensure(matches!(command, FI_GETWAIT | FI_GETWAITOBJ), FI_ENOSYS)?;
        // SAFETY: the caller passes its object, and for these two commands null or an `int`.
        let (wait, out) = unsafe { (borrow::<T>(fid).wait_object(), out.cast::<c_int>().as_mut().ok_or(FI_EINVAL)?) };
        *out = match command {
            FI_GETWAIT => wait.descriptor.as_ref().ok_or(FI_ENODATA)?.0.as_fd().as_raw_fd(),
            _ => wait.kind as c_int,
        };
        Ok(())
    })
}

pub unsafe extern "C" fn trywait(_: Ptr, fids: *const Ptr, n: c_int) -> c_int {
    // SAFETY: the caller passes `n` open objects, whose tables show what types of ours they are.
    status(|| unsafe {
        slice(fids, usize::try_from(n).or(Err(FI_EINVAL))?).iter().try_for_each(|&fid| {
            let object: &dyn Waitable = match fid.cast::<Fid>().as_ref().ok_or(FI_EINVAL)?.ops {
                table if std::ptr::eq(table, &cq::FID_OPS) => borrow::<Cq>(fid),
                table if std::ptr::eq(table, &counter::FID_OPS) => borrow::<Counter>(fid),
                table if std::ptr::eq(table, &eq::FID_OPS) => borrow::<Eq>(fid),
                _ => return Err(FI_EINVAL),
            };
            ensure(object.wait_object().has_descriptor(), FI_EINVAL)?;
            object.arm()
        })
    })
}
