//! Answers `emx stat`, from one thread for the whole process, which sleeps until it is asked.
//!
//! The mailbox always lists the endpoints' ids, so that a stopped process can be told by them.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;

use emx_link::mailbox::Mailbox;
use emx_link::wait;
use emx_proto::{Report, record};
use emx_wire::EndpointId;

use crate::Guard;
use crate::endpoint::Hub;

/// The name of the thread, by which `emx stat` knows a process that it may not look into.
pub const THREAD: &str = "emx-stat";

trait Inspect: Send + Sync {
    fn inspect(&self) -> Report;
}

impl<S: Send> Inspect for Hub<S> {
    fn inspect(&self) -> Report {
        let mut guard = Guard::new(self);
        let sleepers = &guard.locked().sleepers;
        let asleep = sleepers.leader.is_some() || sleepers.armed || !sleepers.tasks.is_empty();
        let waiting = record! { rounds: self.beat.load(Relaxed), asleep: asleep };
        waiting.and(guard.with_driver(|driver| {
            let links = driver.output.topology.links.names().map(Report::from).collect::<Vec<_>>();
            let port = Some(usize::from(driver.address.port())).filter(|&port| port != 0);
            let listener = driver.engine.card().map(|card| usize::from(card.number));
            record! { port: port, listener: listener, links: links }.and(driver.engine.inspect())
        }))
    }
}

struct Member {
    id: EndpointId,
    /// Locked while it is inspected, so that the thread never comes to be a hub's last owner.
    hub: Mutex<Option<Arc<dyn Inspect>>>,
}

struct Desk {
    mailbox: Mailbox,
    members: Mutex<Vec<Arc<Member>>>,
    stopping: AtomicBool,
}

/// The thread, which ends with the last endpoint, so that the library can be unloaded.
struct Service {
    desk: Arc<Desk>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

static SERVICE: Mutex<Weak<Service>> = Mutex::new(Weak::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Service {
    fn shared() -> io::Result<Arc<Self>> {
        // After a fork the lock may never come free. A second service does no harm.
        let Ok(mut known) = SERVICE.try_lock() else { return Self::start() };
        let service = known.upgrade().filter(|known| known.process == std::process::id());
        service.map_or_else(Self::start, Ok).inspect(|service| *known = Arc::downgrade(service))
    }

    fn start() -> io::Result<Arc<Self>> {
        let desk = Arc::new(Desk { mailbox: Mailbox::open()?, members: Mutex::default(), stopping: false.into() });
        let shared = desk.clone();
        let thread = Some(wait::spawn(THREAD, move || shared.serve())?);
        Ok(Arc::new(Self { desk, thread, process: std::process::id() }))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.process != std::process::id() {
            return std::mem::forget(thread);
        }
        self.desk.stopping.store(true, Relaxed);
        self.desk.mailbox.nudge();
        let _ = thread.join();
    }
}

impl Desk {
    fn serve(&self) {
        for serial in 1.. {
            let Ok(asked) = self.mailbox.wait() else { return };
            if self.stopping.load(Relaxed) {
                return;
            }
            let members = lock(&self.members).clone();
            let describe = |member: &Arc<Member>| {
                let id = record! { id: member.id.to_string() };
                if asked { lock(&member.hub).as_ref().map(|hub| id.and(hub.inspect())) } else { Some(id) }
            };
            let text = record! { answer: asked, endpoints: members.iter().filter_map(describe).collect::<Vec<_>>() };
            // The caller finds that no answer comes.
            let _ = self.mailbox.post(serial, &text.to_string());
        }
    }
}

/// Keeps an endpoint in view of `emx stat`.
pub(crate) struct Listing {
    service: Arc<Service>,
    member: Arc<Member>,
}

impl Listing {
    pub fn new<S: Send + 'static>(id: EndpointId, hub: &Arc<Hub<S>>) -> io::Result<Self> {
        let (service, member) = (Service::shared()?, Arc::new(Member { id, hub: Mutex::new(Some(hub.clone())) }));
        lock(&service.desk.members).push(member.clone());
        service.desk.mailbox.nudge();
        Ok(Self { service, member })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if self.service.process == std::process::id() {
            lock(&self.member.hub).take();
            lock(&self.service.desk.members).retain(|other| !Arc::ptr_eq(other, &self.member));
            self.service.desk.mailbox.nudge();
        }
    }
}
