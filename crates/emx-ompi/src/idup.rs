//! Makes the calls of `MPI_Comm_idup` on one communicator take turns.
//!
//! Open MPI runs each as a schedule of steps, which start collectives on that communicator whenever they get to them. With
//! several under way, the order depends on when messages arrive. It can differ between ranks, which then deadlock. So its
//! library's calls that start an idup and add a step are redirected here, and no step runs until the last idup has ended.
//! The calls that make a communicator and block wait for that too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use emx_link::imports;

use crate::abi::Ptr;
use crate::host::{Host, Series};

/// `ompi_comm_request_callback_fn_t`.
type Step = unsafe extern "C" fn(request: Ptr) -> c_int;

/// Open MPI's own.
struct Calls {
    idup: unsafe extern "C" fn(comm: Ptr, info: Ptr, new: Ptr, request: Ptr) -> c_int,
    append: unsafe extern "C" fn(request: Ptr, step: Option<Step>, awaited: *mut Ptr, count: c_int) -> c_int,
    next_id: unsafe extern "C" fn(new: Ptr, comm: Ptr, Ptr, Ptr, Ptr, bool, mode: c_int) -> c_int,
    /// Each argument is a pointer or an integer, and so is passed as a word.
    set: unsafe extern "C" fn(Ptr, Ptr, Ptr, Ptr, Ptr, Ptr, Ptr, Ptr, Ptr, Ptr, Ptr) -> c_int,
    progress: unsafe extern "C" fn(),
    series: Series,
}

/// The `OMPI_COMM_CID_*` modes in which all of a communicator's ranks agree on an id by its collectives.
const COLLECTIVE_MODES: c_int = 0x1e0;

/// One idup. It lives until its schedules have run, of which an intercommunicator has two.
struct Idup {
    after: Weak<Idup>,
}

struct Schedule {
    idup: Arc<Idup>,
    /// `None` while a step runs, until that adds another.
    next: Option<Step>,
}

struct Turns {
    /// By communicator.
    latest: BTreeMap<usize, Weak<Idup>>,
    /// By request.
    schedules: BTreeMap<usize, Schedule>,
}

static CALLS: OnceLock<Calls> = OnceLock::new();
static TURNS: Mutex<Turns> = Mutex::new(Turns { latest: BTreeMap::new(), schedules: BTreeMap::new() });
/// What an idup's schedules begin with. An attribute's copy function may add others' steps while an idup starts.
static FIRST_STEP: OnceLock<usize> = OnceLock::new();

thread_local! {
    /// The idup that this thread is starting, and the last step that it has added.
    static STARTING: RefCell<Option<(Arc<Idup>, Option<Step>)>> = const { RefCell::new(None) };
}

fn turns() -> MutexGuard<'static, Turns> {
    TURNS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn calls() -> &'static Calls {
    CALLS.get().expect("they are found before any is redirected")
}

pub fn redirect(&Host { library, series, .. }: &Host) {
    let ours = [
        (c"ompi_comm_request_schedule_append", add_step as *const ()),
        (c"ompi_comm_idup_with_info", start as *const ()),
        (c"ompi_comm_nextcid", next_id as *const ()),
        (c"ompi_comm_set", set as *const ()),
    ];
    let find = || -> Result<Calls, String> {
        let (append, idup) = (library.symbol(ours[0].0)?, library.symbol(ours[1].0)?);
        let (next_id, set) = (library.symbol(ours[2].0)?, library.symbol(ours[3].0)?);
        Ok(Calls { idup, append, next_id, set, progress: library.symbol(c"opal_progress")?, series })
    };
    if find().is_ok_and(|calls| CALLS.set(calls).is_ok()) {
        // SAFETY: both series declare them as `Calls` does, and this library is never unloaded.
        ours.into_iter().for_each(|(name, to)| unsafe { imports::redirect(&["libmpi"], name, to) });
    }
}

/// An attribute's copy function cannot wait for the idup that has called it.
fn await_idups(comm: Ptr) {
    let latest = turns().latest.get(&comm.addr()).filter(|_| STARTING.with_borrow(Option::is_none)).cloned();
    while latest.as_ref().is_some_and(|idup| idup.strong_count() > 0) {
        // SAFETY: the caller is a blocking call of Open MPI's, which would make progress itself.
        unsafe { (calls().progress)() };
    }
}

unsafe extern "C" fn next_id(new: Ptr, comm: Ptr, bridge: Ptr, a: Ptr, b: Ptr, first: bool, mode: c_int) -> c_int {
    if mode & COLLECTIVE_MODES != 0 {
        await_idups(comm);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { (calls().next_id)(new, comm, bridge, a, b, first, mode) }
}

/// With a remote group, this duplicates the local one.
unsafe extern "C" fn set(
    new: Ptr,
    comm: Ptr,
    a: Ptr,
    b: Ptr,
    c: Ptr,
    d: Ptr,
    e: Ptr,
    f: Ptr,
    g: Ptr,
    h: Ptr,
    i: Ptr,
) -> c_int {
    let remote_group = if calls().series == Series::V4_1 { i } else { h };
    if !remote_group.is_null() {
        await_idups(comm);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { (calls().set)(new, comm, a, b, c, d, e, f, g, h, i) }
}

unsafe extern "C" fn start(comm: Ptr, info: Ptr, new: Ptr, request: Ptr) -> c_int {
    let mut turns = turns();
    turns.latest.retain(|_, idup| idup.strong_count() > 0);
    let latest = turns.latest.entry(comm.addr()).or_default();
    let idup = Arc::new(Idup { after: latest.clone() });
    *latest = Arc::downgrade(&idup);
    drop(turns);
    let outer = STARTING.replace(Some((idup, None)));
    // SAFETY: the arguments are the caller's.
    let status = unsafe { (calls().idup)(comm, info, new, request) };
    if let (Some((_, Some(step))), 0) = (STARTING.replace(outer), status) {
        FIRST_STEP.get_or_init(|| step as usize);
    }
    status
}

unsafe extern "C" fn add_step(request: Ptr, mut step: Option<Step>, awaited: *mut Ptr, count: c_int) -> c_int {
    let mut turns = turns();
    STARTING.with_borrow_mut(|starting| {
        if let (Some((idup, last)), Some(step)) = (starting, step)
            && FIRST_STEP.get().is_none_or(|&first| first == step as usize)
        {
            *last = Some(step);
            turns.schedules.entry(request.addr()).or_insert(Schedule { idup: idup.clone(), next: None });
        }
    });
    if let Some(schedule) = turns.schedules.get_mut(&request.addr()) {
        schedule.next = step.replace(run_step);
    }
    drop(turns);
    // SAFETY: the arguments are the caller's, but for a step that stands in for its own.
    unsafe { (calls().append)(request, step, awaited, count) }
}

unsafe extern "C" fn run_step(request: Ptr) -> c_int {
    let step = match turns().schedules.get_mut(&request.addr()) {
        // SAFETY: a step may add itself again, to be run in the next round of progress.
        Some(schedule) if schedule.idup.after.strong_count() > 0 => unsafe {
            return (calls().append)(request, Some(run_step), ptr::null_mut(), 0);
        },
        schedule => schedule.and_then(|schedule| schedule.next.take()),
    };
    // SAFETY: Open MPI added it to this request, and has waited for what it needs.
    let status = step.map_or(0, |step| unsafe { step(request) });
    let mut turns = turns();
    if turns.schedules.get(&request.addr()).is_some_and(|schedule| schedule.next.is_none()) {
        turns.schedules.remove(&request.addr());
    }
    status
}
