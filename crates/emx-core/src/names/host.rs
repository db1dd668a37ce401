//! The ways to name a host and one of its boards.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use emx_wire::Mac;

use crate::Error;

/// The most that DNS allows.
const NAME_MAX: usize = 253;

const FORMS: &str = "a host is a name or an IP address, with or without \":BOARD\" (0 to 255, after an IPv6 address \
                     in brackets), or else a NIC id such as 02:00:5e:10:00:01";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum HostSpec {
    Named(String),
    Ip(IpAddr),
    Nic(Mac),
}

/// A host, and perhaps one of its boards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub(super) spec: HostSpec,
    pub(super) board: Option<u8>,
}

impl Host {
    /// The board with this NIC id.
    pub fn nic(nic: Mac) -> Self {
        Self { spec: HostSpec::Nic(nic), board: None }
    }

    pub(super) fn as_nic(&self) -> Option<Mac> {
        if let HostSpec::Nic(nic) = self.spec { Some(nic) } else { None }
    }
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let whole = mac(text).map(HostSpec::Nic).or_else(|| spec(text)).map(|spec| Self { spec, board: None });
        let with_board = || {
            let (host, board) = text.rsplit_once(':')?;
            let plain =
                board.bytes().all(|byte| byte.is_ascii_digit()) && (host.starts_with('[') || !host.contains(':'));
            Some(Self { spec: spec(host).filter(|_| plain)?, board: Some(board.parse().ok()?) })
        };
        whole.or_else(with_board).ok_or(Error::Invalid(FORMS))
    }
}

fn mac(text: &str) -> Option<Mac> {
    let is_pair = |pair: &str| pair.len() == 2 && pair.bytes().all(|byte| byte.is_ascii_hexdigit());
    let byte = |pair: &str| u8::from_str_radix(pair, 16).ok().filter(|_| is_pair(pair));
    text.split(':').map(byte).collect::<Option<Vec<u8>>>()?.try_into().ok().map(Mac)
}

fn spec(text: &str) -> Option<HostSpec> {
    if let Some(inner) = text.strip_prefix('[') {
        return inner.strip_suffix(']')?.parse().ok().map(|ip: IpAddr| HostSpec::Ip(ip.to_canonical()));
    }
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match text.parse::<IpAddr>() {
        Ok(ip) => Some(HostSpec::Ip(ip.to_canonical())),
        Err(_) => (name.len() <= NAME_MAX && name.split('.').all(is_label)).then(|| HostSpec::Named(text.into())),
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.spec {
            HostSpec::Named(name) => f.write_str(name)?,
            HostSpec::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]")?,
            HostSpec::Ip(ip) => ip.fmt(f)?,
            HostSpec::Nic(nic) => nic.fmt(f)?,
        }
        self.board.map_or(Ok(()), |board| write!(f, ":{board}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_and_written_back() {
        let (named, ip) = (|name: &str| HostSpec::Named(name.into()), |ip: &str| HostSpec::Ip(ip.parse().unwrap()));
        for (text, spec, board) in [
            ("node7", named("node7"), None),
            (" Node-7.example.:12\n", named("Node-7.example."), Some(12)),
            ("ab:01", named("ab"), Some(1)),
            ("10.0.0.2:0", ip("10.0.0.2"), Some(0)),
            ("::ffff:10.0.0.2", ip("10.0.0.2"), None),
            ("fd00::2:1", ip("fd00::2:1"), None),
            ("[fd00::2]:1", ip("fd00::2"), Some(1)),
            ("02:00:5E:10:00:01", HostSpec::Nic(Mac([2, 0, 0x5e, 0x10, 0, 1])), None),
        ] {
            let host = Host { spec, board };
            assert_eq!(text.parse(), Ok(host.clone()));
            assert_eq!(host.to_string().parse(), Ok(host));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let long = "a".repeat(254);
        let boards = ["a:", "a:256", "a:+1", "a:1:2", ":0", "02:00:5e:10:00:01:0", "[::1]0"];
        for text in ["", ".", "a..b", "a b", "é", "a\0", "[a]", "[::1", "2:0:5e:10:0:1", &long].iter().chain(&boards) {
            assert_eq!(text.parse::<Host>(), Err(Error::Invalid(FORMS)), "{text:?}");
        }
    }
}
