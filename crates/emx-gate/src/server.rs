//! The service: it answers requests for cells, and keeps the kernel's tables true.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem, ptr};

use emx_link::interfaces::{Interface, Watch};
use emx_link::raw::gate::OUTER_PREFIX;
use emx_link::raw::{EVERYONE, HEADER, MAX_PACKET, PORTS, Traffic};
use emx_link::sys::{check, context};
use emx_link::wait;

use crate::cell;
use crate::programs::{self, Outlet, Tables};
use crate::requests::{Request, RequestSocket};
use crate::setup::{Hook, Setup};

/// The most sockets that the gate has out at once. Each costs a namespace and an interface.
pub const MAX_SOCKETS: usize = 128;
/// The most that one user has.
pub const MAX_SOCKETS_EACH: usize = 32;
/// How soon an interface that could not be served is tried again.
const RETRY: Duration = Duration::from_secs(1);

struct Cell {
    port: u32,
    user: libc::uid_t,
    outer: u32,
}

/// The gate of the network namespace that it was opened in. Dropping it takes back all that it gave.
pub struct Gate {
    setup: Setup,
    watch: Watch,
    tables: Tables,
    steering: OwnedFd,
    egress: OwnedFd,
    /// The names of the interfaces to serve, or none for all.
    only: Vec<String>,
    /// `None` for one that may have only some of its filters.
    served: BTreeMap<u32, Option<Outlet>>,
    /// A cell's place here is its key among the listeners.
    cells: [Option<Cell>; MAX_SOCKETS],
    requests: RequestSocket,
}

impl Gate {
    /// Starts to serve root and the members of `group`, on the interfaces named, or with none, on all Ethernet
    /// interfaces and loopback.
    pub fn open(group: u32, only: Vec<String>) -> io::Result<Self> {
        // SAFETY: the call takes nothing and cannot fail.
        if unsafe { libc::getuid() } != 0 {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the gate must be run by root"));
        }
        let requests = RequestSocket::open(group)?;
        let no_bpf = context("cannot load an eBPF program, which needs Linux 5.10 and CAP_SYS_ADMIN");
        let tables = Tables::new().map_err(&no_bpf)?;
        let (steering, egress) = (tables.steering().map_err(&no_bpf)?, programs::egress_filter().map_err(&no_bpf)?);
        let (setup, watch, cells) = (Setup::open()?, Watch::open()?, [const { None }; MAX_SOCKETS]);
        let mut gate = Self { requests, setup, watch, tables, steering, egress, only, served: BTreeMap::new(), cells };
        gate.sweep()?;
        // What this kernel lacks should show now, and not in somebody's job.
        let guard = gate.tables.guard(Traffic::Link, EVERYONE).map_err(no_bpf)?;
        let (_socket, outer) = cell::build(&mut gate.setup, EVERYONE, guard.as_fd(), gate.egress.as_fd())?;
        gate.setup.remove(outer);
        gate.follow_interfaces()?;
        Ok(gate)
    }

    /// Serves until `stop` is readable. `tell` hears of each refusal and each passing failure.
    pub fn serve(&mut self, stop: BorrowedFd<'_>, mut tell: impl FnMut(&str)) {
        let mut failure: Option<String> = None;
        while !wait::sleep(&[stop, self.requests.as_fd(), self.watch.as_fd()], failure.as_ref().map(|_| RETRY)).has(0) {
            let mut retry = failure.is_some();
            // Listing may itself take notices, so that no descriptor shows them.
            while self.watch.changed() | mem::take(&mut retry) {
                self.forget_closed();
                let before = mem::replace(&mut failure, self.follow_interfaces().err().map(|error| error.to_string()));
                if let Some(new) = failure.as_ref().filter(|_| failure != before) {
                    tell(new);
                }
            }
            let Some(request @ Request { traffic, port, sender, .. }) = &self.requests.take() else { continue };
            match self.grant(*traffic, *port, sender.uid) {
                // An answer that cannot be sent closes its cell.
                Ok(socket) => request.answer(&[], Some(socket.as_fd())),
                Err(why) => {
                    tell(&format!("refused process {} of user {}: {why}", sender.pid, sender.uid));
                    request.answer(why.to_string().as_bytes(), None);
                }
            }
        }
    }

