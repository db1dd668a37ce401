//! The system's resolver. Unlike the standard library's call, this tells "no such name" from "no answer".

use std::ffi::{CStr, CString};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::{io, mem, ptr};

/// The addresses of the host with `name`, of which there are none if the resolver knows that no host has it. It blocks.
pub fn addresses_of(name: &str) -> io::Result<Vec<SocketAddr>> {
    let (name, mut first, mut addresses) = (CString::new(name)?, ptr::null_mut(), Vec::new());
    // SAFETY: zeros are valid hints. The C library makes a list in which each address is of the family beside it, and
    // the list is freed once, after its last use. The text of an error is static.
    unsafe {
        let hints = libc::addrinfo { ai_socktype: libc::SOCK_DGRAM, ..mem::zeroed() };
        match libc::getaddrinfo(name.as_ptr(), ptr::null(), &hints, &mut first) {
            0 => {}
            libc::EAI_NONAME | libc::EAI_NODATA => return Ok(addresses),
            libc::EAI_SYSTEM => return Err(io::Error::last_os_error()),
            code => return Err(io::Error::other(CStr::from_ptr(libc::gai_strerror(code)).to_string_lossy())),
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ai_next.as_ref()) {
            if entry.ai_family == libc::AF_INET {
                let v4 = entry.ai_addr.cast::<libc::sockaddr_in>().read_unaligned();
                addresses.push((Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()), 0).into());
            } else if entry.ai_family == libc::AF_INET6 {
                let v6 = entry.ai_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                addresses.push(SocketAddrV6::new(v6.sin6_addr.s6_addr.into(), 0, 0, v6.sin6_scope_id).into());
            }
        }
        libc::freeaddrinfo(first);
    }
    Ok(addresses)
}
