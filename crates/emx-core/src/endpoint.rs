//! An endpoint's life: opening, its lock, and closing.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emx_link::wait::{self, Waker};
use emx_proto::PATIENT_TIMEOUT;

use crate::backend::Backend;
use crate::driver::Driver;
use crate::hold::HoldTimer;
use crate::key_file::{self, KeyFileError};
use crate::output::say;
use crate::settings::Wait;
use crate::sleep::{Followers, Sleepers};
use crate::stat::Listing;
use crate::tasks::Attendant;
use crate::{Address, Error, Guard, Settings, exit, standby};

/// Far longer than any call holds the lock behind a packet core, unless it is preempted.
const LOCK_SPIN: Duration = Duration::from_micros(20);

/// Why an endpoint could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The system refused something.
    #[error("cannot {what}: {cause}")]
    System {
        /// What was being done.
        what: String,
        /// The refusal.
        cause: io::Error,
    },
    /// A setting does not suit this host.
    #[error(transparent)]
    Setting(#[from] crate::SettingError),
    /// The key file is of no use.
    #[error(transparent)]
    Key(#[from] KeyFileError),
    /// The packet core could not be started on the core that was named.
    #[error("EMX_PROGRESS is of no use: {0}")]
    Core(io::Error),
}

/// What is under the lock.
pub(crate) struct Locked<S> {
    pub driver: Backend,
    pub sleepers: Sleepers,
    pub state: S,
}

/// What the application's threads and the standby thread share.
pub(crate) struct Hub<S> {
    pub locked: Mutex<Locked<S>>,
    pub policy: Wait,
    /// Whether a packet core has the driver.
    pub dedicated: bool,
    /// Counts the application's rounds of progress.
    pub beat: AtomicU64,
    /// How many threads are waiting for the lock, so that one that spins can let them in.
    pub queue: AtomicU32,
    /// Above zero while another thread has lately been seen to want this core.
    pub crowded: AtomicU32,
    /// These wake the waiter that sleeps on the links, the other waiters, and the standby thread.
    pub leader: Waker,
    pub followers: Followers,
    pub standby: Waker,
    pub hold: HoldTimer,
    pub attendant: Attendant<S>,
    /// Tells the standby thread to end.
    pub stopping: AtomicBool,
}

impl<S> Hub<S> {
    /// A panic under the lock comes from the layer above, and leaves the engine sound.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, Locked<S>>> {
        match self.locked.try_lock() {
            Ok(locked) => Some(locked),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Locked<S>> {
        self.try_lock().unwrap_or_else(|| self.queue_for_lock())
    }

    #[cold]
    fn queue_for_lock(&self) -> MutexGuard<'_, Locked<S>> {
        self.queue.fetch_add(1, Relaxed);
        let locked = self.briefly(|| self.try_lock());
        let locked = locked.unwrap_or_else(|| self.locked.lock().unwrap_or_else(PoisonError::into_inner));
        self.queue.fetch_sub(1, Relaxed);
        locked
    }

    /// For a thread that has just let go of the lock, and is about to take it again.
    #[inline]
    pub fn let_in(&self) {
        let all_in = || (self.queue.load(Relaxed) == 0).then_some(());
        if all_in().or_else(|| self.briefly(all_in)).is_none() {
            wait::yield_now();
        }
    }

    /// Behind a packet core, a holder of the lock does no packet work, and so is worth spinning for
    /// unless it needs this thread's core.
    #[cold]
    fn briefly<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        let start = (self.dedicated && self.crowded.load(Relaxed) == 0).then(Instant::now)?;
        loop {
            match attempt() {
                None if start.elapsed() < LOCK_SPIN => std::hint::spin_loop(),
                result => return result,
            }
        }
    }
}

/// An open endpoint, which dropping closes. `S` is the state of the layer above, kept under the
/// endpoint's one lock.
pub struct Endpoint<S: Send + 'static> {
    pub(crate) hub: Arc<Hub<S>>,
    address: Address,
    standby: Mutex<Option<JoinHandle<()>>>,
    listing: Mutex<Option<Listing>>,
    process: u32,
    stats: bool,
    /// How long an exit may wait for peers.
    pub(crate) linger: Duration,
}

