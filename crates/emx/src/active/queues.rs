//! The requests that wait for their handlers: a queue for each client, and the limits on what they hold.
//!
//! A request is claimed when it arrives, and gets a buffer when the limits allow. Clients have their
//! requests run in turn. This module only counts: [`super::inbox`] acts on them.

use std::collections::VecDeque;
use std::time::Instant;

use emx_core::{EAGER_MAX, Envelope, PeerId};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::Failure;
use super::flow::{MARKERS, STRIDE, weight};

/// The longest request that a server takes, unless it says otherwise.
const REQUEST_MAX: usize = 64 << 20;
/// Long requests hold at most so many times that limit, or that many shares if it is more.
const LONG_BUDGET: usize = 4;
/// What one client's long requests hold, unless it is a single one. It keeps a fast link busy while a handler runs.
const LONG_SHARE: usize = 16 << 20;
/// What short requests hold, apart from one for each client.
const SHORT_BUDGET: usize = 16 << 20;
/// A client's requests stop while its replies that have not left hold this much,
const REPLY_SHARE: usize = 8 << 20;
/// or while it has any such reply, and those of all clients hold this much,
const REPLY_BUDGET: usize = 64 << 20;
/// or while so many of its calls have been deferred and not answered.
const UNANSWERED_MAX: usize = 4096;
/// What keeping a reply costs, besides its bytes.
const REPLY_OVERHEAD: usize = 256;
/// A client's markers are received while its queue weighs no more than this.
const MARKER_WEIGHT: u32 = STRIDE * MARKERS / 2;
/// Twice what a client that heeds its markers can queue.
const WEIGHT_MAX: u32 = 4 * STRIDE * MARKERS;

/// `C` is the engine's claim.
pub enum Body<C> {
    Claimed(C),
    Arriving(Vec<u8>),
    Whole(Vec<u8>),
    /// It never got a buffer, or has been dropped, and only its answer is owed.
    Refused(Failure),
}

pub struct Request<C> {
    pub envelope: Envelope,
    pub body: Body<C>,
    /// Whether it keeps its place among its client's other requests.
    pub ordered: bool,
    /// For a call whose handler was missing when it came: when it stops waiting for one.
    pub refuse_at: Option<Instant>,
}

impl<C> Request<C> {
    /// 0 for a short request, and 1 for a long one.
    fn class(&self) -> usize {
        usize::from(self.envelope.len > EAGER_MAX as u64)
    }

    fn held(&self) -> usize {
        if let Body::Arriving(bytes) | Body::Whole(bytes) = &self.body { bytes.len() } else { 0 }
    }

    fn is_here(&self) -> bool {
        matches!(self.body, Body::Whole(_) | Body::Refused(_))
    }
}

/// It exists while the client has anything queued or owed. The queues hold keys of requests.
struct Client<C> {
    ordered: VecDeque<usize>,
    /// The unordered requests that can run.
    unordered: VecDeque<usize>,
    /// By class: the requests that have no buffer yet, and the bytes of those that have.
    unbuffered: [VecDeque<usize>; 2],
    held: [usize; 2],
    weight: u32,
    markers: Vec<C>,
    /// The cost of its replies that have not left.
    replies: usize,
    unanswered: usize,
    /// Whether it is in the lists of those names.
    has_turn: bool,
    starved: bool,
}

impl<C> Client<C> {
    fn new() -> Box<Self> {
        let (ordered, unordered, unbuffered, held, markers) = Default::default();
        let (weight, replies, unanswered, has_turn, starved) = Default::default();
        Box::new(Self { ordered, unordered, unbuffered, held, weight, markers, replies, unanswered, has_turn, starved })
    }

    fn is_backed_up(&self, all_replies: usize) -> bool {
        let share = if all_replies < REPLY_BUDGET { REPLY_SHARE } else { 1 };
        self.replies >= share || self.unanswered >= UNANSWERED_MAX
    }

    fn is_idle(&self) -> bool {
        self.weight == 0 && self.markers.is_empty() && self.replies == 0 && self.unanswered == 0
    }
}

