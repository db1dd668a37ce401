//! An endpoint: opening and closing it, and the two ways to look for something on it.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use emx_core::names::{Listen, ListenError, NameRecord};
use emx_core::{OpenError, Selector};

use crate::abi::{ANY, Array, Param, Pointer, RawParam, Timeout};
use crate::codes::Code;
use crate::completion::reap;
use crate::fault::{ErrorHandler, Fault, Result, call, ensure, fault, lock};
use crate::peers::{self, Addr, Peers};
use crate::requests::Requests;
use crate::unexpected::Unexpected;
use crate::{boards, library};

/// How many endpoint numbers a host has.
pub const NUMBERS: u32 = 1 << 16;
const CONTEXT_ID_BITS_MAX: u8 = 16;
/// The least that `EMX_UNEXPECTED_MAX` may be.
const UNEXPECTED_MIN: usize = 1 << 20;

/// These keep the endpoints that C has handles to.
static OPEN: Mutex<Vec<Arc<Endpoint>>> = Mutex::new(Vec::new());

pub type Guard<'a> = emx_core::Guard<'a, State>;

#[derive(Default)]
pub struct State {
    pub requests: Requests,
    pub peers: Peers,
    pub unexpected: Unexpected,
    /// How long a connect goes on trying, unless it is told otherwise.
    pub connect_timeout: Option<Duration>,
    /// Counts the calls of `mx_wakeup`.
    wakeups: u64,
    closed: bool,
}

impl State {
    /// In MX every test and wait makes progress before it looks. A program can tell only by its handlers, so one
    /// that has none to run is spared the system call.
    #[inline(always)]
    fn handlers_go_first(&self) -> bool {
        self.unexpected.is_ready() || !self.requests.unreported.is_empty()
    }
}

#[inline(always)]
fn is_handler_due(guard: &mut Guard) -> bool {
    Unexpected::is_due(guard) || !guard.state().requests.unreported.is_empty()
}

pub struct Endpoint {
    pub core: emx_core::Endpoint<State>,
    pub record: NameRecord,
    pub addr: Addr,
    pub on_error: Option<ErrorHandler>,
    /// The match bits that hold a context id.
    pub context_id: u64,
}

/// `mx_endpoint_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*const Endpoint);

impl Handle {
    #[inline(always)]
    pub fn get(&self) -> Option<&Endpoint> {
        // SAFETY: the caller passed NULL, or an endpoint that is open.
        unsafe { self.0.as_ref() }
    }

    /// Runs the body of the call `name`.
    #[inline(always)]
    pub fn call(self, name: &str, body: impl FnOnce(&Endpoint) -> Result) -> Code {
        match self.get() {
            Some(ep) => call(name, ep.on_error, || body(ep)),
            None => fault(Code::BAD_ENDPOINT, "the endpoint is NULL").report(name, None),
        }
    }

    /// As [`Handle::call`], for a call that blocks, during which another thread may close the endpoint.
    #[inline(always)]
    pub fn block(self, name: &str, body: impl FnOnce(&Endpoint) -> Result) -> Code {
        // SAFETY: a handle comes from `Arc::as_ptr`, and `OPEN` has a share of it.
        let _share = (!self.0.is_null()).then(|| unsafe {
            Arc::increment_strong_count(self.0);
            Arc::from_raw(self.0)
        });
        self.call(name, body)
    }
}

pub fn all() -> Vec<Arc<Endpoint>> {
    lock(&OPEN).clone()
}

#[inline(always)]
pub fn selector(match_info: u64, mask: u64) -> Result<Selector> {
    match match_info & !mask {
        0 => Ok(Selector { tag: match_info, ignore: !mask, ..Selector::default() }),
        _ => Err(fault(Code::BAD_MATCH_MASK, format_args!("{match_info:#x} has bits outside the mask {mask:#x}"))),
    }
}

