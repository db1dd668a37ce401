//! The pinned threads. The endpoints of a process that name one core share one thread.

use std::cell::RefCell;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread::JoinHandle;

use emx_link::wait;
use emx_proto::poll::YieldTimer;

use super::Worker;
use super::queues::Status;
use crate::forks::Process;
use crate::panics::abort_on_panic;
use crate::settings::Wait;
use crate::yielding::{Yield, should_yield};

type Workers = Vec<Box<Worker>>;

/// The workers of one thread, which holds the lock for each round.
#[derive(Default)]
pub(super) struct Core {
    workers: Mutex<Workers>,
    /// Keeps the thread from taking the lock again. Only the holder of [`THREADS`] sets it.
    wanted: AtomicBool,
}

struct Thread {
    /// Never freed, so that a fork can hold its lock. The next thread uses it again.
    core: &'static Core,
    /// There while the core has workers.
    running: Option<(Place, JoinHandle<()>)>,
    process: Process,
}

/// The processor, and the network namespace: sockets that a worker opens later are in its thread's.
#[derive(Clone, Copy, PartialEq)]
struct Place(usize, Option<u64>);

static THREADS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Core {
    /// Stops the thread between two rounds.
    fn pause(&self) -> MutexGuard<'_, Workers> {
        self.wanted.store(true, Relaxed);
        let workers = lock(&self.workers);
        self.wanted.store(false, Relaxed);
        workers
    }

    fn run(&self) {
        let (mut timer, oversubscribed) = (YieldTimer::default(), AtomicU32::new(0));
        loop {
            while self.wanted.load(Relaxed) {
                wait::yield_now();
            }
            let Some(idle) = lock(&self.workers).iter_mut().map(|worker| worker.round()).min() else { return };
            if idle.is_some_and(|idle| should_yield(&mut timer, Wait::Auto, &oversubscribed, idle)) {
                drop(Yield(Some(&oversubscribed)));
            }
        }
    }

    /// Takes a worker away from the thread, which ends with its last.
    pub fn recall(&'static self, status: &Arc<Status>) -> Option<Box<Worker>> {
        let mut threads = lock(&THREADS);
        let mut workers = self.pause();
        let worker = workers.iter().position(|worker| worker.has(status)).map(|at| workers.swap_remove(at));
        let last = workers.is_empty();
        drop(workers);
        let ours = threads.iter_mut().find(|thread| std::ptr::eq(thread.core, self) && thread.process.is_current());
        if let Some((_, handle)) = ours.filter(|_| last).and_then(|thread| thread.running.take()) {
            _ = handle.join();
        }
        worker
    }
}

/// Hands a worker to the thread on `processor`, which it starts if there is none.
pub(super) fn assign(processor: usize, worker: Box<Worker>) -> io::Result<&'static Core> {
    pause_for_forks()?;
    let namespace = std::fs::metadata("/proc/thread-self/ns/net").ok().map(|namespace| namespace.ino());
    let (place, process) = (Place(processor, namespace), Process::current()?);
    let mut threads = lock(&THREADS);
    let find = |wanted: Option<Place>| {
        let place = |thread: &Thread| thread.running.as_ref().map(|(place, _)| *place);
        threads.iter().position(|thread| thread.process.is_current() && place(thread) == wanted)
    };
    let at = find(Some(place)).or_else(|| find(None)).unwrap_or_else(|| {
        threads.push(Thread { core: Box::leak(Box::default()), running: None, process });
        threads.len() - 1
    });
    let Thread { core, running, .. } = &mut threads[at];
    let mut workers = core.pause();
    if running.is_none() {
        *running = Some((place, start(core, processor)?));
    }
    workers.push(worker);
    Ok(core)
}

fn start(core: &'static Core, processor: usize) -> io::Result<JoinHandle<()>> {
    let (tell, pinned) = mpsc::channel();
    let handle = wait::spawn("emx-core", move || {
        let result = wait::pin(processor);
        let runs = result.is_ok();
        _ = tell.send(result);
        if runs {
            abort_on_panic("the packet core", || core.run());
        }
    })?;
    match pinned.recv().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())) {
        Ok(()) => Ok(handle),
        Err(error) => {
            _ = handle.join();
            Err(error)
        }
    }
}

type Paused = (Vec<MutexGuard<'static, Workers>>, MutexGuard<'static, Vec<Thread>>);

thread_local! {
    static PAUSED: RefCell<Option<Paused>> = const { RefCell::new(None) };
}

/// A child gets each worker as it is between two rounds, so that it can fail that worker's operations.
fn pause_for_forks() -> io::Result<()> {
    extern "C" fn before() {
        _ = PAUSED.try_with(|paused| {
            let threads = lock(&THREADS);
            paused.replace(Some((threads.iter().map(|thread| thread.core.pause()).collect(), threads)));
        });
    }
    extern "C" fn after() {
        _ = PAUSED.try_with(RefCell::take);
    }
    static STATUS: OnceLock<libc::c_int> = OnceLock::new();
    // SAFETY: in the child, the handler only lets go of locks that its own thread took, and frees their list.
    match *STATUS.get_or_init(|| unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) }) {
        0 => Ok(()),
        status => Err(io::Error::from_raw_os_error(status)),
    }
}