pub struct Queues<C> {
    requests: Slab<Request<C>>,
    clients: FxHashMap<PeerId, Box<Client<C>>>,
    /// A record for the next client, so that a lone call allocates none.
    spare: Option<Box<Client<C>>>,
    /// The clients that may have a request to run.
    turns: VecDeque<PeerId>,
    /// The clients whose next long request waits for the others' to free the budget.
    starved: Vec<PeerId>,
    held: [usize; 2],
    replies: usize,
    pub request_max: usize,
}

impl<C> Default for Queues<C> {
    fn default() -> Self {
        let (requests, clients, spare, turns, starved, held, replies) = Default::default();
        Self { requests, clients, spare, turns, starved, held, replies, request_max: REQUEST_MAX }
    }
}

impl<C> Queues<C> {
    pub fn requests(&self) -> &Slab<Request<C>> {
        &self.requests
    }

    pub fn clients(&self) -> Vec<PeerId> {
        self.clients.keys().copied().collect()
    }

    pub fn any_turn(&self) -> bool {
        !self.turns.is_empty()
    }

    fn client(&mut self, peer: PeerId) -> &mut Client<C> {
        self.clients.entry(peer).or_insert_with(|| self.spare.take().unwrap_or_else(Client::new))
    }

    /// Queues a request that has just arrived. It is given back if its client ignores flow control.
    pub fn push(&mut self, request: Request<C>) -> Result<(), Request<C>> {
        let (key, client) = (self.requests.vacant_key(), self.client(request.envelope.source));
        if client.weight >= WEIGHT_MAX {
            return Err(request);
        }
        client.weight += weight(request.envelope.len);
        client.unbuffered[request.class()].push_back(key);
        client.ordered.extend(request.ordered.then_some(key));
        self.requests.insert(request);
        Ok(())
    }

    /// As [`Queues::push`], for a marker.
    pub fn push_marker(&mut self, peer: PeerId, marker: C) -> Result<(), C> {
        let markers = &mut self.client(peer).markers;
        if markers.len() >= MARKERS as usize {
            return Err(marker);
        }
        markers.push(marker);
        Ok(())
    }

    /// A marker of the client's that is to be received now.
    pub fn pop_marker(&mut self, peer: PeerId) -> Option<C> {
        self.clients.get_mut(&peer).filter(|client| client.weight <= MARKER_WEIGHT)?.markers.pop()
    }

    /// The key and length of a request of the client's that the limits allow a buffer for, or that is too long ever
    /// to get one. [`Queues::set_body`] must follow.
    pub fn pop_unbuffered(&mut self, peer: PeerId) -> Option<(usize, u64)> {
        let client = self.clients.get_mut(&peer).filter(|client| !client.is_backed_up(self.replies))?;
        let next = |class: usize| client.unbuffered[class].front().map(|&key| (key, self.requests[key].envelope.len));
        if let Some(short) =
            next(0).filter(|&(_, len)| client.held[0] == 0 || self.held[0] + len as usize <= SHORT_BUDGET)
        {
            return client.unbuffered[0].pop_front().map(|_| short);
        }
        let long @ (_, len) = next(1)?;
        if len <= self.request_max as u64 {
            if client.held[1] > 0 && client.held[1] + len as usize > LONG_SHARE {
                return None;
            }
            if self.held[1] + len as usize > LONG_BUDGET * self.request_max.max(LONG_SHARE) {
                self.starved.extend((!std::mem::replace(&mut client.starved, true)).then_some(peer));
                return None;
            }
        }
        client.unbuffered[1].pop_front().map(|_| long)
    }

    /// The clients that were refused a buffer for want of budget.
    pub fn take_starved(&mut self) -> Vec<PeerId> {
        let starved = std::mem::take(&mut self.starved);
        for peer in &starved {
            self.clients.entry(*peer).and_modify(|client| client.starved = false);
        }
        starved
    }

