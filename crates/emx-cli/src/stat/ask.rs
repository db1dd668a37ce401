//! Asks processes about their endpoints, many at once, and gives up on those that cannot answer.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use emx_core::report::{Post, Posted};
use emx_link::mailbox::Caller;

use super::model::{Endpoint, Inside, Process, State};
use super::procfs::{self, Found};

/// A process answers within a millisecond, unless its host is overloaded or an endpoint's lock is stuck.
pub const TIMEOUT: Duration = Duration::from_secs(4);
/// A debugger stops a thread for good, and `strace` only for moments.
const TRACED_TIMEOUT: Duration = Duration::from_millis(300);
/// Each takes two descriptors, of a usual limit of 1,024.
const AT_ONCE: usize = 200;

struct MailboxQuery {
    caller: Caller,
    seen: u64,
    post: Post,
}

impl MailboxQuery {
    fn ask(caller: Caller) -> Self {
        let seen = caller.serial();
        caller.ask();
        Self { caller, seen, post: Post::default() }
    }

    fn read(&self) -> Option<(u64, Post)> {
        let (serial, text) = self.caller.read()?;
        Some((serial, serde_json::from_slice(&text).ok()?))
    }

    fn is_answered(&mut self) -> bool {
        if !self.post.answer
            && self.caller.serial() != self.seen
            && let Some(latest) = self.read()
        {
            (self.seen, self.post) = latest;
            // An endpoint has come or gone, and the new list may have replaced the answer.
            if !self.post.answer {
                self.caller.ask();
            }
        }
        self.post.answer
    }

    fn endpoints(self, found: &Found) -> impl Iterator<Item = Endpoint> {
        let is_fresh = self.post.answer;
        let post = if is_fresh { self.post } else { self.read().map_or(self.post, |(_, post)| post) };
        post.endpoints.into_iter().map(move |Posted { id, rounds, asleep, endpoint: told }| {
            let dropped_by_kernel = told.port.and_then(|port| found.udp_drops(port));
            let inside = Inside { id: id.clone(), rounds, asleep, dropped_by_kernel, told, ..Inside::default() };
            Endpoint { id, inside: is_fresh.then_some(inside) }
        })
    }
}

struct ProcessQuery<'a> {
    found: &'a Found,
    mailboxes: Vec<MailboxQuery>,
    /// `Silent` until more is known, and `None` once the process has no endpoints.
    state: Option<State>,
}

impl<'a> ProcessQuery<'a> {
    fn begin(found: &'a Found) -> Result<Self> {
        let (callers, state) = match Caller::all_of(found.pid, found.own_pid) {
            Ok(callers) => (callers, Some(State::Silent)),
            Err(_) if found.state().is_none() => (Vec::new(), None),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => (Vec::new(), Some(State::Hidden)),
            Err(error) => return Err(error).with_context(|| format!("cannot ask process {}", found.pid)),
        };
        Ok(Self { found, mailboxes: callers.into_iter().map(MailboxQuery::ask).collect(), state })
    }

    /// Returns whether it is still open.
    fn poll(&mut self, waited: Duration) -> bool {
        if self.state == Some(State::Silent) {
            let open = self.mailboxes.iter_mut().map(MailboxQuery::is_answered).filter(|answered| !answered).count();
            self.state = match self.found.state() {
                _ if open == 0 => Some(State::Running),
                None => None,
                Some('T') => Some(State::Stopped),
                Some('t') if waited > TRACED_TIMEOUT => Some(State::Stopped),
                Some(_) => self.state,
            };
        }
        self.state == Some(State::Silent)
    }

    fn end(self) -> Option<Process> {
        let (found, state) = (self.found, self.state?);
        let endpoints: Vec<_> = self.mailboxes.into_iter().flat_map(|mailbox| mailbox.endpoints(found)).collect();
        let (command, rank, network_namespace) = (found.command(), found.rank(), found.network_namespace());
        (state != State::Running || !endpoints.is_empty()).then_some(Process {
            pid: found.pid,
            command,
            rank,
            network_namespace,
            state,
            endpoints,
        })
    }
}

/// The processes among `pids`, or else this user's, that have endpoints.
pub fn all(pids: &[u32], timeout: Duration) -> Result<Vec<Process>> {
    let mut processes = Vec::new();
    for some in procfs::find(pids)?.chunks(AT_ONCE) {
        let mut queries = some.iter().map(ProcessQuery::begin).collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        loop {
            let waited = start.elapsed();
            if queries.iter_mut().map(|each| each.poll(waited)).filter(|&open| open).count() == 0 || waited > timeout {
                break;
            }
            std::thread::sleep(Duration::from_millis(1) + waited / 16);
        }
        processes.extend(queries.into_iter().filter_map(ProcessQuery::end));
    }
    processes.sort_by_key(|process| (process.rank, process.pid));
    Ok(processes)
}
