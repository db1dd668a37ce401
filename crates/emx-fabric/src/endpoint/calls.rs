//! libfabric's eighteen calls that send and receive, each put in terms of three functions.

use emx_core::{Label, Memory, Space};
use libc::iovec;

use super::receive::{Wanted, receive};
use super::send::{inject, send};
use crate::abi::*;
use crate::error::{Result, ensure};
use crate::hints::IOV_LIMIT;
use crate::object::slice;

/// Memory that the caller has lent for an operation. Only the calls in the tables make one.
pub trait Pieces: Copy {
    fn memory(self) -> Memory;
    /// Its start and length, if it is in one piece.
    fn single(self) -> Option<(*mut u8, usize)>;
}

#[derive(Clone, Copy)]
pub struct One(Ptr, usize);

impl One {
    /// # Safety
    /// The caller of the provider lends these bytes until the operation ends.
    #[inline(always)]
    pub unsafe fn new(start: Ptr, len: usize) -> Self {
        Self(start, len)
    }
}

impl Pieces for One {
    #[inline(always)]
    fn memory(self) -> Memory {
        // SAFETY: the caller lends it until the operation ends.
        unsafe { Memory::new(self.0.cast(), self.1) }
    }

    fn single(self) -> Option<(*mut u8, usize)> {
        Some((self.0.cast(), self.1))
    }
}

#[derive(Clone, Copy)]
pub struct Many<'a>(&'a [iovec]);

impl Many<'_> {
    #[inline(always)]
    pub unsafe fn new(pieces: *const iovec, n: usize) -> Result<Self> {
        ensure(n <= IOV_LIMIT, FI_EINVAL)?;
        // SAFETY: the caller passes `n` pieces. Probes pass null with any count.
        Ok(Self(if pieces.is_null() { &[] } else { unsafe { slice(pieces, n) } }))
    }

    pub fn size(self) -> usize {
        self.0.iter().fold(0, |sum, piece| sum.saturating_add(piece.iov_len))
    }
}

impl Pieces for Many<'_> {
    #[inline(always)]
    fn memory(self) -> Memory {
        match self.0 {
            [only] => One(only.iov_base, only.iov_len).memory(),
            // SAFETY: the caller lends each piece until the operation ends.
            pieces => unsafe { Memory::vectored(pieces.iter().map(|piece| (piece.iov_base.cast(), piece.iov_len))) },
        }
    }

    fn single(self) -> Option<(*mut u8, usize)> {
        if let [only] = self.0 { One(only.iov_base, only.iov_len).single() } else { None }
    }
}

/// The flag that entries of this space have.
#[inline(always)]
pub fn kind(space: Space) -> u64 {
    if space == Space::Tagged { FI_TAGGED } else { FI_MSG }
}

#[inline(always)]
fn tagged(tag: u64, data: Option<u64>) -> Label {
    Label { space: Space::Tagged, tag, data }
}

#[inline(always)]
fn untagged(data: Option<u64>) -> Label {
    Label { space: Space::Untagged, tag: 0, data }
}

#[inline(always)]
pub fn data_if(flags: u64, data: u64) -> Option<u64> {
    (flags & FI_REMOTE_CQ_DATA != 0).then_some(data)
}

#[inline(always)]
fn matching(addr: u64, tag: u64, ignore: u64) -> Wanted {
    Wanted { addr, space: Space::Tagged, tag, ignore }
}

#[inline(always)]
fn from(addr: u64) -> Wanted {
    Wanted { addr, space: Space::Untagged, tag: 0, ignore: 0 }
}

/// Makes a table of functions. Each takes the endpoint `$ep` and then the arguments listed.
macro_rules! table {
    (
        $name:ident: $table:ident $({ $($other:ident: $function:expr),+ })?, $ep:ident;
        $($slot:ident($($arg:tt: $ty:ty),+) => $body:expr;)+
    ) => {
        pub static $name: $table = $table {
            size: size_of::<$table>(),
            $($($other: $function,)+)?
            $($slot: {
                unsafe extern "C" fn $slot(fid: Ptr, $($arg: $ty),+) -> isize {
                    // SAFETY: the caller passes its endpoint, and pointers as the manual says.
                    $crate::error::count(|| unsafe {
                        let $ep = $crate::object::borrow::<$crate::endpoint::Ep>(fid);
                        $body.map(|()| 0)
                    })
                }
                $slot
            },)+
        };
    };
}
pub(super) use table;

