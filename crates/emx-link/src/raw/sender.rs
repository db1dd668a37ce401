//! Sending frames.
//!
//! A send that names no address is about 0.1 µs faster, but needs a socket bound to the interface.
//! So a second socket, which receives nothing, follows whichever interface is in use, and frames
//! for the others go through the link's own. So do all frames of a socket from the gate.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::{fmt, io, ptr};

use super::socket::{ADDRESS_LEN, Socket, address, bind, send};
use super::{Access, ETHER_TYPE, HEADER, MAX_PACKET, PORTS};
use crate::sys;

const PACKET_AT: usize = HEADER + PORTS;
/// After this many frames the second socket is bound afresh, which also notices a change of
/// address. It is rare enough not to show in the 99th percentile.
const REBIND_AFTER: u32 = 1024;

/// The sending half of the link.
pub struct Sender {
    socket: Arc<Socket>,
    bound: Option<OwnedFd>,
    /// The interface of `bound`, whose address is the source in `frame`.
    bound_to: Option<u32>,
    until_rebind: u32,
    /// Gathering a frame here is cheaper than `sendmsg`.
    frame: Box<[u8; PACKET_AT + MAX_PACKET]>,
}

impl Sender {
    pub(super) fn new(socket: Arc<Socket>) -> io::Result<Self> {
        let mut frame = Box::new([0; PACKET_AT + MAX_PACKET]);
        frame[12..HEADER].copy_from_slice(&ETHER_TYPE.to_be_bytes());
        frame[HEADER + 4..PACKET_AT].copy_from_slice(&socket.port.number().to_be_bytes());
        let bound = (socket.access == Access::Direct).then(|| sys::socket(libc::AF_PACKET, libc::SOCK_RAW, 0));
        let bound = bound.transpose()?;
        Ok(Self { socket, bound, bound_to: None, until_rebind: 0, frame })
    }

    /// Sends `head` and `tail` as one packet, out of `interface` to `port` at `mac`.
    ///
    /// The errors are the kernel's: `EAGAIN` or `ENOBUFS` when there is no room now, `EMSGSIZE`
    /// beyond [`MAX_PACKET`] or the MTU, and `ENETDOWN` or `ENXIO` when the interface is down or gone.
    /// Through the gate, a frame that the interface does not take is lost with no error.
    #[inline]
    pub fn send(&mut self, interface: u32, mac: [u8; 6], port: u32, head: &[u8], tail: &[u8]) -> io::Result<()> {
        if self.until_rebind == 0 {
            self.rebind(interface);
        }
        self.until_rebind -= 1;
        let Some(frame) = self.frame.get_mut(..PACKET_AT + head.len() + tail.len()) else {
            return Err(io::Error::from_raw_os_error(libc::EMSGSIZE));
        };
        frame[..6].copy_from_slice(&mac);
        frame[HEADER..][..4].copy_from_slice(&port.to_be_bytes());
        frame[PACKET_AT..][..head.len()].copy_from_slice(head);
        frame[PACKET_AT + head.len()..].copy_from_slice(tail);
        if self.bound_to == Some(interface)
            && let Some(bound) = &self.bound
        {
            match send(bound.as_fd(), frame, None) {
                // The interface went away, and another may have its index by now.
                Err(error) if error.raw_os_error() == Some(libc::ENXIO) => self.bound_to = None,
                sent => return sent,
            }
        }
        self.socket.send(interface, mac, &mut frame[HEADER..])
    }

    /// With protocol 0, binding waits for nothing.
    #[cold]
    fn rebind(&mut self, interface: u32) {
        self.until_rebind = REBIND_AFTER;
        let Some(bound) = &self.bound else { return };
        let (mut own, mut len) = (address(0, interface, [0; 6]), ADDRESS_LEN);
        let known = bind(bound.as_fd(), &own).is_ok()
            // SAFETY: `own` is writable for `len` bytes.
            && unsafe { libc::getsockname(bound.as_raw_fd(), ptr::from_mut(&mut own).cast(), &mut len) } == 0;
        let ethernet = matches!(own.sll_hatype, libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK);
        self.frame[6..12].copy_from_slice(&own.sll_addr[..6]);
        self.bound_to = (known && ethernet).then_some(interface);
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("bound_to", &self.bound_to).finish_non_exhaustive()
    }
}
