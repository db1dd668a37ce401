//! Which of this host's addresses a packet must leave from.
//!
//! The kernel chooses by the destination alone. That is right, and cheapest, unless two addresses
//! are on one subnet, or a peer beyond a gateway has asked for one of several.

use std::net::IpAddr;

use emx_link::interfaces::{Interface, Ip};
use emx_link::udp::Local;
use emx_proto::Source;

/// Routes keep their numbers, so entries are never removed. Past this many, the kernel chooses.
const ENTRIES_MAX: usize = 2047;

#[derive(Debug)]
struct Entry {
    ip: Ip,
    /// The address with any interface, for a peer beyond a gateway, and with its own.
    locals: [Local; 2],
    /// Whether the host has another address of the same family, and another on the same subnet.
    has_kin: bool,
    has_rival: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Sources {
    entries: Vec<Entry>,
    /// Whether a peer has called from beyond a gateway.
    routed: bool,
    /// Whether replies need to know which address was asked.
    pub matter: bool,
}

impl Sources {
    pub(super) fn update(&mut self, all: &[Interface]) {
        let interfaces = all.iter().filter(|interface| !interface.loopback);
        let ips = interfaces.flat_map(|interface| interface.ips.iter().map(|&ip| (ip, interface.index)));
        let ips: Vec<(Ip, u32)> = ips.filter(|(ip, _)| !super::is_link_local(ip.address)).collect();
        for &(ip, interface) in &ips {
            let others = || ips.iter().map(|(other, _)| other.address).filter(|&other| other != ip.address);
            let entry = Entry {
                ip,
                locals: [0, interface].map(|interface| Local { address: ip.address, interface }),
                has_kin: others().any(|other| other.is_ipv6() == ip.address.is_ipv6()),
                has_rival: others().any(|other| ip.covers(other)),
            };
            match self.entries.iter().position(|old| old.ip.address == ip.address) {
                Some(at) => self.entries[at] = entry,
                None if self.entries.len() < ENTRIES_MAX => self.entries.push(entry),
                None => {}
            }
        }
        self.review();
    }

    pub(super) fn expect_routed_peers(&mut self) {
        self.routed = true;
        self.review();
    }

    fn review(&mut self) {
        self.matter = self.entries.iter().any(|entry| entry.has_rival || (entry.has_kin && self.routed));
    }

    /// The source of a route from `own` to `peer`.
    pub fn between(&self, own: IpAddr, peer: IpAddr) -> Source {
        let Some(at) = self.entries.iter().position(|entry| entry.ip.address == own) else { return Source::ANY };
        let (entry, near) = (&self.entries[at], self.entries[at].ip.covers(peer));
        let needed = if near { entry.has_rival } else { entry.has_kin };
        if needed { Source(1 + 2 * at as u16 + u16::from(near)) } else { Source::ANY }
    }

    #[inline]
    pub fn local(&self, source: Source) -> Option<&Local> {
        let number = usize::from(source.with_flow(0).0.checked_sub(1)?);
        Some(&self.entries.get(number / 2)?.locals[number % 2])
    }
}
