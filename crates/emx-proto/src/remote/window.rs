//! The memory that an endpoint has opened to its peers.

use std::collections::hash_map::Entry;

use emx_wire::{Action, AtomicOp, Denial, Label, Request, Space};

use super::{Rights, atomic};
use crate::memory::{gather, scatter};
use crate::shared::Shared;
use crate::{Buffer, Context, Envelope, Error, Outcome, PeerId};

/// Notices are the only completions that no local call asked for, so they need a limit.
const COMPLETIONS_MAX: usize = 1 << 20;

pub(crate) struct Window<B> {
    memory: B,
    rights: Rights,
    context: Context,
    /// The long puts and gets that are using the memory.
    pub users: usize,
    closing: bool,
}

impl<B: Buffer> Shared<B> {
    pub fn open_window(&mut self, key: u64, memory: B, rights: Rights, context: Context) -> Result<(), Error> {
        match self.remote.windows.entry(key) {
            _ if self.closing => Err(Error::Closed),
            Entry::Occupied(_) => Err(Error::Invalid("another window has this key")),
            Entry::Vacant(entry) => {
                entry.insert(Window { memory, rights, context, users: 0, closing: false });
                Ok(())
            }
        }
    }

    pub fn close_window(&mut self, key: u64) -> bool {
        let Entry::Occupied(mut entry) = self.remote.windows.entry(key) else { return true };
        entry.get_mut().closing = true;
        let idle = entry.get().users == 0;
        if idle {
            entry.remove();
        }
        idle
    }

    /// The range that `request` names, if it may have it.
    pub fn grant(&mut self, request: &Request) -> Result<B, Denial> {
        let granted = self.find_range(request);
        *if granted.is_ok() { &mut self.counters.accesses_served } else { &mut self.counters.accesses_denied } += 1;
        granted
    }

    fn find_range(&self, request: &Request) -> Result<B, Denial> {
        let window = self.remote.windows.get(&request.key).filter(|window| !window.closing).ok_or(Denial::Key)?;
        let (reads, writes) = match request.action {
            Action::Put(_) => (false, true),
            Action::Get => (true, false),
            Action::Atomic { op, fetches, .. } => (fetches, op != AtomicOp::Read),
        };
        match request.offset.checked_add(request.len).filter(|&end| end <= window.memory.size() as u64) {
            _ if (reads && !window.rights.read) || (writes && !window.rights.write) => Err(Denial::Rights),
            _ if matches!(request.action, Action::Put(Some(_))) && self.completions.len() >= COMPLETIONS_MAX => {
                Err(Denial::Overrun)
            }
            Some(end) => Ok(window.memory.part(request.offset as usize..end as usize)),
            None => Err(Denial::Range),
        }
    }

    /// Carries out a request that is not long on its `range`, and fills the reply's payload.
    pub fn carry_out(&mut self, peer: PeerId, request: &Request, mut range: B, payload: &[u8], reply: &mut [u8]) {
        match request.action {
            Action::Put(_) => {
                scatter(&mut range, 0, payload);
                self.notify(peer, request, range);
            }
            Action::Get => gather(&range, 0, reply),
            Action::Atomic { op, datatype, .. } => atomic::apply(op, datatype, &mut range, payload, reply),
        }
    }

    /// Lets go of the `range` that a request has used, and tells the window's owner of a put that asks for it.
    pub fn notify(&mut self, source: PeerId, request: &Request, range: B) {
        drop(range);
        if let Action::Put(data @ Some(_)) = request.action
            && let Some(window) = self.remote.windows.get(&request.key)
        {
            let range = window.memory.part(request.offset as usize..(request.offset + request.len) as usize);
            let label = Label { space: Space::Remote, tag: request.offset, data };
            self.complete(
                window.context,
                range,
                Outcome::Notice(Envelope { source, label, len: request.len, order: Default::default() }),
            );
        }
    }
}
