//! Who has which port.
//!
//! The kernel knows nothing of these ports, so each stands for the name of a Unix socket, which
//! only one can hold. The gate serves a port only to the holder of that name. It may take the port's
//! frames for longer, which the name of an interface shows.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::gate;
use crate::sys::context;
use crate::unix::{self, Name};

const CLAIMED: &str = "emx/raw/port/";

fn name(number: u32) -> Name {
    Name::new(format!("{CLAIMED}{number:08x}").bytes())
}

/// A port whose frames the gate gives to no other while this or a clone of it lives.
#[derive(Clone, Debug)]
pub struct Port {
    number: u32,
    socket: Arc<OwnedFd>,
}

impl Port {
    /// Takes microseconds and no privilege. Do it before anybody is told the number.
    pub fn claim(number: u32) -> io::Result<Self> {
        let claim = || {
            let socket = unix::bind(&name(number))?;
            if gate::has_cell(number) { Err(io::ErrorKind::AddrInUse.into()) } else { Ok(socket) }
        };
        Ok(Self { number, socket: Arc::new(claim().map_err(context("cannot claim a port on the raw link"))?) })
    }

    pub(super) fn number(&self) -> u32 {
        self.number
    }

    pub(super) fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// The port that the socket with this name has claimed.
    pub fn claimed_by(sender: &Name) -> Option<u32> {
        let text = sender.text()?;
        let number = u32::from_str_radix(text.strip_prefix(CLAIMED)?, 16).ok()?;
        // Other spellings of the number are other names, and prove nothing.
        (name(number).text()? == text).then_some(number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_has_one_spelling() {
        let of = |text: &str| Port::claimed_by(&Name::new(text.bytes()));
        assert_eq!(of("emx/raw/port/0000002a"), Some(42));
        for number in ["2a", "0000002A", "+000002a", "00000002a", "0000002a\0", ""] {
            assert_eq!(of(&format!("emx/raw/port/{number}")), None, "{number:?}");
        }
        assert_eq!(of("emx/raw/gated/0000002a"), None);
    }
}
