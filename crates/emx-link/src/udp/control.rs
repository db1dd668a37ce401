//! The control messages that go with a send.

use std::mem;
use std::net::IpAddr;

use libc::c_int;

/// Where a packet leaves from, where the kernel's own choice will not do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local {
    /// One of this host's addresses.
    pub address: IpAddr,
    /// An interface's index, or 0 for the one that the routes give.
    pub interface: u32,
}

/// Room for a segment size and a [`Local`], aligned for their headers.
#[derive(Default)]
pub(super) struct Control {
    words: [usize; 8],
    len: usize,
}

impl Control {
    #[inline]
    pub fn new(segment: Option<usize>, from: Option<&Local>) -> Self {
        let mut control = Self::default();
        if let Some(segment) = segment {
            control.push(libc::SOL_UDP, libc::UDP_SEGMENT, segment as u16);
        }
        // An IPv6 socket hands an IPv4 packet to IPv4 with its messages as they are.
        match from.map(|from| (from.address, from.interface)) {
            Some((IpAddr::V4(ip), interface)) => {
                let ip = libc::in_addr { s_addr: u32::from_ne_bytes(ip.octets()) };
                let info = libc::in_pktinfo { ipi_ifindex: interface as _, ipi_spec_dst: ip, ipi_addr: ip };
                control.push(libc::SOL_IP, libc::IP_PKTINFO, info);
            }
            Some((IpAddr::V6(ip), interface)) => {
                let info =
                    libc::in6_pktinfo { ipi6_addr: libc::in6_addr { s6_addr: ip.octets() }, ipi6_ifindex: interface };
                control.push(libc::SOL_IPV6, libc::IPV6_PKTINFO, info);
            }
            None => {}
        }
        control
    }

    #[inline]
    fn push<T>(&mut self, level: c_int, kind: c_int, value: T) {
        let len = size_of::<libc::cmsghdr>() + size_of::<T>();
        let end = self.len + len.next_multiple_of(size_of::<usize>());
        assert!(end <= size_of_val(&self.words));
        // SAFETY: zeros are a valid header. It and the value fit the words, where `self.len` is aligned.
        unsafe {
            let mut header: libc::cmsghdr = mem::zeroed();
            (header.cmsg_len, header.cmsg_level, header.cmsg_type) = (len as _, level, kind);
            let at = self.words.as_mut_ptr().byte_add(self.len).cast::<libc::cmsghdr>();
            at.write(header);
            at.add(1).cast::<T>().write_unaligned(value);
        }
        self.len = end;
    }

    /// Makes `message` point here.
    #[inline]
    pub fn attach(&mut self, message: &mut libc::msghdr) {
        (message.msg_control, message.msg_controllen) = (self.words.as_mut_ptr().cast(), self.len as _);
    }
}