    /// Moves a request on to its next state, and returns the last.
    pub fn set_body(&mut self, key: usize, body: Body<C>) -> Body<C> {
        let request = &mut self.requests[key];
        let (before, was_here) = (request.held(), request.is_here());
        let last = std::mem::replace(&mut request.body, body);
        let client = self.clients.get_mut(&request.envelope.source).expect("a client stays while it has requests");
        for held in [&mut client.held, &mut self.held] {
            held[request.class()] = held[request.class()] + request.held() - before;
        }
        client.unordered.extend((!request.ordered && request.is_here() && !was_here).then_some(key));
        last
    }

    /// All of a request has come, or else its sender has withdrawn it. Returns its client.
    pub fn arrived(&mut self, key: usize, whole: bool) -> PeerId {
        let request = &mut self.requests[key];
        let peer = request.envelope.source;
        if !whole {
            self.leave_order(key);
            self.remove(key);
        } else if let Body::Arriving(bytes) = &mut request.body {
            request.body = Body::Whole(std::mem::take(bytes));
            if !request.ordered {
                self.client(peer).unordered.push_back(key);
            }
        }
        peer
    }

    /// Makes a call that waits for its handler fail, ahead of its client's other requests. Returns what it had, or
    /// `None` while that is arriving.
    pub fn refuse(&mut self, key: usize, failure: Failure) -> Option<Body<C>> {
        let request = &mut self.requests[key];
        if matches!(request.body, Body::Arriving(_)) {
            return None;
        }
        request.refuse_at = None;
        let (peer, class) = (request.envelope.source, request.class());
        let last = self.set_body(key, Body::Refused(failure));
        if matches!(last, Body::Claimed(_)) {
            remove_key(&mut self.client(peer).unbuffered[class], key);
        }
        if self.leave_order(key) {
            self.client(peer).unordered.push_back(key);
        }
        Some(last)
    }

    /// Returns whether the request was ordered.
    fn leave_order(&mut self, key: usize) -> bool {
        let request = &mut self.requests[key];
        let (peer, ordered) = (request.envelope.source, std::mem::take(&mut request.ordered));
        if ordered {
            remove_key(&mut self.client(peer).ordered, key);
        }
        ordered
    }

    /// For a request that is in none of its client's queues.
    fn remove(&mut self, key: usize) -> Request<C> {
        let request = self.requests.remove(key);
        self.held[request.class()] -= request.held();
        let client = self.client(request.envelope.source);
        client.held[request.class()] -= request.held();
        client.weight -= weight(request.envelope.len);
        request
    }

    /// Gives the client a turn if it can use one, and forgets it if it has nothing left. Call it after every change.
    pub fn reschedule(&mut self, peer: PeerId) {
        let Some(client) = self.clients.get_mut(&peer) else { return };
        let runnable =
            !client.unordered.is_empty() || client.ordered.front().is_some_and(|&key| self.requests[key].is_here());
        if runnable && !client.has_turn && !client.is_backed_up(self.replies) {
            client.has_turn = true;
            self.turns.push_back(peer);
        } else if client.is_idle() {
            (client.has_turn, client.starved) = (false, false);
            self.spare = self.clients.remove(&peer);
        }
    }

    /// The next request to run. A client whose oldest request `waits` is passed over until it is rescheduled. A call
    /// must be [answered](Queues::answered).
    pub fn next(&mut self, mut waits: impl FnMut(&Request<C>) -> bool) -> Option<Request<C>> {
        while let Some(peer) = self.turns.pop_front() {
            let Some(client) = self.clients.get_mut(&peer) else { continue };
            client.has_turn = false;
            if client.is_backed_up(self.replies) {
                continue;
            }
            let oldest = client.ordered.front().map(|&key| &self.requests[key]);
            let runs = oldest.filter(|request| request.is_here() && !waits(request));
            // Between the two queues, the request that was sent first goes first.
            let passed = |key: &usize| {
                runs.is_none_or(|oldest| self.requests[*key].envelope.order.precedes(oldest.envelope.order))
            };
            let key = match client.unordered.front() {
                Some(key) if passed(key) => client.unordered.pop_front(),
                _ => runs.and_then(|_| client.ordered.pop_front()),
            };
            if let Some(key) = key {
                client.unanswered += usize::from(super::Class::number(&self.requests[key].envelope) != 0);
                return Some(self.remove(key));
            }
        }
        None
    }

