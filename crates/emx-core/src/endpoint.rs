//! An endpoint's life: opening, closing, and the process's exit.

use std::io;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emx_proto::tuning::tuning;
use emx_proto::{Error, PATIENT_TIMEOUT, PeerId};
use emx_wire::Address;

use crate::backend::Backend;
use crate::driver::Driver;
use crate::exit::ExitList;
use crate::forks::Process;
use crate::key_file::{self, KeyFileError};
use crate::output::say;
use crate::settings::Settings;
use crate::stat::Listing;
use crate::tally::{self, Tally};
use crate::wait::{self, Guard, Shared, standby};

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

/// An open endpoint, which dropping closes. `S` is the state of the layer above, kept under the
/// endpoint's one lock.
pub struct Endpoint<S: Send + 'static> {
    shared: Arc<Shared<S>>,
    address: Address,
    standby: Mutex<Option<JoinHandle<()>>>,
    listing: Mutex<Option<Listing>>,
    process: Process,
    stats: bool,
    /// How long an exit may wait for peers.
    linger: Duration,
    /// Keeps its entry in [`DELIVER_AT_EXIT`] alive.
    at_exit: Arc<Deliver>,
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

    fn start(settings: &Settings, backend: Backend, address: Address, state: S) -> io::Result<Self> {
        let (process, shared) = (Process::current()?, Arc::new(Shared::new(backend, settings.wait, state)?));
        shared.lock().locked().tally = Tally::new(settings);
        let standby = Mutex::new(Some(standby::start(shared.clone())?));
        let timeout = if settings.patient { Some(PATIENT_TIMEOUT) } else { settings.peer_timeout };
        let linger = timeout.unwrap_or(tuning().close_timeout);
        // An endpoint works without it, as where a sandbox forbids files in memory.
        let listing = Listing::new(address.id(), &shared).inspect_err(|why| {
            shared.lock().with_engine(|engine, _| engine.journal().info(format_args!("hidden from `emx stat`: {why}")));
        });
        let (listing, open) = (Mutex::new(listing.ok()), shared.clone());
        let at_exit = Arc::new(move |began| deliver(&open, began, linger));
        Ok(Self { shared, address, standby, listing, process, stats: settings.stats, linger, at_exit })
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
        !self.process.is_this_process()
    }

    /// Takes the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_, S> {
        self.shared.lock()
    }

    /// Makes progress until `ready` gives a value or the deadline passes, spinning and then
    /// sleeping as `EMX_WAIT` says. `ready` runs under the lock, first before any progress. Any
    /// number of threads may wait.
    #[inline]
    pub fn wait<T>(&self, deadline: Option<Instant>, ready: impl FnMut(&mut Guard<'_, S>) -> Option<T>) -> Option<T> {
        self.shared.wait(deadline, ready)
    }

    /// As [`Endpoint::wait`], for one endpoint or more. `ready` is given each in turn, with its index.
    pub fn wait_any<'a, T>(
        endpoints: impl Iterator<Item = &'a Self> + Clone,
        deadline: Option<Instant>,
        ready: impl FnMut(usize, &mut Guard<'_, S>) -> Option<T>,
    ) -> Option<T> {
        wait::wait_any(endpoints.map(|endpoint| &*endpoint.shared), deadline, ready)
    }

    /// Makes the standby thread call `hook` when it takes over, when its work has changed
    /// [`Guard::events`], and at a [reminder](Guard::remind). Only the first call counts.
    pub fn set_standby_hook(&self, hook: fn(&mut Guard<'_, S>)) {
        self.shared.set_standby_hook(hook);
    }

    /// Makes the standby thread take over now, not once it has noticed that the application is away.
    pub fn hand_over(&self) {
        self.shared.hand_over();
    }

    /// Closes towards one peer alone: cancels what is pending, waits for a bounded time until what was reported sent
    /// is delivered, drops the peer's unreceived messages, and forgets it. An error says why some was not delivered.
    pub fn remove_peer(&self, peer: PeerId) -> Result<(), Error> {
        self.lock().with_engine(|engine, output| engine.remove_peer(output, peer))?;
        let removed = |guard: &mut Guard<'_, S>| guard.with_engine(|engine, output| engine.removed(output, peer));
        self.wait(None, removed).unwrap_or(Ok(()))
    }

    /// Makes the process's exit wait, as long as a close might, for what was reported sent. The endpoint is not closed
    /// then: other threads and later exit handlers may still be using it.
    pub fn deliver_at_exit(&self) {
        extern "C" fn deliver_all() {
            let began = Instant::now();
            DELIVER_AT_EXIT.own().iter().for_each(|deliver| deliver(began));
        }
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| emx_link::wait::at_exit(deliver_all));
        DELIVER_AT_EXIT.add(self.process, Arc::downgrade(&self.at_exit));
    }

    /// Puts its owner on a list, for a layer that has an exit handler of its own.
    pub fn list_for_exit<T>(&self, list: &ExitList<T>, owner: &Arc<T>) {
        list.add(self.process, Arc::downgrade(owner));
    }

    /// Whether an exit handler can get the lock, which it waits for a bounded time.
    pub fn is_usable_at_exit(&self) -> bool {
        self.shared.lock_at_exit().is_some()
    }

    /// Fails pending operations with [`Error::Closed`], whose completions can still be read, and
    /// lingers for a bounded time. No [`crate::Memory`] is touched after it. An error means that
    /// something reported sent was not delivered. It may be repeated, and in a forked child it
    /// does nothing: the endpoint is the parent's.
    pub fn close(&self) -> Result<(), Error> {
        if self.is_forked() {
            return Ok(());
        }
        let tally = self.lock().locked().tally.take();
        let record = tally.map(|tally| self.lock().with_driver(|driver| tally.record(driver)));
        self.lock().with_driver(|driver| driver.names.close(&mut driver.engine));
        self.lock().locked().backend.close(self.linger);
        let result = self.wait(None, |guard| guard.locked().backend.closed()).unwrap_or(Ok(()));
        self.listing.lock().unwrap_or_else(PoisonError::into_inner).take();
        let standby = self.standby.lock().unwrap_or_else(PoisonError::into_inner).take();
        if standby.map(|thread| self.shared.stop_standby(thread)).is_some() && self.stats {
            let counters = self.lock().counters();
            tally::print_counters(&counters);
        }
        record.iter().for_each(tally::print_record);
        result
    }
}

impl<S: Send + 'static> Drop for Endpoint<S> {
    fn drop(&mut self) {
        if !self.is_forked() {
            // A peer that was lost has been named on stderr already.
            let _ = self.close();
        } else {
            // The thread does not exist here, and the reference that it held keeps the links from being dropped.
            std::mem::forget(self.standby.get_mut().unwrap_or_else(PoisonError::into_inner).take());
        }
    }
}

/// Is given the time at which the exit began.
type Deliver = dyn Fn(Instant) + Send + Sync + RefUnwindSafe;

static DELIVER_AT_EXIT: ExitList<Deliver> = ExitList::new();

fn deliver<S>(shared: &Shared<S>, began: Instant, linger: Duration) {
    // Between these calls, the standby thread or the packet core does the work.
    while shared.lock_at_exit().is_some_and(|mut guard| !guard.locked().backend.deliver()) {
        if began.elapsed() > linger {
            return say("exiting before all that was reported sent has been delivered (EMX_PEER_TIMEOUT)");
        }
        std::thread::sleep(tuning().exit_poll);
    }
}
