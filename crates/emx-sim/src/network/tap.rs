//! Packets as a stranger sees and forges them.

use std::rc::Rc;

use emx_proto::Link;

use super::{Flight, Network};

/// One transmit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tapped {
    /// The endpoint whose address it bears.
    pub from: usize,
    /// The endpoint that it goes to.
    pub to: usize,
    /// The link.
    pub link: Link,
    /// The rail.
    pub rail: usize,
    /// All its packets.
    pub bytes: Vec<u8>,
    /// The length of every packet but the last.
    pub segment: usize,
}

impl Network {
    pub(super) fn tap(&mut self, flight: &Flight) {
        if let Some(tapped) = &mut self.tapped {
            let &Flight { from, to, rail, segment, .. } = flight;
            tapped.push(Tapped { from, to, link: flight.source.link(), rail, bytes: flight.bytes().into(), segment });
        }
    }

    pub fn inject(&mut self, packets: &Tapped) {
        let &Tapped { from, to, link, rail, segment, .. } = packets;
        let (source, range, bytes) = (self.route(from, link, rail), 0..packets.bytes.len(), packets.bytes.clone());
        let flight =
            Flight { from, to, rail, hops: 1, source, bytes: Rc::new(bytes), range, segment, congested: false };
        self.mishap("injected", &flight);
        self.arrive(flight);
    }
}