    /// A call has been answered. `pending`: the length of its reply, if that has yet to [leave](Queues::replied).
    pub fn answered(&mut self, peer: PeerId, pending: Option<usize>) {
        let cost = pending.map_or(0, |len| len + REPLY_OVERHEAD);
        self.replies += cost;
        let client = self.client(peer);
        client.replies += cost;
        client.unanswered -= 1;
    }

    pub fn replied(&mut self, peer: PeerId, len: usize) {
        self.replies -= len + REPLY_OVERHEAD;
        self.client(peer).replies -= len + REPLY_OVERHEAD;
    }
}

fn remove_key(queue: &mut VecDeque<usize>, key: usize) {
    queue.iter().position(|&other| other == key).map(|place| queue.remove(place));
}

#[cfg(test)]
mod tests {
    use super::super::Class;
    use super::*;

    fn push(queues: &mut Queues<()>, client: u32, len: usize) -> bool {
        let (source, label) = (PeerId(client), Class::Request.label(1, Some(0)));
        let envelope = Envelope { source, label, len: len as u64, order: Default::default() };
        queues.push(Request { envelope, body: Body::Claimed(()), ordered: true, refuse_at: None }).is_ok()
    }

    /// Takes what the limits allow, and returns how many that was.
    fn take(queues: &mut Queues<()>, client: u32, arrives: bool) -> usize {
        let mut taken = 0;
        while let Some((key, len)) = queues.pop_unbuffered(PeerId(client)) {
            queues.set_body(key, Body::Arriving(vec![0; len as usize]));
            _ = arrives.then(|| queues.arrived(key, true));
            taken += 1;
        }
        queues.reschedule(PeerId(client));
        taken
    }

    #[test]
    fn stalled_clients_hold_their_share_and_all_together_the_budget() {
        let mut queues = Queues::default();
        let taken = (0..20).map(|client| {
            (0..10).for_each(|_| assert!(push(&mut queues, client, 4 << 20)));
            take(&mut queues, client, false)
        });
        assert_eq!(taken.collect::<Vec<_>>(), [[4; 16].as_slice(), &[0; 4]].concat());
        assert!(push(&mut queues, 20, EAGER_MAX) && take(&mut queues, 20, true) == 1, "short requests still pass");
        assert_eq!(queues.next(|_| false).unwrap().envelope.source, PeerId(20));
        assert_eq!(queues.take_starved(), (16..20).map(PeerId).collect::<Vec<_>>());
    }

    #[test]
    fn replies_that_back_up_stop_their_own_client_alone() {
        let mut queues = Queues::default();
        for client in 0..2 {
            (0..20).for_each(|_| assert!(push(&mut queues, client, 8)));
            take(&mut queues, client, true);
        }
        let mut runs = Vec::new();
        while let Some(Request { envelope: Envelope { source, .. }, .. }) = queues.next(|_| false) {
            runs.push(source.0);
            queues.answered(source, (source.0 == 0).then_some(1 << 20));
            queues.reschedule(source);
        }
        assert_eq!(runs, [[0, 1].repeat(8), vec![1; 12]].concat());
        assert_eq!(queues.clients(), [PeerId(0)]);
        queues.replied(PeerId(0), 1 << 20);
        queues.reschedule(PeerId(0));
        assert!(queues.next(|_| false).is_some());
    }

    #[test]
    fn a_client_that_ignores_flow_control_is_cut_short() {
        let mut queues = Queues::default();
        assert_eq!((0..10_000).filter(|_| push(&mut queues, 0, 0)).count(), WEIGHT_MAX as usize);
        assert_eq!((0..100).filter(|_| queues.push_marker(PeerId(0), ()).is_ok()).count(), MARKERS as usize);
        assert!(queues.pop_marker(PeerId(0)).is_none());
    }
}
