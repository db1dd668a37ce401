//! Lists of networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use emx_link::interfaces::Ip;
use ipnet::IpNet;

/// The networks beyond a listener's own subnet that callers may be on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks(Vec<Ip>);

impl Networks {
    /// Reads a value of `EMX_ALLOW`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut networks = Vec::new();
        super::values::list(text).next()?;
        for item in super::values::list(text) {
            if item.eq_ignore_ascii_case("any") {
                let all: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
                networks.extend(all.map(|address| Ip { address, prefix: 0 }));
            } else if !item.eq_ignore_ascii_case("subnet") {
                let network: IpNet = item.parse().or_else(|_| item.parse::<IpAddr>().map(IpNet::from)).ok()?;
                networks.push(Ip { address: network.addr(), prefix: network.prefix_len() });
            }
        }
        Some(Self(networks))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, ip: IpAddr) -> bool {
        self.0.iter().any(|network| network.covers(ip))
    }
}
