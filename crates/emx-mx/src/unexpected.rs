//! The handler for messages that match no receive.
//!
//! In MX a message arrives only within a call that makes progress, and nothing arrives while the
//! handler runs. Our engine never stops, so a cursor marks how far into its queue the handler has
//! seen. Probes do not look beyond it. While the handler runs, receives are held back, so that none
//! takes a message that it may yet discard.

use std::ffi::{c_int, c_void};

use emx_core::{Cursor, Envelope, Memory, Selector};

use crate::abi::{Opaque, length};
use crate::codes::Code;
use crate::completion::reap;
use crate::endpoint::{Endpoint, Guard, Handle};
use crate::fault::{Result, ensure};
use crate::peers::{Addr, addr_of};
use crate::requests::{self, NOBODY, Slot};

type Handler = unsafe extern "C" fn(Opaque, Addr, u64, u32, *mut c_void) -> u32;
type Callback = unsafe extern "C" fn(Opaque, u64, c_int);

const RECV_FINISHED: u32 = 1;
/// So that a call returns even under a flood.
const SHOWN_AT_ONCE: usize = 1024;

#[derive(Clone, Copy)]
enum Hook {
    Handler(Handler, Opaque),
    Callback(Callback, Opaque),
}

#[derive(Default)]
pub struct Unexpected {
    hook: Option<Hook>,
    suspended: bool,
    /// The thread that is in the handler.
    running: Option<usize>,
    cursor: Cursor,
    /// The engine's count of events when there was last nothing to show.
    caught_up: Option<u64>,
    held: Vec<(Slot, Selector, Memory)>,
    /// The handler's copy of a message.
    data: Vec<u8>,
}

/// Unlike `std::thread::current`, this leaves nothing allocated in a thread of C's.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Unexpected {
    /// Whether there may be a message to show, and the handler may be called now.
    #[inline(always)]
    pub fn is_due(guard: &mut Guard) -> bool {
        let unexpected = &guard.state().unexpected;
        let (ready, caught_up) = (unexpected.is_ready(), unexpected.caught_up);
        ready && caught_up != Some(guard.events())
    }

    /// Whether there is a handler, and it may be called now.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.hook.is_some() && !self.suspended && self.running.is_none()
    }

    pub fn runs_here(&self) -> bool {
        self.running.is_some_and(|thread| thread == this_thread())
    }

    /// Cancels a receive, if it is being held back.
    pub fn drop_held(&mut self, slot: Slot) -> bool {
        self.held.iter().position(|&(other, ..)| other == slot).map(|at| self.held.remove(at)).is_some()
    }
}

impl Hook {
    /// Returns whether the message is to be discarded.
    fn show(self, envelope: &Envelope, source: Addr, data: *mut c_void) -> bool {
        let (bits, len) = (envelope.label.tag, length(envelope.len));
        // SAFETY: whoever registered the function vouched for it, and the data lasts until it returns.
        unsafe {
            match self {
                Self::Handler(handler, context) => handler(context, source, bits, len, data) == RECV_FINISHED,
                Self::Callback(callback, context) => {
                    callback(context, bits, len.try_into().unwrap_or(c_int::MAX));
                    false
                }
            }
        }
    }
}

impl Endpoint {
    /// Shows the handler what it has not seen, letting go of the lock for each message.
    #[inline(never)]
    pub fn show_unexpected<'a>(&'a self, mut guard: Guard<'a>) -> Guard<'a> {
        for _ in 0..SHOWN_AT_ONCE {
            let (due, events) = (Unexpected::is_due(&mut guard), guard.events());
            let unexpected = &mut guard.state().unexpected;
            let Some(hook) = unexpected.hook.filter(|_| due) else { break };
            let (mut cursor, mut data) = (unexpected.cursor, std::mem::take(&mut unexpected.data));
            let Some((envelope, whole)) = guard.engine(|engine| engine.show_next(&mut cursor, &mut data)) else {
                let unexpected = &mut guard.state().unexpected;
                (unexpected.caught_up, unexpected.data) = (Some(events), data);
                break;
            };
            let source = addr_of(&mut guard, envelope.source);
            guard.state().unexpected.running = Some(this_thread());
            drop(guard);

            let start = if whole { data.as_mut_ptr().cast() } else { std::ptr::null_mut() };
            let discard = hook.show(&envelope, source, start);

            guard = self.core.lock();
            if let Some(claim) = guard.engine(|engine| engine.pass_shown(&mut cursor, discard)) {
                guard.receive_claimed(claim, Memory::nothing(), NOBODY);
            }
            let unexpected = &mut guard.state().unexpected;
            (unexpected.running, unexpected.cursor, unexpected.data) = (None, cursor, data);
            let mut held = std::mem::take(&mut unexpected.held);
            for (slot, selector, memory) in held.drain(..) {
                receive(&mut guard, slot, selector, memory);
            }
            guard.state().unexpected.held = held;
            // Another thread may be waiting to probe this message, or for the handler to return.
            guard.wake();
        }
        guard
    }

