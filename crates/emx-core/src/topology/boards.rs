//! This host's interfaces, as names and lookups see them.

use std::net::{IpAddr, SocketAddr};

use emx_link::interfaces::Interface;
use emx_wire::{Address, Locator, Mac};

use super::{RANK_SELDOM, Topology, is_link_local, is_on_link, rank};
use crate::names::Board;

impl Topology {
    /// In the kernel's order, with container bridges and the like last. Loopback stands in where
    /// there is no other.
    pub fn boards(&self) -> Vec<Board> {
        let mut usable: Vec<&Interface> =
            self.usable().filter(|each| each.mac.is_some() || !each.ips.is_empty()).collect();
        usable.sort_by_key(|interface| rank(interface) == RANK_SELDOM);
        // The first byte marks an address that no maker has given out.
        let [a, b, c, d] = self.host.0.to_be_bytes();
        let made_up = |index: u32| Mac([2, index as u8, a, b, c, d]);
        let board =
            |each: &Interface| Board { name: each.name.clone(), nic: each.mac.map_or(made_up(each.index), Mac) };
        let boards: Vec<Board> = usable.into_iter().take(256).map(board).collect();
        if boards.is_empty() { vec![Board { name: "lo".into(), nic: made_up(0) }] } else { boards }
    }

    /// Whether the settings keep all traffic within this host.
    pub fn is_confined(&self) -> bool {
        self.bind_address().is_loopback() || !(self.links.udp || self.links.raw)
    }

    /// The interfaces that a broadcast goes out of, and is heeded on.
    pub fn wires(&self) -> impl Iterator<Item = &Interface> {
        self.usable().filter(|interface| interface.mac.is_some())
    }

    pub fn is_this_host(&self, locator: Locator) -> bool {
        self.is_own(locator)
            || match locator {
                Locator::Ip(ip) => ip.is_loopback() || ip.is_unspecified(),
                Locator::Mac(nic) => self.boards().iter().any(|board| board.nic == nic),
            }
    }

    /// Whether UDP can be used on a wire, by IPv4 and by IPv6.
    pub fn has_ip(&self, wire: u32) -> [bool; 2] {
        let ips = || self.usable().filter(|each| self.links.udp && each.index == wire).flat_map(|each| &each.ips);
        [ips().any(|ip| ip.address.is_ipv4()), ips().any(|ip| ip.address.is_ipv6())]
    }

    /// Whether the host has an address by which UDP could follow DNS.
    pub fn is_addressed(&self) -> bool {
        let mut ips = self.all.iter().filter(|each| !each.loopback).flat_map(|each| &each.ips);
        self.links.udp && ips.any(|ip| !is_link_local(ip.address))
    }

    /// Whether the kernel would send to `to` by an interface that is allowed.
    pub fn leads_to(&self, to: SocketAddr) -> bool {
        self.is_near(to) || self.routed_mtu(to.ip()).is_some()
    }

    /// Whether `own` is an address only of interfaces that are not allowed.
    pub fn is_excluded(&self, own: IpAddr) -> bool {
        let has_it = |each: &Interface| each.ips.iter().any(|ip| ip.address == own);
        self.all.iter().any(|each| !each.loopback && has_it(each)) && !self.usable().any(has_it)
    }

    /// An IP address of `peer` on a subnet of this wire, other than a link-local one.
    pub fn on_wire(&self, wire: u32, peer: &Address) -> Option<Locator> {
        let interface = self.usable().find(|each| each.index == wire)?;
        peer.locators().find(|it| matches!(*it, Locator::Ip(ip) if !is_link_local(ip) && is_on_link(interface, ip)))
    }

    /// Whether `from` is this host, or on the subnet of an interface that is allowed.
    pub fn is_near(&self, from: SocketAddr) -> bool {
        match from {
            SocketAddr::V6(from) if from.ip().is_unicast_link_local() => {
                self.usable().any(|interface| interface.index == from.scope_id())
            }
            _ => from.ip().is_loopback() || self.usable().any(|interface| is_on_link(interface, from.ip())),
        }
    }
}
