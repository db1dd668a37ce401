//! This host's interfaces, as names and lookups see them.

use std::net::SocketAddr;

use emx_link::interfaces::Interface;
use emx_wire::{Locator, Mac};

use super::{RANK_SELDOM, Topology, is_on_link, rank};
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
