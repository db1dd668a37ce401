//! Goes through the unexpected messages once, in order, while others come and go.

use emx_wire::Space;

use super::Unexpected;
use super::list::{NONE, Slot};
use crate::{Envelope, Selector};

/// How far a caller has gone through the unexpected messages of [`Space::Tagged`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The serials of the newest message passed, and of the one shown.
    passed: u64,
    shown: u64,
    /// Where the next message probably is.
    hint: Slot,
}

const SPACE: Space = Space::Tagged;

impl<M> Unexpected<M> {
    /// The oldest message not passed, or `NONE`.
    fn next_slot(&self, cursor: &Cursor) -> Slot {
        let list = &self.spaces[SPACE as usize].list;
        let is_ahead = |slot| list.get(slot).is_some_and(|node| node.value.is_some() && node.serial > cursor.passed);
        let mut slot = if is_ahead(cursor.hint) { cursor.hint } else { NONE };
        while is_ahead(list.before(slot)) {
            slot = list.before(slot);
        }
        slot
    }

    /// The oldest message that `cursor` has not passed.
    pub fn show_next(&self, cursor: &mut Cursor) -> Option<(Envelope, &M)> {
        let slot = self.next_slot(cursor);
        let node = self.spaces[SPACE as usize].list.get(slot)?;
        cursor.shown = node.serial;
        cursor.hint = slot;
        Some((node.key.envelope(SPACE), node.value.as_ref()?))
    }

    /// Passes the message last shown. With `take` it is removed, unless it has left meanwhile.
    pub fn pass_shown(&mut self, cursor: &mut Cursor, take: bool) -> Option<(Envelope, M)> {
        let slot = self.next_slot(cursor);
        let queue = &mut self.spaces[SPACE as usize];
        cursor.passed = cursor.shown;
        queue.list.get(slot).filter(|node| node.serial == cursor.shown)?;
        cursor.hint = queue.list.after(slot);
        take.then(|| queue.remove(slot))?.map(|(arrived, message)| (arrived.envelope(SPACE), message))
    }

    /// The oldest message selected, if `cursor` has passed it.
    pub fn peek_passed(&mut self, selector: &Selector, cursor: Cursor) -> Option<Envelope> {
        let queue = &mut self.spaces[SPACE as usize];
        let slot = queue.oldest(selector)?;
        Some(&queue.list[slot]).filter(|node| node.serial <= cursor.passed).map(|node| node.key.envelope(SPACE))
    }
}

#[cfg(test)]
mod tests {
    use emx_wire::Label;

    use super::*;
    use crate::PeerId;

    fn exactly(tag: u64) -> Selector {
        Selector { tag, ..Selector::default() }
    }

    #[test]
    fn each_message_that_stays_is_shown_once_and_in_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut queue, mut cursor) = (Unexpected::default(), Cursor::default());
        let (mut model, mut pushed, mut passed) = (Vec::new(), 0, 0);
        // Floods long enough for the list to be compacted as it drains.
        for step in 0..40_000 {
            for _ in 0..if step % 10_000 == 0 { 3000 } else { rng.usize(0..2) } {
                pushed += 1;
                let label = Label { tag: pushed, ..Label::default() };
                queue.push(Envelope { source: PeerId(0), label, len: 0, order: Default::default() }, pushed);
                model.push(pushed);
            }
            let shown = queue.show_next(&mut cursor).map(|(_, &tag)| tag);
            assert_eq!(shown, model.iter().copied().find(|&tag| tag > passed));
            if !model.is_empty() && rng.bool() {
                let tag = model.remove(rng.usize(..model.len()));
                assert_eq!(queue.peek_passed(&exactly(tag), cursor).is_some(), tag <= passed);
                assert!(queue.take(&exactly(tag)).is_some());
            }
            let Some(shown) = shown else { continue };
            let take = rng.bool();
            let expected = model.iter().position(|&tag| take && tag == shown).map(|at| model.remove(at));
            assert_eq!(queue.pass_shown(&mut cursor, take).map(|(_, tag)| tag), expected);
            passed = shown;
        }
    }
}
