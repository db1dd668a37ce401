//! What two endpoints tell each other when they meet.

use crate::cursor::{Cursor, Writer};
use crate::lookup::NameRecord;
use crate::packet::{CHALLENGE, RESPONSE, header};
use crate::{Address, EndpointId, Locator, Token};

/// One address of one of an endpoint's interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// The same for all the ports of one interface.
    pub rail: u8,
    /// The interface's MTU.
    pub mtu: u16,
    /// The address.
    pub locator: Locator,
}

/// The part that a hello and a welcome share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// What packets to the greeter must carry.
    pub token: Token,
    /// The greeter's clock when it began the session, or more. It tells a new hello from a replay.
    pub stamp: u64,
    /// Whether the session is to stay on the network that this comes by.
    pub confined: bool,
    /// The greeter's interfaces.
    pub ports: Vec<Port>,
    /// The name of the greeter's host, for messages. What is read is short, and safe to print.
    pub host: String,
    /// The rest of its name, if it listens.
    pub record: Option<NameRecord>,
}

/// The most that Linux allows a host's name.
const HOST_MAX: usize = 64;
/// The type of the extension that holds a record.
const NAME_RECORD: u8 = 1;

impl Greeting {
    /// As many as keep a hello within the smallest packet.
    pub const MAX_PORTS: usize = 40;

    fn write(&self, out: &mut Writer<'_>) {
        out.put(&self.token.0.to_le_bytes());
        out.put(&self.stamp.to_le_bytes());
        out.put(&[self.confined.into()]);
        write_ports(out, &self.ports);
        write_host(out, &self.host);
        if let Some(record) = &self.record {
            out.put(&[NAME_RECORD, NameRecord::LEN]);
            record.write(out);
        }
    }

    /// Skips the extensions that it does not know: that is where a later release adds its own.
    fn read(cursor: &mut Cursor<'_>) -> Option<Self> {
        let (token, stamp, confined) = (Token(cursor.u64()?), cursor.u64()?, cursor.u8()? & 1 != 0);
        let (ports, host) = (read_ports(cursor)?, read_host(cursor)?);
        let extension = || cursor.array().and_then(|[kind, len]| Some((kind, cursor.bytes(len.into())?)));
        let record = std::iter::from_fn(extension).find(|&(kind, _)| kind == NAME_RECORD);
        Some(Self {
            token,
            stamp,
            confined,
            ports,
            host,
            record: record.and_then(|(_, bytes)| NameRecord::read(&mut Cursor(bytes))),
        })
    }
}

/// What a hello or its answer holds. It is always encrypted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Handshake {
    /// Asks for a session, with the greeter's address.
    Hello(Address, Greeting),
    /// Answers the hello with this token.
    Welcome(Token, Greeting),
    /// Asks for the hello with this token again, with at least this stamp.
    Retry(Token, u64),
}

impl Handshake {
    /// Its bytes.
    pub fn write(&self) -> Vec<u8> {
        let mut bytes = [0; 1024];
        let mut out = Writer::new(&mut bytes);
        match self {
            Self::Hello(from, greeting) => {
                out.put(&[0]);
                out.put(from.as_bytes());
                greeting.write(&mut out);
            }
            Self::Welcome(token, greeting) => {
                out.put(&[1]);
                out.put(&token.0.to_le_bytes());
                greeting.write(&mut out);
            }
            Self::Retry(token, stamp) => {
                out.put(&[2]);
                out.put(&token.0.to_le_bytes());
                out.put(&stamp.to_le_bytes());
            }
        }
        out.written().to_vec()
    }

    /// Zeros may follow it.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let cursor = &mut Cursor(bytes);
        Some(match cursor.u8()? {
            0 => Self::Hello(Address::from_bytes(cursor.bytes(Address::LEN)?).ok()?, Greeting::read(cursor)?),
            1 => Self::Welcome(Token(cursor.u64()?), Greeting::read(cursor)?),
            2 => Self::Retry(Token(cursor.u64()?), cursor.u64()?),
            _ => return None,
        })
    }
}

