//! What an endpoint would make of this host's interfaces, for `emx info`.

use std::net::IpAddr;

use emx_link::interfaces::Interface;
use emx_wire::{HostId, Locator};

use super::Topology;
use crate::Settings;

/// Those of the addresses of `all` that an endpoint would give its peers.
pub fn offered_ips(all: Vec<Interface>, settings: &Settings) -> Vec<IpAddr> {
    let mut topology = Topology::new(all, settings.interfaces.clone(), settings.links, HostId(0));
    topology.v6 = topology.bind_address().is_ipv6();
    topology
        .ports()
        .iter()
        .filter_map(|port| if let Locator::Ip(ip) = port.locator { Some(ip) } else { None })
        .collect()
}