    fn grant(&mut self, traffic: Traffic, port: u32, user: libc::uid_t) -> io::Result<OwnedFd> {
        if self.cells.iter().flatten().filter(|cell| cell.user == user).count() >= MAX_SOCKETS_EACH {
            return Err(io::Error::other(format!("one user may have {MAX_SOCKETS_EACH} sockets at once")));
        }
        let place = self.cells.iter().position(Option::is_none);
        let place = place.ok_or_else(|| io::Error::other(format!("all {MAX_SOCKETS} sockets are in use")))?;
        if self.cells.iter().flatten().any(|cell| cell.port == port) {
            return Err(io::Error::other("the port has a socket already"));
        }
        let guard = self.tables.guard(traffic, port).map_err(context("cannot load an eBPF program"))?;
        let (socket, outer) = cell::build(&mut self.setup, port, guard.as_fd(), self.egress.as_fd())?;
        self.cells[place] = Some(Cell { port, user, outer });
        self.tables.cells.insert(port.to_be_bytes(), &outer)?;
        if traffic == Traffic::Lookups {
            self.tables.listeners.insert((place as u32).to_ne_bytes(), &outer)?;
        }
        Ok(socket)
    }

    /// A cell counts against its user until the kernel has removed it.
    fn forget_closed(&mut self) {
        for (place, slot) in self.cells.iter_mut().enumerate() {
            if let Some(cell) = slot.take_if(|cell| cell::outer_end(cell.port) != Some(cell.outer)) {
                self.tables.cells.remove(cell.port.to_be_bytes());
                self.tables.listeners.remove((place as u32).to_ne_bytes());
                // It is still there if it was only renamed.
                self.setup.remove(cell.outer);
            }
        }
    }

    fn follow_interfaces(&mut self) -> io::Result<()> {
        let allowed = |each: &Interface| !each.enslaved && (self.only.is_empty() || self.only.contains(&each.name));
        let wanted: Vec<_> = self.watch.list()?.into_iter().filter(allowed).collect();
        let gone = |index: &u32| !wanted.iter().any(|interface| interface.index == *index);
        for index in self.served.keys().copied().filter(gone).collect::<Vec<_>>() {
            self.leave(index);
        }
        // One that fails must not keep the others from being served.
        let results: Vec<_> = wanted.iter().map(|interface| self.enter(interface)).collect();
        results.into_iter().collect()
    }

    fn enter(&mut self, interface: &Interface) -> io::Result<()> {
        let (index, Some(mac)) = (interface.index, interface.mac) else { return Ok(()) };
        let outlet = Outlet { mac, longest: (HEADER + (interface.mtu as usize).min(PORTS + MAX_PACKET)) as u16 };
        if self.served.get(&index) == Some(&Some(outlet)) {
            return Ok(());
        }
        self.served.insert(index, None);
        let attach = |traffic| self.setup.attach(index, Hook::Arriving(traffic), self.steering.as_fd());
        (Traffic::ALL.into_iter().try_for_each(attach))
            .and_then(|()| self.tables.outlets.insert(index.to_ne_bytes(), &outlet))
            .map_err(|error| io::Error::new(error.kind(), format!("cannot serve {}: {error}", interface.name)))?;
        self.served.insert(index, Some(outlet));
        Ok(())
    }

    fn leave(&mut self, index: u32) {
        self.served.remove(&index);
        self.tables.outlets.remove(index.to_ne_bytes());
        for traffic in Traffic::ALL {
            self.setup.detach(index, Hook::Arriving(traffic));
        }
    }

    /// Removes all cells and filters, also those of a gate that was killed.
    fn sweep(&mut self) -> io::Result<()> {
        for interface in self.watch.list_with_cells()? {
            if interface.name.starts_with(OUTER_PREFIX) {
                self.setup.remove(interface.index);
            } else {
                self.leave(interface.index);
            }
        }
        Ok(())
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = self.sweep();
    }
}

/// A descriptor that is readable once the process has been asked to end. Call it before any thread
/// is started.
pub fn stop_signals() -> io::Result<OwnedFd> {
    // SAFETY: a signal set is plain bits that outlive the calls, and the descriptor is new.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigemptyset(&mut signals);
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            libc::sigaddset(&mut signals, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
        check(libc::signalfd(-1, &signals, libc::SFD_CLOEXEC)).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}
