//! emx, through its public API.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use emx::{Endpoint, Envelope, Peer};

use super::Channel;
use crate::perf::control::Control;
use crate::perf::report::Link;
use crate::perf::trial::Trial;
use crate::perf::waiting::{Wait, Waiting};

const TAG: u64 = 1;

pub struct Emx {
    pub endpoint: Endpoint,
    pub peer: Peer,
}

/// With no `link`, emx chooses among those that the environment allows.
pub fn open_endpoint(link: Option<Link>, waiting: Waiting, control: &Control) -> Result<Endpoint> {
    let wait = match waiting.wait {
        // Only `Auto` yields.
        Wait::Spin if waiting.shared_core => emx::Wait::Auto,
        Wait::Spin => emx::Wait::Spin,
        Wait::Sleep => emx::Wait::Sleep,
    };
    let mut builder = Endpoint::builder().wait(wait).peer_timeout(Some(waiting.timeout));
    if let Some(link) = link {
        let may_use_tcp = emx_core::Settings::from_env()?.links.tcp;
        let links = Link::ALL.into_iter().filter(|&other| link.admits(other) && (other != Link::Tcp || may_use_tcp));
        builder = builder.links(links.map(Into::into));
    }
    if control.remote.ip().is_loopback() {
        builder = builder.interfaces("lo");
    }
    Ok(builder.open()?)
}

impl Channel for Emx {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.endpoint.send(self.peer, TAG, bytes)?)
    }

    fn receive(&mut self, into: &mut [u8]) -> Result<()> {
        check_length(self.endpoint.receive((self.peer, TAG), &mut *into)?, into.len())
    }

    fn send_stream(&mut self, trial: &Trial, buffer: &mut [u8]) -> Result<()> {
        // Only posted sends share packets. When verifying, each message overwrites the last the
        // moment that its send is complete.
        if trial.payload.seed.is_some() {
            return (0..trial.count).try_for_each(|message| {
                trial.payload.fill(message, buffer);
                Ok(self.endpoint.scope(|scope| scope.post_send(self.peer, TAG, &*buffer).wait().0.map(drop))?)
            });
        }
        let (buffer, depth) = (&*buffer, self.depth(trial.size));
        Ok(self.endpoint.scope(|scope| {
            let mut sends = VecDeque::with_capacity(depth);
            for _ in 0..trial.count {
                sends.push_back(scope.post_send(self.peer, TAG, buffer));
                if sends.len() == depth {
                    sends.pop_front().map(|oldest| oldest.wait().0).transpose()?;
                }
            }
            Ok(())
        })?)
    }

    /// Enough to hide the wait for a match, in little enough memory to stay in the cache.
    fn depth(&self, size: usize) -> usize {
        ((1 << 20) / size).clamp(2, 64)
    }

    fn receive_stream(&mut self, trial: &Trial, room: &mut [u8]) -> Result<()> {
        let result = self.endpoint.scope(|scope| {
            let post = |buffer| scope.post_receive((self.peer, TAG), buffer);
            let mut receives: VecDeque<_> = room.chunks_mut(trial.size).take(trial.count as usize).map(post).collect();
            let mut message = 0;
            while let Some(oldest) = receives.pop_front() {
                let (envelope, buffer) = oldest.wait();
                let checked = check_length(envelope?, trial.size).and_then(|()| trial.payload.check(message, buffer));
                checked.map_err(std::io::Error::other)?;
                message += 1;
                if message + (receives.len() as u64) < trial.count {
                    receives.push_back(post(buffer));
                }
            }
            Ok(())
        });
        Ok(result?)
    }

    fn link(&self) -> Option<Link> {
        let link = self.endpoint.link_to(self.peer).ok()??;
        Link::ALL.into_iter().find(|own| link == (*own).into())
    }

    fn received(&self) -> Option<[u64; Link::ALL.len()]> {
        let counters = self.endpoint.counters();
        Some(Link::ALL.map(|link| counters.received_on(link.into())))
    }
}

#[inline]
fn check_length(envelope: Envelope, sent: usize) -> Result<()> {
    ensure!(envelope.len() == sent, "a message of {sent} bytes arrived with {}", envelope.len());
    Ok(())
}
