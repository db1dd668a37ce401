//! What the kernel has to tell besides packets: ICMP errors, and changes to the interfaces.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use emx_link::{interfaces, udp};
use emx_proto::{Engine, Route, Source, Time};
use emx_wire::Quote;

use crate::Memory;
use crate::output::Output;

/// Looking takes two system calls. A sleeper is woken at once.
const LOOK_EVERY: Duration = Duration::from_millis(10);

pub(crate) struct LinkEvents {
    watch: interfaces::Watch,
    /// Whether the interfaces have changed since they were last listed.
    stale: bool,
    pub look_at: Time,
}

impl LinkEvents {
    pub fn new(watch: interfaces::Watch) -> Self {
        Self { watch, stale: false, look_at: Time(0) }
    }

    pub fn read(
        &mut self,
        now: Time,
        socket: Option<&mut udp::Receiver>,
        engine: &mut Engine<Memory>,
        output: &mut Output,
    ) {
        self.look_at = now + LOOK_EVERY;
        if let Some(socket) = socket {
            socket.read_errors(|to, start| {
                if let Some(quote) = Quote::of(start) {
                    engine.on_unreachable(output, &Route::Udp(to, Source::ANY), quote);
                }
            });
        }
        self.stale |= self.watch.changed();
        if self.stale
            && let Ok(all) = self.watch.list()
        {
            self.stale = false;
            let ports = output.topology.ports();
            if output.topology.update(all) {
                let new_ports = output.topology.ports() != ports;
                engine.on_network_change(output, new_ports);
            }
        }
    }
}

impl AsFd for LinkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watch.as_fd()
    }
}