    /// After this, the handler is neither started, nor running on another thread.
    pub fn suspend_handler(&self) {
        self.change_handler(|unexpected| unexpected.suspended = true);
    }

    /// Waits, after the change, for a handler that another thread has started before it.
    fn change_handler(&self, change: impl FnOnce(&mut Unexpected)) {
        let mut guard = self.core.lock();
        let unexpected = &mut guard.state().unexpected;
        change(unexpected);
        let (running, cursor) = (unexpected.running.is_some() && !unexpected.runs_here(), unexpected.cursor);
        guard.wake();
        drop(guard);
        if running {
            self.core.wait(None, |guard| (guard.state().unexpected.cursor != cursor).then_some(()));
        }
    }
}

/// Gives the engine a receive, now or once the handler has returned.
#[inline(always)]
pub fn receive(guard: &mut Guard, slot: Slot, selector: Selector, memory: Memory) {
    if guard.state().unexpected.running.is_some() && probe(guard, &selector).is_none() {
        return guard.state().unexpected.held.push((slot, selector, memory));
    }
    let context = guard.state().requests.context(slot);
    guard.receive(selector, memory, context);
    reap(guard);
}

/// The oldest message selected, unless the handler has yet to see it.
#[inline]
pub fn probe(guard: &mut Guard, selector: &Selector) -> Option<Envelope> {
    let unexpected = &guard.state().unexpected;
    let (has_handler, cursor) = (unexpected.hook.is_some() || unexpected.running.is_some(), unexpected.cursor);
    let envelope = guard.probe(selector)?;
    if has_handler { guard.engine(|engine| engine.probe_passed(selector, cursor)) } else { Some(envelope) }
}

/// A handler that waited for a receive which waits for the handler would never return.
#[inline]
pub fn check_not_held(guard: &mut Guard, request: requests::Handle) -> Result {
    let state = guard.state();
    if !state.unexpected.runs_here() {
        return Ok(());
    }
    let slot = state.requests.find(request)?;
    let held = state.unexpected.held.iter().any(|&(other, ..)| other == slot);
    ensure(!held, Code::BUSY, "this receive cannot match until the handler for unexpected messages returns")
}

fn register(ep: &Endpoint, hook: Option<Hook>) -> Result {
    ep.change_handler(|unexpected| unexpected.hook = hook);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn mx_register_unexp_handler(ep: Handle, handler: Option<Handler>, context: Opaque) -> Code {
    ep.call("mx_register_unexp_handler", |ep| register(ep, handler.map(|handler| Hook::Handler(handler, context))))
}

#[unsafe(no_mangle)]
extern "C" fn mx_register_unexp_callback(ep: Handle, callback: Option<Callback>, context: Opaque) -> Code {
    ep.call("mx_register_unexp_callback", |ep| register(ep, callback.map(|callback| Hook::Callback(callback, context))))
}

#[unsafe(no_mangle)]
extern "C" fn mx_disable_progression(ep: Handle) -> Code {
    ep.call("mx_disable_progression", |ep| {
        ep.suspend_handler();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_reenable_progression(ep: Handle) -> Code {
    ep.call("mx_reenable_progression", |ep| {
        let mut guard = ep.core.lock();
        guard.state().unexpected.suspended = false;
        guard.wake();
        Ok(())
    })
}
