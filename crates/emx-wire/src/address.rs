//! An endpoint's address: who it is, the secret that admits a peer, and a few ways to reach it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::VERSION;
use crate::cursor::Cursor;

/// An endpoint's identity: random, and new at each open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EndpointId(pub u64);

impl EndpointId {
    /// What stands for a port in raw frames.
    pub fn raw_port(self) -> u32 {
        self.0 as u32
    }
}

impl fmt::Display for EndpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What a peer proves that it knows. Anybody who was given the address does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Secret(pub [u8; 12]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A hint that two endpoints share a kernel and a network namespace. Two hosts may have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostId(pub u32);

/// An Ethernet address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// As a NIC id, whose lowest byte is the address's last.
    pub fn to_bits(self) -> u64 {
        self.0.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    /// From the low 48 bits.
    pub fn from_bits(bits: u64) -> Self {
        let [_, _, mac @ ..] = bits.to_be_bytes();
        Self(mac)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

/// One way to reach an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Locator {
    /// By UDP, at the address's port.
    Ip(IpAddr),
    /// By raw frames.
    Mac(Mac),
}

impl Locator {
    /// The locator's two-bit kind and its bytes.
    pub(crate) fn with_bytes<T>(&self, then: impl FnOnce(u8, &[u8]) -> T) -> T {
        match self {
            Self::Ip(IpAddr::V4(ip)) => then(1, &ip.octets()),
            Self::Ip(IpAddr::V6(ip)) => then(2, &ip.octets()),
            Self::Mac(mac) => then(3, &mac.0),
        }
    }

    pub(crate) fn read(kind: u8, cursor: &mut Cursor<'_>) -> Option<Self> {
        match kind {
            1 => cursor.array::<4>().map(|ip| Self::Ip(ip.into())),
            2 => cursor.array::<16>().map(|ip| Self::Ip(ip.into())),
            3 => cursor.array().map(|mac| Self::Mac(Mac(mac))),
            _ => None,
        }
    }
}

/// Why bytes or text are not an address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    /// The wrong number of bytes.
    #[error("it has {0} bytes, and an emx address has {len}", len = Address::LEN)]
    Length(usize),
    /// Text of the wrong form.
    #[error("an emx address is \"emx:\" followed by {} hexadecimal digits", 2 * Address::LEN)]
    Text,
    /// Bytes that no endpoint made, or that were changed since.
    #[error("it is damaged, or is not an emx address; pass the endpoint's address on unchanged")]
    Damaged,
    /// Made by a release that this one cannot talk to.
    #[error("it is for wire version {0}, and this emx speaks version {VERSION}; run the same emx on every host")]
    Version(u8),
}

/// All that a peer needs to reach an endpoint. Whoever has it may send to that endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address([u8; Self::LEN]);

const ID: usize = 1;
const SECRET: usize = 9;
const HOST: usize = 21;
const PORT: usize = 23;
const LOCATORS: usize = 25;
const CHECK: usize = 46;

// An IPv4 address is written as it is. No host has one that starts with 0 or is multicast, so those first bytes are tags.
const END: u8 = 0;
/// The next locator is the only one, and the session is confined to it.
const CONFINED: u8 = 0xe0;
/// The low bits of this tag say which bytes, one or two, differ from the last IPv4 address. Those follow.
const CHANGED: u8 = 0xe0;
const IPV6: u8 = 0xee;
const MAC: u8 = 0xef;

impl Address {
    /// The most that every user of libfabric leaves room for.
    pub const LEN: usize = 48;

    /// Keeps those of the first `locators` that fit; the handshake tells the rest.
    pub fn new(id: EndpointId, secret: Secret, host: HostId, port: u16, locators: &[Locator]) -> Self {
        let mut bytes = [0; Self::LEN];
        bytes[0] = crate::marker(VERSION);
        bytes[ID..SECRET].copy_from_slice(&id.0.to_le_bytes());
        bytes[SECRET..HOST].copy_from_slice(&secret.0);
        bytes[HOST..PORT].copy_from_slice(&(host.0 as u16).to_le_bytes());
        bytes[PORT..LOCATORS].copy_from_slice(&port.to_le_bytes());
        let (mut at, mut last) = (LOCATORS, [0; 4]);
        for locator in locators {
            let written = write_locator(locator, last);
            if let Some(room) = bytes[at..CHECK].get_mut(..written.len()).filter(|room| !room.is_empty()) {
                room.copy_from_slice(&written);
                at += written.len();
                last = if let Locator::Ip(IpAddr::V4(ip)) = locator { ip.octets() } else { last };
            }
        }
        Self::checked(bytes)
    }

    fn checked(mut bytes: [u8; Self::LEN]) -> Self {
        let check = check(&bytes);
        bytes[CHECK..].copy_from_slice(&check);
        Self(bytes)
    }

    /// The same endpoint, to be reached at `locator` alone, whatever else it tells of itself.
    pub fn confined_to(&self, locator: Locator) -> Self {
        let Self(mut bytes) = Self::new(self.id(), self.secret(), self.host(), self.port(), &[locator]);
        bytes.copy_within(LOCATORS..CHECK - 1, LOCATORS + 1);
        bytes[LOCATORS] = CONFINED;
        Self::checked(bytes)
    }

    /// What [`Address::confined_to`] was given.
    pub fn confinement(&self) -> Option<Locator> {
        self.locators().next().filter(|_| self.0[LOCATORS] == CONFINED)
    }

    /// Checks bytes that came from [`Address::as_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, AddressError> {
        let version = bytes.first().and_then(|&first| crate::version_of(first));
        if let Some(other) = version.filter(|&version| version != VERSION) {
            return Err(AddressError::Version(other));
        }
        let bytes: [u8; Self::LEN] = bytes.try_into().map_err(|_| AddressError::Length(bytes.len()))?;
        (version.is_some() && bytes[CHECK..] == check(&bytes)).then_some(Self(bytes)).ok_or(AddressError::Damaged)
    }

    /// The form that is handed to peers.
    pub fn as_bytes(&self) -> &[u8; Self::LEN] {
        &self.0
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|i| self.0[at + i])
    }

    /// The endpoint's identity.
    pub fn id(&self) -> EndpointId {
        EndpointId(u64::from_le_bytes(self.field(ID)))
    }

    /// What a peer must know to be admitted.
    pub fn secret(&self) -> Secret {
        Secret(self.field(SECRET))
    }

    /// Where the endpoint runs. An address keeps only the low half.
    pub fn host(&self) -> HostId {
        HostId(u16::from_le_bytes(self.field(HOST)).into())
    }

    /// Whether the endpoint may run on `host`.
    pub fn is_on(&self, host: HostId) -> bool {
        self.host().0 as u16 == host.0 as u16
    }

    /// The endpoint's UDP port, or 0 where it uses no UDP.
    pub fn port(&self) -> u16 {
        u16::from_le_bytes(self.field(PORT))
    }

    /// The ways to reach the endpoint from another host.
    pub fn locators(&self) -> impl Iterator<Item = Locator> + '_ {
        let is_confined = self.0[LOCATORS] == CONFINED;
        let (mut cursor, mut last) = (Cursor(&self.0[LOCATORS + usize::from(is_confined)..CHECK]), [0; 4]);
        std::iter::from_fn(move || read_locator(&mut cursor, &mut last)).fuse().take(if is_confined {
            1
        } else {
            CHECK
        })
    }
}

