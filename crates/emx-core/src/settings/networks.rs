//! Whom an endpoint meets by name, besides its own user.

use std::net::IpAddr;

use ipnet::IpNet;

/// Where other users may be. The default is nowhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks {
    /// On this host.
    pub(crate) host: bool,
    /// On the subnet or the wire of an interface.
    pub(crate) subnet: bool,
    listed: Vec<IpNet>,
}

impl Networks {
    /// Reads a value of `EMX_ALLOW`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut all = Self::default();
        super::values::list(text).next()?;
        for item in super::values::list(text) {
            match &*item.to_ascii_lowercase() {
                "user" => {}
                "host" => all.host = true,
                "subnet" => (all.host, all.subnet) = (true, true),
                "any" => all = Self::parse("subnet,0.0.0.0/0,::/0")?,
                _ => all.listed.push(item.parse().or_else(|_| item.parse::<IpAddr>().map(IpNet::from)).ok()?),
            }
        }
        Some(all)
    }

    pub(crate) fn lists(&self, ip: IpAddr) -> bool {
        self.listed.iter().any(|network| network.contains(&ip))
    }
}
