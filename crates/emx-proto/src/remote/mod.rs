//! Remote memory: the part that all of an endpoint's sessions share.
//!
//! An access is a numbered request, which its target carries out once and in order, and answers with a reply.
//! Short ones have their bytes in those two frames. A long put or get has them in a message of
//! [`emx_wire::Space::Remote`], which the engine sends and receives by itself, straight from and into the window.
//! Those operations of its own end here, in place of a completion.

mod access;
mod atomic;
mod window;

use emx_wire::Request;
use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::access::{Access, Operands, Rights, Verb};
use self::window::Window;
use crate::memory::scatter;
use crate::shared::Shared;
use crate::{Buffer, Context, Error, Outcome, PeerId, ReceiveId};

/// What one of the engine's own sends or receives is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    /// The body of this endpoint's access with this key.
    Asking(usize),
    /// The body of the peer's request with this key.
    Serving(usize),
    /// To be rid of a message.
    Discarding,
}

impl Purpose {
    pub fn context(self) -> Context {
        let word = match self {
            Self::Asking(key) => (key as u64) << 2,
            Self::Serving(key) => (key as u64) << 2 | 1,
            Self::Discarding => 2,
        };
        Context(word, Context::OWN)
    }

    fn of(Context(word, _): Context) -> Self {
        match word & 3 {
            0 => Self::Asking((word >> 2) as usize),
            1 => Self::Serving((word >> 2) as usize),
            _ => Self::Discarding,
        }
    }
}

/// An access of this endpoint's that has not completed.
pub(crate) struct Asked<B> {
    pub peer: PeerId,
    pub request: Request,
    pub context: Context,
    /// Absent while a send or a receive has it.
    pub buffer: Option<B>,
    /// That receive, while it is unmatched.
    pub receive: Option<ReceiveId>,
    /// How it ends, once it has its buffer back.
    pub outcome: Option<Outcome>,
}

pub(crate) struct Remote<B> {
    windows: FxHashMap<u64, Window<B>>,
    pub asked: Slab<Asked<B>>,
    /// The long requests whose bodies are moving.
    serving: Slab<(PeerId, Request)>,
    /// Those whose bodies have moved, by their numbers, until their sessions reply.
    pub served: Vec<(PeerId, u32)>,
}

impl<B> Default for Remote<B> {
    fn default() -> Self {
        Self { windows: FxHashMap::default(), asked: Slab::new(), serving: Slab::new(), served: Vec::new() }
    }
}

impl<B> Remote<B> {
    /// Access `key`, unless it has ended: the key may then be another's.
    pub fn asked_as(&self, key: usize, peer: PeerId, number: u32) -> Option<&Asked<B>> {
        self.asked.get(key).filter(|asked| (asked.peer, asked.request.number) == (peer, number))
    }

    /// Keeps the window of a long request that was granted, until the operation with this context ends.
    pub fn serve(&mut self, peer: PeerId, request: Request) -> Context {
        self.windows.entry(request.key).and_modify(|window| window.users += 1);
        Purpose::Serving(self.serving.insert((peer, request))).context()
    }
}

impl<B: Buffer> Shared<B> {
    /// Ends one of the engine's own operations. It fails only where an endpoint closes or is lost, so a failure
    /// draws no reply.
    #[inline(never)]
    pub fn complete_own(&mut self, context: Context, buffer: B, outcome: Outcome) {
        match Purpose::of(context) {
            Purpose::Asking(key) => {
                let asked = &mut self.remote.asked[key];
                (asked.buffer, asked.receive) = (Some(buffer), None);
                let outcome = match outcome {
                    // A get need not wait for its reply, which may leave only once the body is acknowledged.
                    Outcome::Received(envelope) if envelope.len == asked.request.len => Outcome::Accessed,
                    Outcome::Received(_) => {
                        Outcome::Failed(Error::Invalid("the peer sent another length than was asked for"))
                    }
                    Outcome::Failed(Error::Withdrawn) => {
                        Outcome::Failed(Error::PeerClosed("the peer has closed its endpoint during the get".into()))
                    }
                    Outcome::Failed(_) => outcome,
                    _ => return self.settle_access(key),
                };
                self.answer(key, outcome, &[]);
            }
            Purpose::Serving(key) => {
                let (peer, request) = self.remote.serving.remove(key);
                if !matches!(outcome, Outcome::Failed(_)) {
                    self.notify(peer, &request, buffer);
                    self.remote.served.push((peer, request.number));
                    self.dirty.push(peer);
                }
                self.remote.windows.entry(request.key).and_modify(|window| window.users -= 1);
                self.events += 1;
            }
            Purpose::Discarding => {}
        }
    }

    /// Gives access `key` its outcome, unless it has one, and what it fetched.
    pub fn answer(&mut self, key: usize, outcome: Outcome, fetched: &[u8]) {
        let asked = &mut self.remote.asked[key];
        if let (Some(buffer), Outcome::Accessed) = (&mut asked.buffer, &outcome) {
            scatter(buffer, 0, fetched);
        }
        asked.outcome.get_or_insert(outcome);
        self.settle_access(key);
    }

    fn settle_access(&mut self, key: usize) {
        if let Asked { buffer: Some(_), outcome: Some(_), .. } = self.remote.asked[key]
            && let Asked { context, buffer: Some(buffer), outcome: Some(outcome), .. } = self.remote.asked.remove(key)
        {
            self.complete(context, buffer, outcome);
        }
    }
}
