//! Node and service names. A service is the number under which an endpoint listens on its host.
//!
//! `fi_getinfo` opens no socket, so it only packs a name into the place of an address. An endpoint
//! listens when it is opened with one, and an address vector looks one up when it is inserted.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use emx_core::names::{self, Host, Listen, ListenError, Target};
use emx_core::{Address, Settings};

use crate::abi::*;
use crate::endpoint::Guard;
use crate::error::{Result, lock, refused, translate};
use crate::log;

/// No address starts like this.
const MARK: [u8; 2] = *b"\0n";
const HOST_ROOM: usize = Address::LEN - MARK.len() - size_of::<u16>();
/// The longest name in DNS.
const HOST_MAX: usize = 253;
/// libfabric has no word for it.
const SERVICE_ID: u32 = 0;

/// The nodes that are longer than [`HOST_ROOM`], by the text that stands for them.
static LONG_HOSTS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// The default names no host and no service.
#[derive(Clone, Default)]
pub struct Name {
    host: String,
    /// 0 is none, as it is for a port.
    number: u16,
}

impl Name {
    /// The error is for the user.
    ///
    /// # Safety
    /// Each is null or a string.
    pub unsafe fn new(node: *const c_char, service: *const c_char) -> std::result::Result<Self, String> {
        // SAFETY: by the contract.
        let [node, service] = [node, service].map(|text| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }));
        let host = node.map(|node| node.to_string_lossy().trim().to_owned()).unwrap_or_default();
        if host.len() > HOST_MAX {
            return Err(format!("the node {host:?} has more than {HOST_MAX} characters; give its IP address"));
        } else if let Some(error) = host.parse::<Host>().err().filter(|_| !host.is_empty()) {
            return Err(format!("cannot use the node {host:?}: {error}"));
        }
        let number = service.map_or(Ok(0), |service| {
            port_of(service).ok_or_else(|| format!("the service {service:?} is no number up to 65535, or name of one"))
        })?;
        Ok(Self { host, number })
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (number, host) = bytes.strip_prefix(&MARK).filter(|_| bytes.len() == Address::LEN)?.split_first_chunk()?;
        let host = str::from_utf8(host).ok()?.trim_end_matches('\0').to_owned();
        let host = if host.starts_with('\0') { lock(&LONG_HOSTS).get(&host)?.clone() } else { host };
        Some(Self { host, number: u16::from_le_bytes(*number) })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut host = self.host.clone();
        if host.len() > HOST_ROOM {
            let mut hasher = DefaultHasher::new();
            host.hash(&mut hasher);
            host = format!("\0{:x}", hasher.finish());
            lock(&LONG_HOSTS).insert(host.clone(), self.host.clone());
        }
        let mut bytes = [&MARK[..], &self.number.to_le_bytes(), host.as_bytes()].concat();
        bytes.resize(Address::LEN, 0);
        bytes
    }

    pub fn has_service(&self) -> bool {
        self.number != 0
    }

    pub fn is_numeric(&self) -> bool {
        self.host.is_empty() || self.host.parse::<std::net::IpAddr>().is_ok()
    }

    /// The name so many nodes and services further on. A node counts by its IP address, or else by its last digits.
    pub fn further(&self, nodes: usize, services: usize) -> Option<Self> {
        let host = if nodes == 0 {
            self.host.clone()
        } else if let Ok(ip) = self.host.parse::<Ipv4Addr>() {
            Ipv4Addr::from(ip.to_bits().checked_add(nodes.try_into().ok()?)?).to_string()
        } else if let Ok(ip) = self.host.parse::<Ipv6Addr>() {
            Ipv6Addr::from(ip.to_bits().checked_add(nodes as u128)?).to_string()
        } else {
            let (stem, digits) = self.host.split_at(self.host.trim_end_matches(|c: char| c.is_ascii_digit()).len());
            format!("{stem}{:01$}", digits.parse::<usize>().ok()?.checked_add(nodes)?, digits.len())
        };
        Some(Self { host, number: self.number.checked_add(services.try_into().ok()?)? })
    }

    /// Makes an endpoint answer to the service, if there is one, on every interface that it uses.
    pub fn listen(&self, guard: &mut Guard<'_>) -> Result {
        if !self.has_service() {
            return Ok(());
        }
        match guard.listen(&Listen { board: None, number: Some(self.number), service: SERVICE_ID }) {
            Ok(_) => Ok(()),
            Err(ListenError::System(error)) => Err(refused(error)),
            Err(error) => {
                log::tell(error);
                Err(FI_EADDRINUSE)
            }
        }
    }

    /// The listener's address. A `patient` caller waits for one to appear, for `EMX_PEER_TIMEOUT`.
    pub fn resolve(&self, settings: &Settings, patient: bool) -> Result<Address> {
        if !self.has_service() {
            log::tell(format_args!("cannot look {self} up: a node needs a service"));
            return Err(FI_EINVAL);
        }
        let host = if self.host.is_empty() { "localhost" } else { &self.host }.parse();
        let target = host.map(|host| Target {
            host,
            number: self.number,
            service: SERVICE_ID,
            timeout: settings.peer_timeout,
            patient,
        });
        target.and_then(|target| names::resolve(settings, &target)).map_err(|error| translate(&error).0)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "emx://{}/{}", self.host, self.number)
    }
}

/// A number, or a name from `/etc/services`.
fn port_of(service: &CStr) -> Option<u16> {
    let text = service.to_str().ok()?;
    if !text.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return text.parse().ok();
    }
    // SAFETY: zeros are valid hints. With no node, the answers are IPv4 addresses with the port, and nothing is sent.
    unsafe {
        let hints = libc::addrinfo { ai_family: libc::AF_INET, ..std::mem::zeroed() };
        let mut found = std::ptr::null_mut();
        (libc::getaddrinfo(std::ptr::null(), service.as_ptr(), &hints, &mut found) == 0).then(|| {
            let port = (*found).ai_addr.cast::<libc::sockaddr_in>().read_unaligned().sin_port;
            libc::freeaddrinfo(found);
            u16::from_be(port)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_of_any_length_passes_through_the_place_of_an_address() {
        for len in [0, 1, HOST_ROOM, HOST_ROOM + 1, 60, HOST_MAX] {
            let name = Name { host: "n".repeat(len), number: 7 };
            assert_eq!(Name::from_bytes(&name.to_bytes()).unwrap().to_string(), name.to_string());
        }
    }

    #[test]
    fn nodes_count_by_address_or_by_their_last_digits() {
        let next = |host: &str| Name { host: host.into(), number: 7 }.further(2, 1).map(|name| name.to_string());
        assert_eq!(next("10.0.0.255").unwrap(), "emx://10.0.1.1/8");
        assert_eq!(next("fd00::9").unwrap(), "emx://fd00::b/8");
        assert_eq!(next("rack2-node008").unwrap(), "emx://rack2-node010/8");
        assert_eq!([next("node"), next("255.255.255.254")], [None, None]);
        assert!(Name { host: String::new(), number: u16::MAX }.further(0, 1).is_none());
    }
}
