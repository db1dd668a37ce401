//! Just enough of routing netlink to dump a table, to change one, and to hear that one has changed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use crate::sys::{self, check};

/// The size of `nlmsghdr`.
const HEADER: usize = 16;
/// The kernel makes no datagram of a dump larger than this.
const DATAGRAM: usize = 32 * 1024;
/// How often to dump a table that keeps changing, before making do with what was seen.
const TRIES: usize = 4;

/// A socket for the network namespace that it was opened in.
pub struct Netlink {
    socket: File,
    buffer: Vec<u8>,
    /// Whether a notice has come in the midst of a dump.
    noticed: bool,
}

impl Netlink {
    /// It needs no privilege.
    pub fn open() -> io::Result<Self> {
        let socket = sys::socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_ROUTE)?;
        Ok(Self { socket: socket.into(), buffer: vec![0; DATAGRAM], noticed: false })
    }

    /// Asks for a notice of each change to an interface or an address.
    pub(super) fn subscribe(&self) -> io::Result<()> {
        // SAFETY: the name is a plain C struct, readable for the length given.
        unsafe {
            let mut name: libc::sockaddr_nl = std::mem::zeroed();
            name.nl_family = libc::AF_NETLINK as _;
            name.nl_groups = (libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR) as _;
            check(libc::bind(self.socket.as_raw_fd(), (&raw const name).cast(), size_of_val(&name) as _)).map(drop)
        }
    }

    /// Discards the notices, and tells whether there were any. `ENOBUFS` stands for lost ones.
    pub(super) fn take_notices(&mut self) -> bool {
        while self
            .socket
            .read(&mut self.buffer)
            .map_or_else(|error| error.raw_os_error() == Some(libc::ENOBUFS), |len| len > 0)
        {
            self.noticed = true;
        }
        std::mem::take(&mut self.noticed)
    }

    /// Sends `request` with a body of `body` zeros, and collects what `parse` makes of each row.
    pub(super) fn dump<T>(&mut self, request: u16, body: usize, parse: fn(&[u8]) -> Option<T>) -> io::Result<Vec<T>> {
        let message = message(request, libc::NLM_F_DUMP, &vec![0; body]);
        let mut rows = Vec::new();
        for _ in 0..TRIES {
            rows.clear();
            self.socket.write_all(&message)?;
            if self.read_rows(|row| rows.extend(parse(row)))? {
                break;
            }
        }
        Ok(rows)
    }

    /// Sends `request`, which the kernel has carried out or refused by the time that the write returns.
    pub fn change(&mut self, request: u16, flags: i32, body: &[u8]) -> io::Result<()> {
        self.socket.write_all(&message(request, libc::NLM_F_ACK | flags, body))?;
        self.read_rows(|_| {}).map(drop)
    }

    /// Reads one dump, and tells whether the table stood still meanwhile. The kernel queues each
    /// datagram during the call before, so no read has to wait.
    fn read_rows(&mut self, mut row: impl FnMut(&[u8])) -> io::Result<bool> {
        let mut steady = true;
        loop {
            let len = self.socket.read(&mut self.buffer)?;
            let mut rest = &self.buffer[..len];
            while !rest.is_empty() {
                let (kind, flags, body) = split_message(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
                steady &= flags & libc::NLM_F_DUMP_INTR == 0;
                if kind == libc::NLMSG_DONE || kind == libc::NLMSG_ERROR {
                    return match field(body, 0).map(i32::from_ne_bytes) {
                        Some(code @ ..0) => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                        _ => Ok(steady),
                    };
                }
                if flags & libc::NLM_F_MULTI == 0 { self.noticed = true } else { row(body) }
            }
        }
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn message(request: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let (len, flags) = ((HEADER + body.len()) as u32, (libc::NLM_F_REQUEST | flags) as u16);
    [&len.to_ne_bytes()[..], &request.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

/// Takes the first message off `rest`, as its type, flags and body.
fn split_message<'a>(rest: &mut &'a [u8]) -> Option<(i32, i32, &'a [u8])> {
    let len = u32::from_ne_bytes(field(rest, 0)?) as usize;
    let (kind, flags) = (u16::from_ne_bytes(field(rest, 4)?), u16::from_ne_bytes(field(rest, 6)?));
    let body = rest.get(HEADER..len)?;
    *rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
    Some((kind.into(), flags.into(), body))
}

/// The `N` bytes at `offset`.
pub(super) fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// The value of the first attribute of the type `kind`.
pub(super) fn attribute(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let len = usize::from(u16::from_ne_bytes(field(attributes, 0)?));
        let value = attributes.get(4..len)?;
        if u16::from_ne_bytes(field(attributes, 2)?) & libc::NLA_TYPE_MASK as u16 == kind {
            return Some(value);
        }
        attributes = attributes.get(len.next_multiple_of(4)..)?;
    }
}
