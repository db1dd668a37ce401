//! Ends a session without waiting for the timeout, where the peer's host says that it is gone.
//!
//! A firewall or a forger can say the same. So it must be said of every way that is in use, and a
//! word from the peer refutes it.

use std::time::Duration;

use super::{Phase, Session};
use crate::shared::Shared;
use crate::{Buffer, Error, Io, Link, Route, Time};

/// Time for a live peer to be heard some other way, and for what a dead one sent to be read.
const GRACE: Duration = Duration::from_millis(100);

/// What has been said since the peer was last heard.
#[derive(Debug)]
pub(super) struct Vacancy {
    routes: Vec<Route>,
    verdict_at: Time,
}

impl<B: Buffer> Session<B> {
    /// The routes that must all be vacant. Raw frames draw no complaint, and NAT complains of a
    /// peer that it has merely forgotten, so `None` says that nothing would be proof.
    fn witnesses(&self) -> Option<Vec<Route>> {
        let routes: Vec<Route> = match &self.phase {
            Phase::Connecting { routes, .. } => routes.iter().map(|candidate| candidate.route).collect(),
            Phase::Ended(_) => return None,
            _ if self.direct => vec![Route::Shm(self.id)],
            _ if self.paths.iter().any(|path| path.up && path.learned && path.link() == Link::Udp) => return None,
            _ => {
                let in_use = self.paths.iter().filter(|path| self.uses(path));
                in_use.map(|path| path.route).filter(|route| route.link() != Link::Raw).collect()
            }
        };
        Some(routes.iter().map(Route::loose).collect())
    }

    /// A packet of this session found nobody at the end of `route`.
    pub fn on_vacant(&mut self, shared: &mut Shared<B>, io: &mut impl Io, route: &Route) {
        let Some(witnesses) = self.witnesses().filter(|witnesses| witnesses.contains(&route.loose())) else { return };
        let now = io.now();
        if matches!(self.phase, Phase::Parting { .. }) && witnesses.len() == 1 {
            return self.end(shared, io, Error::Closed);
        }
        if self.direct {
            // A process on this host is gone beyond doubt, and all that it sent has been read.
            return self.declare_gone(shared, io);
        }
        if self.liveness.take_fresh() {
            self.vacancy = None;
        }
        let first = self.vacancy.is_none();
        let vacancy =
            self.vacancy.get_or_insert_with(|| Box::new(Vacancy { routes: Vec::new(), verdict_at: Time::NEVER }));
        vacancy.routes.retain(|other| *other != route.loose() && witnesses.contains(other));
        vacancy.routes.push(route.loose());
        if witnesses.iter().all(|witness| vacancy.routes.contains(witness)) {
            let slowest = self.paths.iter().filter_map(|path| path.rtt.min()).max().unwrap_or_default();
            vacancy.verdict_at = vacancy.verdict_at.min(now + GRACE + 4 * slowest);
            shared.timers.arm(self.peer, vacancy.verdict_at);
        }
        if first && self.is_open() {
            self.probe_idle_paths(shared, io, now);
            self.arm(shared);
        }
    }

    /// Runs at every wake, and asks for the next one by itself.
    #[inline]
    pub(super) fn judge_vacancy(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        let Some(vacancy) = &self.vacancy else { return };
        if self.liveness.take_fresh() || self.check().is_err() {
            self.vacancy = None;
        } else if now < vacancy.verdict_at {
            shared.timers.arm(self.peer, vacancy.verdict_at);
        } else {
            self.declare_gone(shared, io);
        }
    }

    #[cold]
    fn declare_gone(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        let name = self.name();
        let text = match self.phase {
            Phase::Parting { .. } => return self.end(shared, io, Error::Closed),
            Phase::Connecting { .. } => format!(
                "{name} is not at any of these addresses: it has ended, or a firewall rejects the port (see EMX_PORTS)"
            ),
            _ => format!("{name} has ended without closing its endpoint: its host says that it is no longer there"),
        };
        self.tell_of_loss(io, &text);
        self.end(shared, io, Error::Unreachable(text.into()));
    }
}
