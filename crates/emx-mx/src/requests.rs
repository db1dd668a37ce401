//! The table of an endpoint's requests, and the order in which they completed.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use emx_core::names::Target;
use emx_core::{Context, PeerId};

use crate::abi::{Opaque, Pointer, Status};
use crate::codes::Code;
use crate::fault::{Fault, Result, call, fault};

/// A place in the table. It is used again once its request has been collected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot(u32);

/// For an operation whose completion is of no interest: no request has the serial 0.
pub const NOBODY: Context = Context(0, 0);

/// So that a program which only posts, and never hears of failures, does not pile them up.
const UNREPORTED_MAX: usize = 1024;

/// What a handle points to. It lasts as long as the endpoint, so a stale handle is harmless.
struct Anchor {
    slot: Slot,
    /// `mx_context` has no endpoint, and so no lock.
    context: AtomicUsize,
}

/// `mx_request_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*const Anchor);

impl Handle {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    #[inline(always)]
    fn anchor(&self) -> Result<&Anchor> {
        // SAFETY: the caller passed NULL, or a request of an endpoint that is open.
        unsafe { self.0.as_ref() }.ok_or_else(|| fault(Code::BAD_REQUEST, "the request is NULL"))
    }
}

pub enum Kind {
    Send,
    Receive,
    Connect(Box<Target>),
}

/// Who takes a request's status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collector {
    /// It was forgotten, or posted without a handle.
    Nobody,
    /// The blocking call that made it.
    Caller,
    /// By a test or a wait.
    Program,
}

pub struct Request {
    pub kind: Kind,
    /// Filled in as it becomes known.
    pub status: Status,
    pub collector: Collector,
    pub done: bool,
    /// Why it failed, for the error handler.
    pub fault: Option<Box<Fault>>,
    /// The bytes of a pending send to the endpoint itself, which the engine reads instead of the caller's.
    pub copy: Option<Vec<u8>>,
    /// Tells this operation's completion from that of one which was cancelled. 0 in a free slot.
    serial: u64,
    /// Its neighbours among the completed.
    older: Option<Slot>,
    newer: Option<Slot>,
    anchor: Arc<Anchor>,
}

#[derive(Default)]
pub struct Requests {
    table: Vec<Request>,
    free: Vec<Slot>,
    serial: u64,
    oldest: Option<Slot>,
    newest: Option<Slot>,
    /// The pending sends that have a timeout of their own.
    pub timed: Vec<(Slot, PeerId, Duration)>,
    /// Why forgotten requests failed, for the error handler.
    pub unreported: Vec<Fault>,
}

impl Requests {
    /// Makes a request, and puts its handle in `out`. That must be done under the lock: another
    /// thread may then collect the request, and free the memory that `out` is in.
    #[inline(always)]
    pub fn post(&mut self, kind: Kind, status: Status, out: Pointer<Handle>) -> Slot {
        let slot = self.add(kind, status, if out.is_null() { Collector::Nobody } else { Collector::Program });
        out.set(self.handle(slot));
        slot
    }

    #[inline(always)]
    pub fn add(&mut self, kind: Kind, status: Status, collector: Collector) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| self.grow());
        self.renew(slot);
        let request = &mut self[slot];
        (request.kind, request.status, request.collector, request.done) = (kind, status, collector, false);
        request.anchor.context.store(status.context.0, Relaxed);
        slot
    }

    #[cold]
    fn grow(&mut self) -> Slot {
        let slot = Slot(self.table.len().try_into().expect("memory runs out before 2^32 requests"));
        self.table.push(Request {
            kind: Kind::Send,
            status: Status::default(),
            collector: Collector::Nobody,
            done: false,
            fault: None,
            copy: None,
            serial: 0,
            older: None,
            newer: None,
            anchor: Arc::new(Anchor { slot, context: AtomicUsize::new(0) }),
        });
        slot
    }

    /// Disowns the completion of whatever the engine was given for this request so far.
    #[inline(always)]
    pub fn renew(&mut self, slot: Slot) {
        self.serial += 1;
        self[slot].serial = self.serial;
    }

    #[inline(always)]
    pub fn handle(&self, slot: Slot) -> Handle {
        Handle(Arc::as_ptr(&self[slot].anchor))
    }

    /// The engine's name for the request.
    #[inline(always)]
    pub fn context(&self, slot: Slot) -> Context {
        Context(slot.0.into(), self[slot].serial)
    }

    /// The request that a handle from C stands for.
    #[inline(always)]
    pub fn find(&self, handle: Handle) -> Result<Slot> {
        let slot = handle.anchor()?.slot;
        match self.table.get(slot.0 as usize) {
            Some(request) if Arc::as_ptr(&request.anchor) == handle.0 && request.collector == Collector::Program => {
                Ok(slot)
            }
            _ => Err(fault(Code::BAD_REQUEST, "the request has been collected, or is another endpoint's")),
        }
    }

    /// The request that a completion is for, if it is still wanted.
    #[inline(always)]
    pub fn owner(&self, Context(slot, serial): Context) -> Option<Slot> {
        (serial != 0 && self.table.get(slot as usize)?.serial == serial).then_some(Slot(slot as u32))
    }

    #[inline(always)]
    pub fn complete(&mut self, slot: Slot) {
        let request = &mut self[slot];
        (request.done, request.copy) = (true, None);
        match self[slot].collector {
            Collector::Nobody => self.discard(slot),
            Collector::Caller => {}
            Collector::Program => {
                let older = self.newest.replace(slot);
                (self[slot].older, self[slot].newer) = (older, None);
                *older.map_or(&mut self.oldest, |older| &mut self.table[older.0 as usize].newer) = Some(slot);
            }
        }
    }

    /// The oldest completed request whose match bits fit.
    #[inline(always)]
    pub fn oldest(&self, match_info: u64, mask: u64) -> Option<Slot> {
        let mut completed = std::iter::successors(self.oldest, |&slot| self[slot].newer);
        completed.find(|&slot| self[slot].status.match_info & mask == match_info)
    }

    /// Frees the slot of a completed request that nobody will collect.
    #[inline(always)]
    pub fn discard(&mut self, slot: Slot) {
        if let Some(fault) = self.remove(slot).1.filter(|_| self.unreported.len() < UNREPORTED_MAX) {
            self.unreported.push(*fault);
        }
    }

    /// Frees the slot. The engine must be done with the request's memory.
    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) -> (Status, Option<Box<Fault>>) {
        let Request { older, newer, done, collector, .. } = self[slot];
        if done && collector == Collector::Program {
            *older.map_or(&mut self.oldest, |older| &mut self.table[older.0 as usize].newer) = newer;
            *newer.map_or(&mut self.newest, |newer| &mut self.table[newer.0 as usize].older) = older;
        }
        self.free.push(slot);
        let request = &mut self[slot];
        (request.serial, request.collector) = (0, Collector::Nobody);
        (request.status, request.fault.take())
    }
}

impl Index<Slot> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Request {
        &self.table[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Request {
        &mut self.table[slot.0 as usize]
    }
}

impl Pointer<Handle> {
    #[inline(always)]
    pub fn handle(self) -> Handle {
        self.get().unwrap_or(Handle::NULL)
    }
}

#[unsafe(no_mangle)]
extern "C" fn mx_context(request: Pointer<Handle>, context: Pointer<Opaque>) -> Code {
    call("mx_context", None, || {
        context.required()?.set(Opaque(request.handle().anchor()?.context.load(Relaxed)));
        Ok(())
    })
}
