//! Chooses how a message goes: eagerly, or by rendezvous.

use emx_wire::Label;

use super::credit::Copies;
use crate::memory::charge;
use crate::seam::INLINE_MAX;
use crate::tuning::tuning;
use crate::{Buffer, Context, EAGER_MAX, SendMode};

/// The most of a body that may go unasked. Beside a longer one, a pull was seen to cost nothing.
pub(super) const UNASKED_MAX: usize = 1 << 20;
/// A body up to this size goes whole to any peer, which saves its receiver a packet.
pub(super) const WHOLE_MAX: usize = 256 << 10;

/// A send as the caller posted it.
#[derive(Debug)]
pub(crate) struct Send<B> {
    pub label: Label,
    pub buffer: B,
    pub mode: SendMode,
    pub context: Context,
}

impl<B: Buffer> Send<B> {
    /// Whether it may complete as soon as it has been copied.
    #[inline]
    pub fn is_eager(&self) -> bool {
        matches!(self.mode, SendMode::Inject | SendMode::Standard) && self.buffer.size() <= EAGER_MAX
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    /// Within its envelope. The send is complete at once.
    Inline,
    /// Apart from its envelope, from a copy. The send is complete at once.
    Copy,
    /// Apart from its envelope, from the caller's buffer. The send completes once the peer has it.
    Lend,
}

/// `credit` is what the peer still takes unasked. `may_copy`: a send that is not eager may be complete before it has arrived.
#[inline]
pub(super) fn choose(len: usize, is_eager: bool, may_copy: bool, credit: usize, copies: &Copies) -> Protocol {
    let is_credited = charge(len) <= credit;
    let stays_cached = || len <= WHOLE_MAX && copies.held + charge(len) <= tuning().cached_copies;
    if is_eager && is_credited && len <= INLINE_MAX {
        Protocol::Inline
    } else if (is_eager || (may_copy && is_credited && stays_cached()))
        && copies.has_room(charge(len), is_eager && is_credited)
    {
        Protocol::Copy
    } else {
        Protocol::Lend
    }
}

/// How much of a body goes with its announcement (RTS). The rest waits for the receiver's pull (CTS). Other bodies that
/// are under way, as `backlog`, fill that round trip as well.
///
/// On a stream, a pull may wait for one of the receiver's own long calls, and an exchange then falls out of step. So a long
/// body goes whole there if the peer keeps up, and credit is left for later messages.
pub(super) fn unasked(len: usize, credit: usize, backlog: usize, keeps_up_on_stream: bool) -> usize {
    let wanted = match len {
        0..=WHOLE_MAX => len,
        _ if keeps_up_on_stream && len <= UNASKED_MAX && charge(len) + tuning().credit_start <= credit => len,
        _ if backlog >= tuning().eager_part => 0,
        _ => tuning().eager_part.min(WHOLE_MAX),
    };
    if charge(wanted) <= credit { wanted } else { credit.checked_ilog2().map_or(0, |bits| 1 << bits) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_completes_at_once_only_where_it_is_eager_and_has_room() {
        let (roomy, full) = (Copies::new(1 << 20), Copies::new(0));
        assert_eq!(choose(8, true, false, 0, &full), Protocol::Inline);
        assert_eq!(choose(8, false, false, 1 << 20, &roomy), Protocol::Lend);
        assert_eq!(choose(100, true, false, 0, &roomy), Protocol::Copy);
        assert_eq!(choose(INLINE_MAX + 1, true, false, 1 << 20, &roomy), Protocol::Copy);
        assert_eq!(choose(100, true, false, 0, &full), Protocol::Lend);
    }

    #[test]
    fn a_longer_send_does_where_it_goes_unasked_and_few_copies_are_kept() {
        let mut copies = Copies::new(1 << 30);
        let copied = |len, credit, copies: &_| choose(len, false, true, credit, copies) == Protocol::Copy;
        assert!(copied(WHOLE_MAX, 1 << 20, &copies));
        assert!(!copied(WHOLE_MAX + 1, 1 << 20, &copies) && !copied(100_000, 1 << 16, &copies));
        copies.held = tuning().cached_copies;
        assert!(!copied(100_000, 1 << 20, &copies));
    }

    #[test]
    fn what_goes_unasked_never_exceeds_the_credit_or_the_body() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..10_000 {
            let [len, credit, backlog] = [(); 3].map(|()| rng.usize(..1 << 23) >> rng.u32(..23));
            let first = unasked(len, credit, backlog, rng.bool());
            assert!(first <= len.min(UNASKED_MAX) && charge(first) <= credit, "{len} {credit}: {first}");
        }
    }
}
