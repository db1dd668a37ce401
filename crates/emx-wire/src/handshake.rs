//! What two endpoints tell each other when they meet.

use crate::cursor::{Cursor, Writer};
use crate::{Locator, Token};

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
    /// The greeter's interfaces.
    pub ports: Vec<Port>,
}

impl Greeting {
    /// As many as keep a hello within the smallest packet.
    pub const MAX_PORTS: usize = 48;

    pub(crate) fn write(&self, out: &mut Writer<'_>) {
        let ports = &self.ports[..self.ports.len().min(Self::MAX_PORTS)];
        out.put(&self.token.0.to_le_bytes());
        out.put(&[ports.len() as u8]);
        for port in ports {
            port.locator.with_bytes(|kind, locator| {
                out.put(&[port.rail, kind]);
                out.put(&port.mtu.to_le_bytes());
                out.put(locator);
            });
        }
    }

    /// Leaves what follows the ports unread: that is where a later release adds its own.
    pub(crate) fn read(cursor: &mut Cursor<'_>) -> Option<Self> {
        let token = Token(cursor.u64()?);
        let ports = (0..cursor.u8()?).map(|_| {
            let (rail, kind, mtu) = (cursor.u8()?, cursor.u8()?, cursor.u16()?);
            Some(Port { rail, mtu, locator: Locator::read(kind, cursor)? })
        });
        Some(Self { token, ports: ports.collect::<Option<_>>()? })
    }
}
