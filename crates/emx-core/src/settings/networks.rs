//! Lists of networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use emx_link::interfaces::Ip;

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
                let (address, prefix) = item.split_once('/').map_or((item, None), |(ip, bits)| (ip, Some(bits)));
                let address: IpAddr = address.parse().ok()?;
                let bits = if address.is_ipv4() { 32 } else { 128 };
                let prefix = prefix.map_or(Some(bits), |prefix| prefix.parse().ok()).filter(|&it| it <= bits)?;
                networks.push(Ip { address, prefix });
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