/// Asks whether a route leads to a peer that has been met, or says that it does. It holds neither token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Challenge {
    /// Its receiver.
    pub to: EndpointId,
    /// Its sender.
    pub from: EndpointId,
    /// Whether it is the answer.
    pub is_response: bool,
    /// The challenger's name for the route.
    pub nonce: u64,
    /// Shows that the sender has both tokens.
    pub proof: u64,
}

impl Challenge {
    /// Writes it, to be ended by [`crate::finish`].
    pub fn write(&self, out: &mut Writer<'_>) {
        header(out, if self.is_response { RESPONSE } else { CHALLENGE }, self.to.0);
        out.put([self.from.0, self.nonce, self.proof].map(u64::to_le_bytes).as_flattened());
    }

    pub(crate) fn read(to: EndpointId, is_response: bool, mut cursor: Cursor<'_>) -> Option<Self> {
        Some(Self { to, from: EndpointId(cursor.u64()?), is_response, nonce: cursor.u64()?, proof: cursor.u64()? })
    }
}

pub(crate) fn write_host(out: &mut Writer<'_>, host: &str) {
    let host = &host.as_bytes()[..host.len().min(HOST_MAX)];
    out.put(&[host.len() as u8]);
    out.put(host);
}

/// What it gives is short, and safe to print.
pub(crate) fn read_host(cursor: &mut Cursor<'_>) -> Option<String> {
    let printable = |&byte: &u8| if byte.is_ascii_alphanumeric() || b".-_".contains(&byte) { byte.into() } else { '?' };
    let len = cursor.u8()?;
    Some(cursor.bytes(len.into())?.iter().take(HOST_MAX).map(printable).collect())
}

/// A list of ports within a frame, which has been checked.
#[derive(Clone, Debug)]
pub struct Ports<'a>(&'a [u8]);

impl<'a> Ports<'a> {
    #[cold]
    pub(crate) fn read(cursor: &mut Cursor<'a>) -> Option<Self> {
        let start = cursor.0;
        read_ports(cursor).map(|_| Self(start))
    }

    /// The ports.
    pub fn to_vec(&self) -> Vec<Port> {
        read_ports(&mut Cursor(self.0)).unwrap_or_default()
    }
}

pub(crate) fn write_ports(out: &mut Writer<'_>, ports: &[Port]) {
    let ports = &ports[..ports.len().min(Greeting::MAX_PORTS)];
    out.put(&[ports.len() as u8]);
    for port in ports {
        port.locator.with_bytes(|kind, locator| {
            out.put(&[port.rail, kind]);
            out.put(&port.mtu.to_le_bytes());
            out.put(locator);
        });
    }
}

fn read_ports(cursor: &mut Cursor<'_>) -> Option<Vec<Port>> {
    let ports = (0..cursor.u8()?).map(|_| {
        let (rail, kind, mtu) = (cursor.u8()?, cursor.u8()?, cursor.u16()?);
        Some(Port { rail, mtu, locator: Locator::read(kind, cursor)? })
    });
    ports.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_hello_reads_back() {
        let port = Port { rail: 1, mtu: 2, locator: Locator::Ip([7; 16].into()) };
        let record = Some(NameRecord { nic: crate::Mac([3; 6]), board: 4, number: 5 });
        let (ports, host) = (vec![port; Greeting::MAX_PORTS], "h".repeat(HOST_MAX));
        let from = Address::new(EndpointId(1), crate::Secret([2; 12]), crate::HostId(3), 4, &[]);
        let hello = Handshake::Hello(from, Greeting { token: Token(1), stamp: 2, confined: true, ports, host, record });
        assert_eq!(Handshake::parse(&[hello.write(), vec![0; 9]].concat()), Some(hello));
    }

    #[test]
    fn a_host_name_cannot_forge_a_line_or_drive_a_terminal() {
        let mut bytes = [0; 200];
        let host = format!("n1.example\n\x1b[2Jé{}", "x".repeat(300));
        Greeting { token: Token(1), stamp: 2, confined: false, ports: Vec::new(), host, record: None }
            .write(&mut Writer::new(&mut bytes));
        let read = Greeting::read(&mut Cursor(&bytes)).unwrap().host;
        assert_eq!(read, format!("n1.example???2J??{}", "x".repeat(47)));
    }
}
