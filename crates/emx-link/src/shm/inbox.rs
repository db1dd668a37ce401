//! The receiving half: the queue, who may write to it, and sleep.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Outbox;
use super::copy::copy;
use super::queue::{BULK, Packet, Reader, SEATS};
use super::socket::{Granter, Note, Socket, is_transient};

/// The most notes that one `serve` reads, so that a flood cannot hold it.
const NOTES_AT_ONCE: usize = 256;
/// A cell that stays unfilled for this long raises the question whether its writer lives. It is
/// asked again after as long as the cell has waited by then, up to the longest.
const FIRST_CHECK: Duration = Duration::from_micros(200);
const LONGEST_CHECK: Duration = Duration::from_millis(50);

/// Whether the reader may sleep on the inbox's descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Sleep {
    /// A packet is there.
    No,
    /// A writer is in mid-packet, and will not ring if it dies.
    AtMost(Duration),
    /// The next packet will ring.
    Yes,
}

/// A writer that has been given a seat.
#[derive(Clone, Copy, Debug)]
struct Seated {
    id: u64,
    pid: libc::pid_t,
}

/// A claimed cell that was found unfilled.
#[derive(Clone, Copy, Debug)]
struct Stall {
    cell: u32,
    since: Instant,
    check_at: Instant,
}

/// The receiving half of the link. When its descriptor is readable, call [`Inbox::serve`].
#[derive(Debug)]
pub struct Inbox {
    queue: Option<Reader>,
    /// By seat.
    writers: Vec<Seated>,
    /// Seats of dead writers, none of whose packets are left in the queue.
    vacant: Vec<u16>,
    asleep: bool,
    stall: Option<Stall>,
    /// Where the head was at the last `serve`.
    served_at: u32,
    failure_told: bool,
    granters: Vec<Granter>,
    socket: Arc<Socket>,
}

impl Inbox {
    pub(super) fn new(socket: Arc<Socket>) -> Self {
        let (writers, vacant, granters, asleep, failure_told) = Default::default();
        Self { queue: None, writers, vacant, asleep, stall: None, served_at: 0, failure_told, granters, socket }
    }

    /// About how many bytes of large packets can wait. Writers are refused beyond that; none is lost.
    pub fn capacity(&self) -> usize {
        BULK as usize
    }

    /// Whether [`Inbox::next`] would give a packet.
    #[inline]
    pub fn has_packet(&self) -> bool {
        self.queue.as_ref().is_some_and(Reader::has_packet)
    }

