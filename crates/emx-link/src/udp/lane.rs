//! A second socket on the same port, connected to the peer that gets nearly all the traffic.
//!
//! The kernel keeps a connected socket's routes, in both directions, which saves a tenth of a small
//! packet's time. The kernel also gives the lane all that its peer sends, so
//! there are two sockets to read, and traffic that is spread over peers is better off without it.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Receiver, Sender, set};
use crate::sockaddr::Name;
use crate::sys::check;

/// A destination earns the lane after so many sends, and can save up as many again.
const EARNED: u32 = 32;
/// A send elsewhere cancels so many, so the lane goes only to one that gets nine sends in ten.
const PENALTY: u32 = 8;
/// While the lane is being pointed at a peer it may take others' packets out of turn, which can
/// cost a needless resend. So it is not done more often than this.
const SETTLE: Duration = Duration::from_millis(100);
/// No endpoint sends from this port, so a lane that is connected to it takes nothing.
const PARKED: u16 = 1;

#[derive(Debug, Default)]
pub(super) struct Lane {
    /// Made when first earned, and never closed before the link.
    socket: Option<Arc<UdpSocket>>,
    to: Option<SocketAddr>,
    /// The socket's own setting for the size of a batch's packets.
    segment: usize,
    favourite: Option<SocketAddr>,
    score: u32,
    pointed_at: Option<Instant>,
}

impl Lane {
    /// Counts a send, and tells whether the lane leads there. `None` is a send that could
    /// never take it.
    #[inline]
    pub fn vote(&mut self, to: Option<&SocketAddr>) -> bool {
        if to.is_some() && to == self.favourite.as_ref() {
            self.score = (self.score + 1).min(2 * EARNED);
        } else if self.score > PENALTY {
            self.score -= PENALTY;
        } else {
            (self.favourite, self.score) = (to.copied(), 0);
        }
        to.is_some() && to == self.to.as_ref()
    }

    #[inline]
    pub fn socket(&self) -> Option<&UdpSocket> {
        self.socket.as_deref()
    }

    /// Makes the socket cut what it is given at `segment` bytes, or with 0 not at all.
    #[inline]
    pub fn cut_at(&mut self, segment: usize) -> bool {
        if segment != self.segment
            && self.socket().is_some_and(|socket| set(socket.as_fd(), libc::SOL_UDP, libc::UDP_SEGMENT, segment as _))
        {
            self.segment = segment;
        }
        segment == self.segment
    }

    /// Makes sure that a packet of `len` bytes is not cut.
    #[inline]
    pub fn keep_whole(&mut self, len: usize) -> bool {
        len <= self.segment || self.cut_at(0)
    }

    fn point(&mut self, main: &UdpSocket, to: &SocketAddr) -> io::Result<Arc<UdpSocket>> {
        let own = main.local_addr()?;
        let socket = match &self.socket {
            Some(socket) => socket.clone(),
            None => self.socket.insert(Arc::new(share_port(main, &own)?)).clone(),
        };
        // Only a socket that is disconnected picks its source address anew.
        let _ = connect(&socket, &Name::default());
        connect(&socket, &Name::new(to, own.is_ipv6())).map(|()| socket)
    }
}

/// The port is open to sharing only for a moment, and only with the same user.
fn share_port(main: &UdpSocket, own: &SocketAddr) -> io::Result<UdpSocket> {
    let socket = super::configured(own.is_ipv6())?;
    let share = |on| [main.as_fd(), socket.as_fd()].map(|each| set(each, libc::SOL_SOCKET, libc::SO_REUSEPORT, on));
    share(1);
    let bound = super::bind(&socket, own.ip(), own.port()..=own.port());
    share(0);
    bound.map(|()| socket.into())
}

fn connect(socket: &UdpSocket, name: &Name) -> io::Result<()> {
    // SAFETY: the name is readable for its length.
    check(unsafe { libc::connect(socket.as_raw_fd(), name.as_ptr().cast(), name.len()) }).map(drop)
}

/// Gives the lane to the peer that has earned it, or takes it away. Call it now and then. Returns
/// whether there is now another descriptor to sleep on.
pub fn steer(receiver: &mut Receiver, sender: &mut Sender) -> bool {
    let lane = &mut sender.lane;
    if let Some(mut to) = lane.to.take_if(|to| lane.favourite != Some(*to)) {
        to.set_port(PARKED);
        let parked = lane.socket().is_some_and(|socket| connect(socket, &Name::new(&to, sender.v6)).is_ok());
        receiver.leave_lane(parked);
    }
    let earned = lane.favourite.filter(|_| lane.to.is_none() && lane.score >= EARNED);
    let Some(to) = earned.filter(|_| lane.pointed_at.is_none_or(|at| at.elapsed() > SETTLE)) else { return false };
    lane.pointed_at = Some(Instant::now());
    lane.to = lane.point(&sender.socket, &to).ok().map(|_| to);
    // Even one that could not be connected is bound, and may be given packets.
    lane.socket.clone().map(|socket| receiver.enter_lane(socket)).is_some()
}

/// Which of the two sockets to read.
#[derive(Debug, Default)]
pub(super) struct Turns {
    /// Whether the lane's socket can have anything.
    pub open: bool,
    /// Whether it was the lane that last had something, and how many times in a row that one had.
    lane_first: bool,
    streak: u32,
    /// Where the lane has just changed, the first has a peer's older packets. The other waits until
    /// it is empty, or has been read so many more times.
    draining: u32,
    /// Whether the lane is done with once it is empty.
    closing: bool,
}

impl Turns {
    /// A socket that has had everything so many times in a row is likely to have the next too.
    const STEADY: u32 = 16;
    /// Enough to empty a full buffer.
    const DRAIN_MAX: u32 = 4096;

    pub fn change(&mut self, lane_first: bool, closing: bool) {
        *self = Self { open: true, lane_first, streak: 0, draining: Self::DRAIN_MAX, closing };
    }

    /// Whether the first to read is the lane.
    #[inline]
    pub fn first(&self) -> bool {
        self.lane_first
    }

    /// Notes what the first had. Returns whether to read the other now, which is always so where
    /// the caller is `thorough` and no order is at stake.
    #[inline]
    pub fn after_first(&mut self, found: bool, thorough: bool) -> bool {
        self.streak = self.streak.saturating_add(found.into());
        self.draining = if found { self.draining.saturating_sub(1) } else { 0 };
        if self.closing && self.draining == 0 {
            *self = Self::default();
            return true;
        }
        self.open && self.draining == 0 && (thorough || (!found && self.streak < Self::STEADY))
    }

    /// Notes that the other had something.
    pub fn swap(&mut self) {
        (self.lane_first, self.streak) = (self.open && !self.lane_first, 0);
    }
}
