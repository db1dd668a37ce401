//! Names for receives that the engine has not yet seen.

use emx_proto::ReceiveId;

/// A shorter list is not worth sweeping.
const SWEEP_MIN: usize = 64;

/// Counts up with each receive that the application queues.
pub(crate) type Ticket = u64;

/// The engine's ids by ticket, in order. Those of receives that have matched are swept out in bulk.
#[derive(Default)]
pub(super) struct Tickets {
    ids: Vec<(Ticket, ReceiveId)>,
    sweep_at: usize,
}

impl Tickets {
    #[inline]
    pub fn insert(&mut self, ticket: Ticket, id: ReceiveId, is_posted: impl Fn(ReceiveId) -> bool) {
        if self.ids.len() >= self.sweep_at {
            self.ids.retain(|&(_, id)| is_posted(id));
            self.sweep_at = SWEEP_MIN.max(2 * self.ids.len());
            self.ids.shrink_to(2 * self.sweep_at);
        }
        self.ids.push((ticket, id));
    }

    pub fn get(&self, ticket: Ticket) -> Option<ReceiveId> {
        self.ids.binary_search_by_key(&ticket, |&(ticket, _)| ticket).ok().map(|at| self.ids[at].1)
    }
}