impl Endpoint {
    /// Looks, and if it finds nothing, looks again after a round of progress and the handlers.
    #[inline(always)]
    pub fn poll<T>(&self, mut look: impl FnMut(&mut Guard) -> Result<Option<T>>) -> Result<Option<T>> {
        let mut guard = self.core.lock();
        reap(&mut guard);
        if !guard.state().handlers_go_first()
            && let Some(found) = look(&mut guard)?
        {
            return Ok(Some(found));
        }
        guard.progress();
        reap(&mut guard);
        if is_handler_due(&mut guard) {
            guard = self.run_handlers(guard);
        }
        look(&mut guard)
    }

    /// Shows the handlers the unexpected messages, and the failures of forgotten requests.
    #[inline(never)]
    fn run_handlers<'a>(&'a self, guard: Guard<'a>) -> Guard<'a> {
        let mut guard = self.show_unexpected(guard);
        reap(&mut guard);
        self.report_forgotten(guard)
    }

    fn report_forgotten<'a>(&'a self, mut guard: Guard<'a>) -> Guard<'a> {
        let faults = std::mem::take(&mut guard.state().requests.unreported);
        if faults.is_empty() {
            return guard;
        }
        drop(guard);
        for fault in faults {
            fault.report("a forgotten MX request failed", self.on_error);
        }
        self.core.lock()
    }

    /// Looks until it finds something, the time is up, or `mx_wakeup` is called.
    #[inline(always)]
    pub fn wait<T>(
        &self,
        timeout: Timeout,
        mut look: impl FnMut(&mut Guard) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let found = self.wait_until(timeout.get().map(|timeout| Instant::now() + timeout), |guard, woken| {
            Ok(look(guard)?.map(Some).or(woken.then_some(None)))
        });
        found.map(Option::flatten)
    }

    /// Looks until it finds something, the deadline passes, or the endpoint is closed. `look` is told whether
    /// `mx_wakeup` has been called meanwhile.
    #[inline(always)]
    pub fn wait_until<T>(
        &self,
        deadline: Option<Instant>,
        mut look: impl FnMut(&mut Guard, bool) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut wakeups = None;
        loop {
            // The inner `None` leaves the lock for the sake of the handlers.
            let ended = self.core.wait(deadline, |guard| {
                if guard.state().closed {
                    return Some(Some(Ok(None)));
                }
                reap(guard);
                let (first, now) = (wakeups.is_none(), guard.state().wakeups);
                let woken = *wakeups.get_or_insert(now) != now;
                if first && guard.state().handlers_go_first() {
                    guard.progress();
                    return Some(None);
                }
                match look(guard, woken) {
                    Ok(None) => is_handler_due(guard).then_some(None),
                    found => Some(Some(found)),
                }
            });
            match ended {
                Some(Some(found)) => return found,
                Some(None) => {
                    let mut guard = self.run_handlers(self.core.lock());
                    if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                        return look(&mut guard, false);
                    }
                }
                None => return Ok(None),
            }
        }
    }

    fn open(board: u32, number: u32, key: u32, params: &[RawParam], on_error: Option<ErrorHandler>) -> Result<Self> {
        let (mut settings, mut context_id) = (library::settings()?, 0);
        for param in params {
            match param.read()? {
                Param::ErrorHandler(_) => {}
                Param::UnexpectedMax(bytes) => settings.unexpected_max = UNEXPECTED_MIN.max(bytes as usize),
                Param::ContextId { bits, shift } => {
                    let fits = bits <= CONTEXT_ID_BITS_MAX && shift <= 64 - bits;
                    ensure(fits, Code::BAD_PARAM_VAL, "a context id has at most 16 bits, all among the 64")?;
                    context_id = ((1u64 << bits) - 1).unbounded_shl(shift.into());
                }
            }
        }
        let board = (board != ANY).then(|| boards::board(board).map(|_| board as u8)).transpose()?;
        let number = (number != ANY).then(|| checked_number(number)).transpose()?;
        let state = State { connect_timeout: settings.peer_timeout, ..State::default() };
        let core = emx_core::Endpoint::open(&settings, state).map_err(open_fault)?;
        let mut guard = core.lock();
        guard.engine(|engine| engine.report_cuts());
        guard.engine(|engine| engine.forget_ephemeral_peers());
        let record = guard.listen(&Listen { board, number, service: key }).map_err(listen_fault)?;
        let itself = guard.add_peer(core.address()).map_err(|error| fault(Code::NO_RESOURCES, error))?;
        let addr = peers::addr_of(&mut guard, itself);
        drop(guard);
        // A status needs its source's name, so completions must be taken before that peer can be forgotten.
        core.set_standby_hook(reap);
        core.deliver_at_exit();
        Ok(Self { core, record, addr, on_error, context_id })
    }

    fn close(&self) {
        let mut guard = self.core.lock();
        guard.state().closed = true;
        guard.wake();
        reap(&mut guard);
        drop(self.report_forgotten(guard));
        // In MX a completed send proves no delivery, and a close cannot fail.
        if let Err(error) = self.core.close() {
            emx_core::say(&format!("mx_close_endpoint: some messages were not delivered: {error}"));
        }
    }
}