table! {
    TAGGED_OPS: TaggedOps, ep;
    recv(buf: Ptr, len: usize, _: Ptr, addr: u64, tag: u64, ignore: u64, context: Ptr) =>
        receive(ep, One::new(buf, len), matching(addr, tag, ignore), context, None);
    recvv(iov: *const iovec, _: Ptr, n: usize, addr: u64, tag: u64, ignore: u64, context: Ptr) =>
        receive(ep, Many::new(iov, n)?, matching(addr, tag, ignore), context, None);
    recvmsg(msg: *const MsgTagged, flags: u64) => {
        let wanted = matching((*msg).addr, (*msg).tag, (*msg).ignore);
        receive(ep, Many::new((*msg).msg_iov, (*msg).iov_count)?, wanted, (*msg).context, Some(flags))
    };
    send(buf: Ptr, len: usize, _: Ptr, addr: u64, tag: u64, context: Ptr) =>
        self::send(ep, One::new(buf, len), addr, tagged(tag, None), context, None);
    sendv(iov: *const iovec, _: Ptr, n: usize, addr: u64, tag: u64, context: Ptr) =>
        send(ep, Many::new(iov, n)?, addr, tagged(tag, None), context, None);
    sendmsg(msg: *const MsgTagged, flags: u64) => {
        let label = tagged((*msg).tag, data_if(flags, (*msg).data));
        send(ep, Many::new((*msg).msg_iov, (*msg).iov_count)?, (*msg).addr, label, (*msg).context, Some(flags))
    };
    inject(buf: Ptr, len: usize, addr: u64, tag: u64) =>
        self::inject(ep, One::new(buf, len), addr, tagged(tag, None));
    senddata(buf: Ptr, len: usize, _: Ptr, data: u64, addr: u64, tag: u64, context: Ptr) =>
        send(ep, One::new(buf, len), addr, tagged(tag, Some(data)), context, None);
    injectdata(buf: Ptr, len: usize, data: u64, addr: u64, tag: u64) =>
        inject(ep, One::new(buf, len), addr, tagged(tag, Some(data)));
}

table! {
    MSG_OPS: MsgOps, ep;
    recv(buf: Ptr, len: usize, _: Ptr, addr: u64, context: Ptr) =>
        receive(ep, One::new(buf, len), from(addr), context, None);
    recvv(iov: *const iovec, _: Ptr, n: usize, addr: u64, context: Ptr) =>
        receive(ep, Many::new(iov, n)?, from(addr), context, None);
    recvmsg(msg: *const Msg, flags: u64) =>
        receive(ep, Many::new((*msg).msg_iov, (*msg).iov_count)?, from((*msg).addr), (*msg).context, Some(flags));
    send(buf: Ptr, len: usize, _: Ptr, addr: u64, context: Ptr) =>
        self::send(ep, One::new(buf, len), addr, untagged(None), context, None);
    sendv(iov: *const iovec, _: Ptr, n: usize, addr: u64, context: Ptr) =>
        send(ep, Many::new(iov, n)?, addr, untagged(None), context, None);
    sendmsg(msg: *const Msg, flags: u64) => {
        let label = untagged(data_if(flags, (*msg).data));
        send(ep, Many::new((*msg).msg_iov, (*msg).iov_count)?, (*msg).addr, label, (*msg).context, Some(flags))
    };
    inject(buf: Ptr, len: usize, addr: u64) =>
        self::inject(ep, One::new(buf, len), addr, untagged(None));
    senddata(buf: Ptr, len: usize, _: Ptr, data: u64, addr: u64, context: Ptr) =>
        send(ep, One::new(buf, len), addr, untagged(Some(data)), context, None);
    injectdata(buf: Ptr, len: usize, data: u64, addr: u64) =>
        inject(ep, One::new(buf, len), addr, untagged(Some(data)));
}
