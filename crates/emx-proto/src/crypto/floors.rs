//! Tells a new hello from a replay of one whose session is over, in bounded memory.
//!
//! A greeting has a stamp, which is its sender's clock. When a session ends, the floor for its peer rises above the
//! peer's stamp, and a hello below the floor starts nothing. Peers share floors, and their clocks need not agree: a
//! live greeter that is below its floor is told so, and greets again with a higher stamp.

use emx_wire::EndpointId;

/// A greeter pays that round trip only where a session that began later by another clock has its floor.
const FLOORS: usize = 1024;

/// Empty until a session has ended.
#[derive(Default)]
pub(crate) struct Floors(Vec<u64>);

impl Floors {
    /// The least stamp of a hello from `peer` that is new. It never falls.
    pub fn of(&self, peer: EndpointId) -> u64 {
        self.0.get(peer.0 as usize % FLOORS).copied().unwrap_or(0)
    }

    /// No hello from `peer` with `stamp` is new any more.
    pub fn raise(&mut self, peer: EndpointId, stamp: u64) {
        self.0.resize(FLOORS, 0);
        let floor = &mut self.0[peer.0 as usize % FLOORS];
        *floor = stamp.saturating_add(1).max(*floor);
    }
}