pub fn checked_number(number: u32) -> Result<u16> {
    let beyond = |_| fault(Code::BAD_ENDPOINT_ID, format_args!("{number} is no endpoint number: they end at 65535"));
    number.try_into().map_err(beyond)
}

fn code_of(error: &std::io::Error) -> Code {
    if error.kind() == ErrorKind::PermissionDenied { Code::NO_PERM } else { Code::NO_RESOURCES }
}

fn open_fault(error: OpenError) -> Box<Fault> {
    fault(if let OpenError::System { cause, .. } = &error { code_of(cause) } else { Code::FAILURE }, error)
}

fn listen_fault(error: ListenError) -> Box<Fault> {
    let code = match &error {
        ListenError::Busy(..) => Code::BUSY,
        ListenError::NoBoard(..) => Code::BOARD_UNKNOWN,
        ListenError::System(cause) => code_of(cause),
    };
    fault(code, error)
}

#[unsafe(no_mangle)]
extern "C" fn mx_open_endpoint(
    board: u32,
    number: u32,
    key: u32,
    params: Array<RawParam>,
    count: u32,
    out: Pointer<Handle>,
) -> Code {
    let params = params.get(count);
    let on_error = params.into_iter().flatten().rev().find_map(|param| match param.read() {
        Ok(Param::ErrorHandler(handler)) => handler,
        _ => None,
    });
    call("mx_open_endpoint", on_error, || {
        let params = params.ok_or_else(|| fault(Code::BAD_PARAM_LIST, "the list of parameters is NULL"))?;
        let out = out.required()?;
        let ep = Arc::new(Endpoint::open(board, number, key, params, on_error)?);
        out.set(Handle(Arc::as_ptr(&ep)));
        lock(&OPEN).push(ep);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_close_endpoint(handle: Handle) -> Code {
    let is_it = |ep: &Arc<Endpoint>| Arc::as_ptr(ep) == handle.0;
    let ep = all().into_iter().find(is_it);
    call("mx_close_endpoint", ep.as_ref().and_then(|ep| ep.on_error), || {
        let ep = ep.ok_or_else(|| fault(Code::BAD_ENDPOINT, "the endpoint is not open"))?;
        let in_handler = ep.core.lock().state().unexpected.runs_here();
        ensure(!in_handler, Code::CLOSE_IN_HANDLER, "close the endpoint after its handler has returned")?;
        ep.suspend_handler();
        lock(&OPEN).retain(|ep| !is_it(ep));
        ep.close();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_wakeup(ep: Handle) -> Code {
    // A thread that this wakes may close the endpoint before the lock is let go.
    ep.block("mx_wakeup", |ep| {
        let mut guard = ep.core.lock();
        guard.state().wakeups += 1;
        guard.wake();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_progress(ep: Handle) -> Code {
    ep.call("mx_progress", |ep| ep.poll(|_| Ok(None::<()>)).map(drop))
}
