//! What a path has carried, for `emx stat` and `EMX_LOG`.

use emx_wire::EndpointId;

use super::{Path, Shape};
use crate::Journal;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    /// Of the packets that are sent again if they are lost.
    pub bytes: u64,
    /// The packets that were lost here, on whichever path they went again.
    pub resends: u64,
    /// The latest shape below the best that the log was told of.
    told: Option<Shape>,
}

impl Path {
    /// Tells that an ack has shown losses, and what came of them.
    #[cold]
    pub fn tell_of_losses(&mut self, journal: &mut Journal, peer: EndpointId) {
        let (route, resends, window) = (self.route, self.totals.resends, self.congestion.window());
        journal.debug(format_args!("peer {peer}: loss on {route}; {resends} resends so far, window of {window} bytes"));
        let reduced = self.mtu.is_reduced().then(|| self.mtu.shape());
        if let Some(Shape { packet, batched }) = reduced.filter(|_| reduced != self.totals.told) {
            let batches = if batched { "in batches" } else { "one by one" };
            journal.info(format_args!(
                "peer {peer}: {route} loses large packets, and now takes {packet} bytes, {batches}"
            ));
        }
        self.totals.told = reduced;
    }
}