/// `last` is the IPv4 address before it, or zeros. An address that no host can have gives nothing.
fn write_locator(locator: &Locator, last: [u8; 4]) -> Vec<u8> {
    match locator {
        Locator::Mac(mac) => [&[MAC][..], &mac.0].concat(),
        Locator::Ip(IpAddr::V6(ip)) => [&[IPV6][..], &ip.octets()].concat(),
        Locator::Ip(IpAddr::V4(ip)) if ip.is_multicast() || ip.octets()[0] == END => Vec::new(),
        Locator::Ip(IpAddr::V4(ip)) => {
            let octets = ip.octets();
            let changed = || (0..4).filter(|&at| octets[at] != last[at]);
            if last == [0; 4] || !(1..=2).contains(&changed().count()) {
                return octets.into();
            }
            let tag = changed().fold(CHANGED, |tag, at| tag | 1 << at);
            [tag].into_iter().chain(changed().map(|at| octets[at])).collect()
        }
    }
}

fn read_locator(cursor: &mut Cursor<'_>, last: &mut [u8; 4]) -> Option<Locator> {
    match cursor.array()? {
        [END | CONFINED] => return None,
        [IPV6] => return cursor.array::<16>().map(|ip| Locator::Ip(ip.into())),
        [MAC] => return cursor.array().map(|mac| Locator::Mac(Mac(mac))),
        [tag] if tag & 0xf0 == CHANGED => {
            for at in (0..4).filter(|at| tag >> at & 1 != 0) {
                [last[at]] = cursor.array()?;
            }
        }
        [first] => *last = cursor.array().map(|[b, c, d]| [first, b, c, d])?,
    }
    Some(Locator::Ip((*last).into()))
}

/// Catches an address that was mistyped or cut, before it costs a timeout.
fn check(bytes: &[u8; Address::LEN]) -> [u8; 2] {
    (crc_fast::crc32_iscsi(&bytes[..CHECK]) as u16).to_le_bytes()
}

/// The text form, secret included.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "emx:{}", hex::encode(self.0))
    }
}

/// Leaves the secret out.
impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let locators: Vec<Locator> = self.locators().collect();
        write!(f, "Address({}, port {}, {locators:?})", self.id(), self.port())
    }
}

/// Letter case and surrounding white space don't matter.
impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim().to_ascii_lowercase();
        let bytes = text.strip_prefix("emx:").and_then(|digits| hex::decode(digits).ok()).ok_or(AddressError::Text)?;
        Self::from_bytes(&bytes).map_err(|why| if let AddressError::Length(_) = why { AddressError::Text } else { why })
    }
}
