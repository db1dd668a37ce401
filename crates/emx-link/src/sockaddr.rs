//! Socket addresses as the kernel lays them out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

/// A `sockaddr_in` or a `sockaddr_in6`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(4))]
pub(crate) struct Name([u8; Name::ROOM as usize]);

impl Name {
    pub const ROOM: libc::socklen_t = size_of::<libc::sockaddr_in6>() as _;

    /// For a socket that is IPv6 if `v6`.
    #[inline]
    pub fn new(address: &SocketAddr, v6: bool) -> Self {
        let mut bytes = [0; Self::ROOM as usize];
        let family = match address.ip() {
            IpAddr::V4(ip) if !v6 => {
                bytes[4..8].copy_from_slice(&ip.octets());
                libc::AF_INET
            }
            ip => {
                let ip = match ip {
                    IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                    IpAddr::V6(ip) => ip,
                };
                bytes[8..24].copy_from_slice(&ip.octets());
                if let SocketAddr::V6(address) = address {
                    bytes[24..].copy_from_slice(&address.scope_id().to_ne_bytes());
                }
                libc::AF_INET6
            }
        };
        bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
        Self(bytes)
    }

    #[inline]
    fn is_v4(&self) -> bool {
        self.0[..2] == (libc::AF_INET as u16).to_ne_bytes()
    }

    #[inline]
    pub fn get(&self) -> SocketAddr {
        let ip = match self.is_v4() {
            true => Ipv4Addr::from(std::array::from_fn::<u8, 4, _>(|at| self.0[4 + at])).into(),
            false => Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|at| self.0[8 + at])).to_canonical(),
        };
        let port = u16::from_be_bytes([self.0[2], self.0[3]]);
        match ip {
            IpAddr::V4(_) => SocketAddr::new(ip, port),
            // The scope is the interface for a link-local address, and zero for any other.
            IpAddr::V6(ip) => {
                SocketAddrV6::new(ip, port, 0, u32::from_ne_bytes(std::array::from_fn(|at| self.0[24 + at]))).into()
            }
        }
    }

    #[inline]
    pub fn len(&self) -> libc::socklen_t {
        if self.is_v4() { size_of::<libc::sockaddr_in>() as _ } else { Self::ROOM }
    }

    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }
}
