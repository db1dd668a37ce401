//! Answers `emx stat`, from one thread for the whole process, which sleeps until it is asked.
//!
//! The mailbox always lists the endpoints' ids, so that a stopped process can be told by them.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;

use emx_link::mailbox::Mailbox;
use emx_link::wait;
use emx_proto::report::{Endpoint, Post, Posted};
use emx_wire::EndpointId;

use crate::forks::Process;
use crate::wait::Shared;

/// The name of the thread, by which `emx stat` knows a process that it may not look into.
pub const THREAD: &str = "emx-stat";

trait Inspect: Send + Sync {
    fn inspect(&self) -> Posted;
}

impl<S: Send> Inspect for Shared<S> {
    fn inspect(&self) -> Posted {
        let mut guard = self.lock();
        let asleep = guard.has_sleeper();
        let endpoint = guard.with_driver(|driver| {
            let links = driver.output.topology.links.names().map(String::from).collect();
            Endpoint { links, ..driver.engine.inspect() }
        });
        Posted { id: String::new(), rounds: self.rounds(), asleep, endpoint }
    }
}

struct Member {
    id: EndpointId,
    /// Locked while it is inspected, so that the thread never comes to be an endpoint's last owner.
    endpoint: Mutex<Option<Arc<dyn Inspect>>>,
}

struct Registry {
    mailbox: Mailbox,
    members: Mutex<Vec<Arc<Member>>>,
    stopping: AtomicBool,
}

/// The thread, which ends with the last endpoint, so that the library can be unloaded.
struct Service {
    registry: Arc<Registry>,
    thread: Option<JoinHandle<()>>,
    process: Process,
}

static SERVICE: Mutex<Weak<Service>> = Mutex::new(Weak::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Service {
    fn shared() -> io::Result<Arc<Self>> {
        // After a fork the lock may never come free. A second service does no harm.
        let Ok(mut known) = SERVICE.try_lock() else { return Self::start() };
        let service = known.upgrade().filter(|known| known.process.is_this_process());
        service.map_or_else(Self::start, Ok).inspect(|service| *known = Arc::downgrade(service))
    }

    fn start() -> io::Result<Arc<Self>> {
        let registry =
            Arc::new(Registry { mailbox: Mailbox::open()?, members: Mutex::default(), stopping: false.into() });
        let (process, shared) = (Process::current()?, registry.clone());
        let thread = Some(wait::spawn(THREAD, move || shared.serve())?);
        Ok(Arc::new(Self { registry, thread, process }))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if !self.process.is_this_process() {
            return std::mem::forget(thread);
        }
        self.registry.stopping.store(true, Relaxed);
        self.registry.mailbox.nudge();
        let _ = thread.join();
    }
}

impl Registry {
    fn serve(&self) {
        for serial in 1.. {
            let Ok(asked) = self.mailbox.wait() else { return };
            if self.stopping.load(Relaxed) {
                return;
            }
            let members = lock(&self.members).clone();
            let describe = |member: &Arc<Member>| {
                let posted = if asked { lock(&member.endpoint).as_ref()?.inspect() } else { Posted::default() };
                Some(Posted { id: member.id.to_string(), ..posted })
            };
            let post = Post { answer: asked, endpoints: members.iter().filter_map(describe).collect() };
            // After a failure, the caller finds that no answer comes.
            let _ = serde_json::to_string(&post).map(|text| self.mailbox.post(serial, &text));
        }
    }
}

/// Keeps an endpoint in view of `emx stat`.
pub(crate) struct Listing {
    service: Arc<Service>,
    member: Arc<Member>,
}

impl Listing {
    pub fn new<S: Send + 'static>(id: EndpointId, endpoint: &Arc<Shared<S>>) -> io::Result<Self> {
        let (service, member) =
            (Service::shared()?, Arc::new(Member { id, endpoint: Mutex::new(Some(endpoint.clone())) }));
        lock(&service.registry.members).push(member.clone());
        service.registry.mailbox.nudge();
        Ok(Self { service, member })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if self.service.process.is_this_process() {
            lock(&self.member.endpoint).take();
            lock(&self.service.registry.members).retain(|other| !Arc::ptr_eq(other, &self.member));
            self.service.registry.mailbox.nudge();
        }
    }
}