    /// The oldest packet that waits. When there is none, this is one read of shared memory.
    #[inline]
    #[allow(clippy::should_implement_trait, reason = "the slot borrows the inbox")]
    pub fn next(&mut self) -> Option<Slot<'_>> {
        let queue = self.queue.as_mut()?;
        let packet = queue.peek()?;
        Some(match self.writers.get(usize::from(packet.seat)) {
            Some(writer) => Slot { peer: writer.id, len: packet.len, packet, queue },
            None => Slot { peer: 0, len: 0, packet, queue },
        })
    }

    /// Answers peers that ask for the queue, takes the queues that peers give, silences the
    /// doorbell, and skips what dead writers left unfinished.
    ///
    /// It costs a system call. Call it now and then, whenever the descriptor is readable, and often
    /// while [`Outbox::attaching`]. Look for packets afterwards, since their doorbell is gone.
    /// Returns whether a peer's queue was attached or refused, so that sends are worth retrying.
    pub fn serve(&mut self, outbox: &mut Outbox) -> bool {
        let (mut heard, mut granted, mut settled) = (false, outbox.attaching(), false);
        for _ in 0..NOTES_AT_ONCE {
            let Some(note) = self.socket.receive() else { break };
            // Among several, the note of a grant may have been dropped.
            granted |= std::mem::replace(&mut heard, true);
            match note {
                Note::Ring => {}
                Note::Request { from, pid } => {
                    if self.admit(Seated { id: from, pid }) {
                        outbox.expect(from);
                    }
                }
                Note::BadRequest { from } => drop(self.socket.refuse(from)),
                Note::Granted => granted = true,
                Note::Refusal { from } => settled |= outbox.settle(from, None),
            }
        }
        for _ in (0..NOTES_AT_ONCE).take_while(|_| granted) {
            match self.socket.next_grant(&mut self.granters) {
                Ok(Some(grant)) => settled |= outbox.settle(grant.from, Some(grant)),
                Ok(None) => break,
                Err(_) => {
                    settled |= outbox.give_up_requests();
                    break;
                }
            }
        }
        settled |= outbox.retry_requests();
        let Some(queue) = &mut self.queue else { return settled };
        if heard && self.asleep {
            // Another thread may be asleep on the doorbell that was just silenced.
            queue.start_nap();
        }
        // While packets flow, no writer is stuck, and their line is best left alone.
        if std::mem::replace(&mut self.served_at, queue.head_cell()) == queue.head_cell() {
            let _ = self.examine_head();
        }
        settled
    }

    /// Why a queue could not be made or attached, the first time that a peer is refused for such a reason.
    pub fn take_failure(&mut self) -> Option<&io::Error> {
        self.socket.failure().filter(|_| !std::mem::replace(&mut self.failure_told, true))
    }

    /// The peers that have been found gone, once all that they wrote has been read.
    pub fn take_departed(&mut self, outbox: &mut Outbox) -> Vec<u64> {
        let ready = outbox.has_departed() && self.queue.as_ref().is_none_or(Reader::is_drained);
        if ready { outbox.take_departed() } else { Vec::new() }
    }

    /// Asks writers to ring the doorbell, until [`Inbox::awake`]. Call it before every sleep.
    pub fn prepare_sleep(&mut self) -> Sleep {
        self.asleep = true;
        if let Some(queue) = &mut self.queue {
            queue.start_nap();
        }
        let sleep = self.examine_head();
        if sleep == Sleep::No {
            self.awake();
        }
        sleep
    }

    /// Spares writers the doorbell. It costs nothing if they are spared already.
    #[inline]
    pub fn awake(&mut self) {
        if std::mem::take(&mut self.asleep)
            && let Some(queue) = &self.queue
        {
            queue.end_nap();
        }
    }

    /// Finds what is at the head of the queue, skipping cells whose writers are dead.
    fn examine_head(&mut self) -> Sleep {
        let Some(queue) = &mut self.queue else { return Sleep::Yes };
        loop {
            queue.free_skipped();
            if queue.is_drained() {
                self.stall = None;
                return Sleep::Yes;
            }
            if queue.has_packet() {
                return Sleep::No;
            }
            let (cell, now) = (queue.head_cell(), Instant::now());
            self.stall.take_if(|stall| stall.cell != cell);
            let stall = self.stall.get_or_insert(Stall { cell, since: now, check_at: now + FIRST_CHECK });
            if now < stall.check_at {
                return Sleep::AtMost(stall.check_at - now);
            }
            stall.check_at = now + (now - stall.since).min(LONGEST_CHECK);
            queue.skip_abandoned(self.writers.len(), |seat| {
                let writer = self.writers[usize::from(seat)];
                self.socket.is_alive(writer.id, writer.pid)
            });
        }
    }

    /// Answers a request. If the answer is lost, the peer asks again.
    fn admit(&mut self, writer: Seated) -> bool {
        if self.queue.is_none() {
            match Reader::create() {
                Ok(queue) => self.queue = Some(queue),
                Err(error) => {
                    self.socket.note_failure(crate::sys::context("cannot make a queue in shared memory")(error))
                }
            }
        }
        let granted = self.seat(writer).zip(self.queue.as_mut()).map(|(seat, queue)| {
            if self.asleep {
                queue.start_nap();
            }
            self.socket.grant(writer.id, seat, queue.file())
        });
        match granted {
            Some(Ok(_)) => return true,
            Some(Err(error)) if is_transient(&error) => {}
            _ => _ = self.socket.refuse(writer.id),
        }
        false
    }

    fn seat(&mut self, writer: Seated) -> Option<u16> {
        let queue = self.queue.as_ref()?;
        if let Some(seat) = self.writers.iter().position(|seated| seated.id == writer.id) {
            self.vacant.retain(|&vacant| usize::from(vacant) != seat);
            self.writers[seat] = writer;
            return Some(seat as u16);
        }
        // Seats are swept well before they run out, since a sweep counts only if the queue is empty
        // after it: a packet that waits must not pass for the next occupant's.
        if self.vacant.is_empty() && self.writers.len() >= SEATS / 2 && queue.is_drained() {
            let dead = (0..).zip(&self.writers).filter(|(_, seated)| !self.socket.is_alive(seated.id, seated.pid));
            self.vacant.extend(dead.map(|(seat, _)| seat));
            if !queue.is_drained() {
                self.vacant.clear();
            }
        }
        if let Some(seat) = self.vacant.pop() {
            queue.clear_seat(seat);
            self.writers[usize::from(seat)] = writer;
            return Some(seat);
        }
        (self.writers.len() < SEATS).then(|| {
            self.writers.push(writer);
            self.writers.len() as u16 - 1
        })
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A packet, still in the queue. Dropping it makes room there.
///
/// Other processes can write to its bytes, so they are only ever copied out.
#[derive(Debug)]
pub struct Slot<'a> {
    peer: u64,
    len: usize,
    packet: Packet,
    queue: &'a mut Reader,
}

impl Slot<'_> {
    /// The id of the endpoint that sent it.
    #[inline]
    pub fn peer(&self) -> u64 {
        self.peer
    }

    /// Its length, at most [`MAX_PACKET`](super::MAX_PACKET).
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes, which is also how a corrupt one appears.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Copies from `offset` on until `into` or the packet ends, and returns how many bytes that was.
    #[inline]
    pub fn copy_to(&self, offset: usize, into: &mut [u8]) -> usize {
        let offset = offset.min(self.len);
        let len = into.len().min(self.len - offset);
        // SAFETY: the range lies within the packet, which is mapped while the queue is borrowed.
        unsafe { copy(self.packet.bytes.add(offset), into.as_mut_ptr(), len) };
        len
    }
}

impl Drop for Slot<'_> {
    #[inline]
    fn drop(&mut self) {
        self.queue.pop(&self.packet);
    }
}
