//! The ways to another listener or seeker, and what the settings make of each.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::{fmt, io};

use emx_link::interfaces;
use emx_wire::{Address, HostId, Locator, Mac};

use crate::Settings;
use crate::settings::Networks;
use crate::topology::Topology;

/// A way to a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Local,
    /// With the interface, for a link-local address.
    Udp(IpAddr, u32),
    Raw(u32, Mac),
}

pub(super) fn socket_address(ip: IpAddr, scope: u32, port: u16) -> SocketAddr {
    if let IpAddr::V6(ip) = ip { SocketAddrV6::new(ip, port, 0, scope).into() } else { (ip, port).into() }
}

impl From<SocketAddr> for Way {
    fn from(socket: SocketAddr) -> Self {
        Self::Udp(socket.ip().to_canonical(), if let SocketAddr::V6(v6) = socket { v6.scope_id() } else { 0 })
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("this host"),
            Self::Udp(ip, _) => write!(f, "udp {ip}"),
            Self::Raw(_, mac) => write!(f, "raw {mac}"),
        }
    }
}

/// This host's interfaces, kept up to date.
pub(super) struct Network {
    pub topology: Topology,
    pub watch: interfaces::Watch,
    allow: Networks,
}

impl Network {
    pub fn open(settings: &Settings) -> io::Result<Self> {
        let (mut watch, host) = (interfaces::Watch::open()?, HostId(interfaces::host_id()));
        let topology = Topology::new(watch.list()?, settings.interfaces.clone(), settings.links, host);
        Ok(Self { topology, watch, allow: settings.allow.clone() })
    }

    pub fn refresh(&mut self) {
        if self.watch.changed()
            && let Ok(all) = self.watch.list()
        {
            self.topology.update(all);
        }
    }

    /// Whether `EMX_ALLOW` takes in whoever is at the end of `way`.
    pub fn trusts(&self, way: Way) -> bool {
        match way {
            Way::Local => self.allow.host,
            Way::Udp(ip, scope) => {
                self.allow.lists(ip)
                    || (self.allow.host && self.topology.is_this_host(Locator::Ip(ip)))
                    || (self.allow.subnet && self.topology.is_near(socket_address(ip, scope, 0)))
            }
            Way::Raw(..) => self.allow.subnet,
        }
    }

    /// Whether `EMX_ALLOW` lets the holders of a key file call by `way`. Left unset, it lets them call by any.
    pub fn admits_key_holders(&self, way: Way) -> bool {
        way == Way::Local || self.allow == Networks::default() || self.trusts(way)
    }

    /// `address`, to be reached only on the network by which it was found.
    pub fn confine(&self, address: Address, way: Way) -> Address {
        match way {
            Way::Local => address,
            // Endpoints use link-local addresses only where they have no others.
            Way::Udp(ip, scope) => {
                address.confined_to(self.topology.on_wire(scope, &address).unwrap_or(Locator::Ip(ip)))
            }
            Way::Raw(_, mac) => address.confined_to(Locator::Mac(mac)),
        }
    }
}