impl<S: Send + 'static> Endpoint<S> {
    /// Opens the links and starts the threads. It sends nothing.
    pub fn open(settings: &Settings, state: S) -> Result<Self, OpenError> {
        settings.interfaces.check()?;
        let key = settings.key_file.as_deref().map(key_file::read).transpose()?;
        let refused = |cause| OpenError::System { what: "open an endpoint".into(), cause };
        let mut driver = Driver::open(settings, key).map_err(refused)?;
        driver.start_log(settings);
        let address = driver.address;
        let driver = Backend::new(driver, settings).map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidInput | io::ErrorKind::PermissionDenied => OpenError::Core(cause),
            _ => refused(cause),
        })?;
        Self::start(settings, driver, address, state).map_err(refused)
    }

    fn start(settings: &Settings, driver: Backend, address: Address, state: S) -> io::Result<Self> {
        let hub = Arc::new(Hub {
            locked: Mutex::new(Locked { driver, sleepers: Sleepers::default(), state }),
            policy: settings.wait,
            dedicated: settings.packet_core().is_some(),
            beat: AtomicU64::new(0),
            queue: AtomicU32::new(0),
            crowded: AtomicU32::new(0),
            leader: Waker::new()?,
            followers: Followers::default(),
            standby: Waker::new()?,
            hold: HoldTimer::new()?,
            attendant: Attendant::new(),
            stopping: AtomicBool::new(false),
        });
        let shared = hub.clone();
        let standby = Mutex::new(Some(wait::spawn("emx-standby", move || standby::run(&shared))?));
        let linger = if settings.patient { PATIENT_TIMEOUT } else { settings.peer_timeout.unwrap_or(exit::LINGER_MAX) };
        // An endpoint works without it, as where a sandbox forbids files in memory.
        let listing = Listing::new(address.id(), &hub).inspect_err(|why| {
            Guard::new(&hub)
                .with_engine(|engine, _| engine.journal().info(format_args!("hidden from `emx stat`: {why}")));
        });
        let listing = Mutex::new(listing.ok());
        Ok(Self { hub, address, standby, listing, linger, process: std::process::id(), stats: settings.stats })
    }

    /// What peers need to reach this endpoint.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// How long a close waits for a peer that answers and takes nothing.
    pub fn linger(&self) -> Duration {
        self.linger
    }

    /// Whether this process is a forked child of the one that opened the endpoint.
    pub fn is_forked(&self) -> bool {
        self.process != std::process::id()
    }

    /// Takes the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_, S> {
        Guard::new(&self.hub)
    }

    /// Fails pending operations with [`Error::Closed`], whose completions can still be read, and
    /// lingers for a bounded time. No [`crate::Memory`] is touched after it. An error means that
    /// something reported sent was not delivered. It may be repeated, and in a forked child it
    /// does nothing: the endpoint is the parent's.
    pub fn close(&self) -> Result<(), Error> {
        if self.is_forked() {
            return Ok(());
        }
        self.lock().with_driver(|driver| driver.names.close(&mut driver.engine));
        self.lock().locked().driver.close(self.linger);
        let result = self.wait(None, |guard| guard.locked().driver.closed()).unwrap_or(Ok(()));
        self.listing.lock().unwrap_or_else(PoisonError::into_inner).take();
        if self.stop_standby() && self.stats {
            let counters: Vec<String> =
                self.lock().counters().named().map(|(name, value)| format!("{name}={value}")).collect();
            say(&format!("stats {}", counters.join(" ")));
        }
        result
    }

    /// Returns whether the thread was still running.
    pub(crate) fn stop_standby(&self) -> bool {
        let Some(standby) = self.standby.lock().unwrap_or_else(PoisonError::into_inner).take() else { return false };
        self.hub.stopping.store(true, Relaxed);
        self.hub.standby.wake();
        let _ = standby.join();
        true
    }
}

impl<S: Send + 'static> Drop for Endpoint<S> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // A peer that was lost has been named on stderr already.
            let _ = self.close();
        } else {
            // The thread does not exist here, and its share of the hub keeps the links untouched.
            std::mem::forget(self.standby.get_mut().unwrap_or_else(PoisonError::into_inner).take());
        }
    }
}
