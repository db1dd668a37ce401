//! Making a cell. Only its socket keeps it alive, so the kernel clears it away however its user ends.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, thread};

use emx_link::raw::gate::{INNER_INTERFACE, cell_name};
use emx_link::sys::{self, check, context};

use crate::setup::{Hook, Setup};

/// The index of the host's end of the cell for `port`, while there is one.
pub fn outer_end(port: u32) -> Option<u32> {
    let name = CString::new(cell_name(port)).ok()?;
    // SAFETY: the name is a C string.
    Some(unsafe { libc::if_nametoindex(name.as_ptr()) }).filter(|&index| index != 0)
}

/// Returns the socket, and the index of the host's end.
pub fn build(host: &mut Setup, port: u32, guard: BorrowedFd<'_>, egress: BorrowedFd<'_>) -> io::Result<(OwnedFd, u32)> {
    let outside = File::open("/proc/thread-self/ns/net").map_err(context("cannot open /proc/thread-self/ns/net"))?;
    let socket = thread::scope(|scope| {
        let inside = thread::Builder::new().spawn_scoped(scope, || set_up_inside(port, outside.as_fd()))?;
        inside.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
    })?;
    let outer = outer_end(port).ok_or_else(|| io::Error::other("a new veth pair has vanished"))?;
    // Raised last, it has a carrier from the start, and so can send at once.
    host.attach(outer, Hook::AllArriving, guard)
        .and_then(|()| host.attach(outer, Hook::AllLeaving, egress))
        .and_then(|()| host.raise(outer))
        .map_err(context("cannot put tc filters on a veth pair"))?;
    Ok((socket, outer))
}

/// Moves the calling thread to a new namespace for good, and sets that up.
fn set_up_inside(port: u32, outside: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and affects only this thread.
    check(unsafe { libc::unshare(libc::CLONE_NEWNET) }).map_err(context("cannot make a network namespace"))?;
    let mut inside = Setup::open()?;
    inside
        .add_pair(INNER_INTERFACE, &cell_name(port), outside)
        .and_then(|()| inside.raise(INNER_INTERFACE))
        .map_err(context("cannot make a veth pair"))?;
    // Never SOCK_RAW. With that, a virtio header can have a checksum written over what the guard has seen.
    let socket = sys::socket(libc::AF_PACKET, libc::SOCK_DGRAM, 0).map_err(context("cannot open a packet socket"))?;
    // SAFETY: the option is an integer. It skips only the cell's own queue, not the guard or the host's.
    unsafe { sys::set_option(socket.as_fd(), libc::SOL_PACKET, libc::PACKET_QDISC_BYPASS, &1) }?;
    Ok(socket)
}
