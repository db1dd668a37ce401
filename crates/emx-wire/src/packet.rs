//! Packets: a header, contents and a check.

use crate::cursor::{Cursor, Writer};
use crate::{Challenge, Check, EndpointId, Frames, Keyed, VERSION, marker, version_of};

const HELLO: u8 = 0;
const WELCOME: u8 = 1;
pub(crate) const REFUSAL: u8 = 2;
const PLAIN: u8 = 3;
const NUMBERED: u8 = 4;
/// Numbered, and to be acknowledged at once.
const URGENT: u8 = 5;
pub(crate) const CHALLENGE: u8 = 12;
pub(crate) const RESPONSE: u8 = 13;
const VACANT: u8 = 15;

/// The marker, the kind, the length and a token or id.
pub(crate) const HEADER: usize = 12;

/// Chosen by a packet's receiver, to find the peer by and to keep strangers out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

/// A packet's place on its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// The sender's number for the path.
    pub path: u8,
    /// The low bits of the packet's number, which is never reused.
    pub number: u32,
    /// How far back the oldest packet is whose fate the sender still wants to learn. `u16::MAX`
    /// stands for that or more.
    pub reach: u16,
    /// Whether the sender wants an ack at once.
    pub urgent: bool,
}

impl Sequence {
    /// The length of a numbered packet's header.
    pub const HEADER: usize = HEADER + 7;
}

/// A packet that has passed its check.
#[derive(Clone, Debug)]
pub enum Packet<'a> {
    /// To this endpoint: a [`crate::Handshake`] that asks for a session, encrypted under that endpoint's secret.
    Hello(EndpointId, &'a [u8]),
    /// From this endpoint: its answer to a hello, encrypted likewise.
    Welcome(EndpointId, &'a [u8]),
    /// Validates a path.
    Challenge(Challenge),
    /// The handshake, where either end has a key.
    Keyed(Keyed<'a>),
    /// Answers a packet for an endpoint that is not at this port. Anyone on the way could forge it.
    Vacant(Quote),
    /// Everything after the handshake.
    Frames {
        /// From the receiver's greeting.
        token: Token,
        /// Present where the packet is to be acknowledged.
        sequence: Option<Sequence>,
        /// The contents.
        frames: Frames<'a>,
    },
}

/// Whom a packet was for: the id in a hello, and the token in any other. Only one who has seen
/// the packet knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quote(pub u64);

impl Quote {
    /// From the first bytes of a packet, as an ICMP error gives them back.
    pub fn of(start: &[u8]) -> Option<Self> {
        let [first, kind, _, _, name @ ..] = *start.first_chunk::<HEADER>()?;
        let is_quoted = !matches!(kind, WELCOME | REFUSAL | CHALLENGE | RESPONSE | VACANT);
        (first == marker(VERSION) && is_quoted).then_some(Self(u64::from_le_bytes(name)))
    }

    /// Writes a [`Packet::Vacant`], to be ended by [`finish`]. No packet is shorter.
    pub fn vacant(self, out: &mut Writer<'_>) {
        header(out, VACANT, self.0);
    }
}

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// They are not emx's.
    Foreign,
    /// There are fewer than they claim.
    Cut,
    /// They fail their check, or make no sense.
    Corrupt,
    /// A hello of another version. Its first twelve bytes mean the same in all.
    OtherHello(EndpointId),
    /// The answer of another version to our hello, with that version.
    Refusal(EndpointId, u8),
    /// Anything else of another version.
    OtherVersion,
}

impl<'a> Packet<'a> {
    /// The packet at the start of `bytes`, and its length.
    #[inline]
    pub fn parse(bytes: &'a [u8], check: Check) -> Result<(Self, usize), Damage> {
        let mut cursor = Cursor(bytes);
        let version = version_of(cursor.u8().ok_or(Damage::Cut)?).ok_or(Damage::Foreign)?;
        let (Some(kind), Some(len), Some(name)) = (cursor.u8(), cursor.u16(), cursor.u64()) else {
            return Err(if version == VERSION { Damage::Cut } else { Damage::OtherVersion });
        };
        if version != VERSION {
            return Err(match kind {
                HELLO => Damage::OtherHello(EndpointId(name)),
                REFUSAL => Damage::Refusal(EndpointId(name), version),
                _ => Damage::OtherVersion,
            });
        }
        let whole = bytes.get(..usize::from(len)).ok_or(Damage::Cut)?;
        if whole.len() < HEADER + check.size() {
            return Err(Damage::Corrupt);
        }
        let (checked, found) = whole.split_at(whole.len() - check.size());
        if check.of(checked).is_some_and(|expected| expected != found) {
            return Err(Damage::Corrupt);
        }
        let packet = Self::contents(kind, name, Cursor(&checked[HEADER..])).ok_or(Damage::Corrupt)?;
        Ok((packet, whole.len()))
    }

    #[inline]
    pub(crate) fn contents(kind: u8, name: u64, mut cursor: Cursor<'a>) -> Option<Self> {
        let sequence = match kind {
            PLAIN => None,
            NUMBERED | URGENT => Some(Sequence {
                path: cursor.u8()?,
                number: cursor.u32()?,
                reach: cursor.u16()?,
                urgent: kind == URGENT,
            }),
            _ => return Self::handshake(kind, name, cursor),
        };
        Some(Self::Frames { token: Token(name), sequence, frames: Frames(cursor) })
    }

    #[cold]
    fn handshake(kind: u8, name: u64, cursor: Cursor<'a>) -> Option<Self> {
        match kind {
            HELLO => Some(Self::Hello(EndpointId(name), cursor.0)),
            WELCOME => Some(Self::Welcome(EndpointId(name), cursor.0)),
            CHALLENGE | RESPONSE => Challenge::read(EndpointId(name), kind == RESPONSE, cursor).map(Self::Challenge),
            VACANT => Some(Self::Vacant(Quote(name))),
            _ => Keyed::read(kind, name, cursor).map(Self::Keyed),
        }
    }

    /// Writes a [`Packet::Hello`], to be ended by [`finish`].
    pub fn put_hello(out: &mut Writer<'_>, to: EndpointId, encrypted: &[u8]) {
        header(out, HELLO, to.0);
        out.put(encrypted);
    }

    /// Writes a [`Packet::Welcome`], to be ended by [`finish`].
    pub fn put_welcome(out: &mut Writer<'_>, from: EndpointId, encrypted: &[u8]) {
        header(out, WELCOME, from.0);
        out.put(encrypted);
    }
}

#[inline]
pub(crate) fn header(out: &mut Writer<'_>, kind: u8, name: u64) {
    out.put(&[marker(VERSION), kind, 0, 0]);
    out.put(&name.to_le_bytes());
}

/// Starts a packet of frames, in an empty writer.
#[inline]
pub fn begin(out: &mut Writer<'_>, token: Token, sequence: Option<Sequence>) {
    let Some(sequence) = sequence else { return header(out, PLAIN, token.0) };
    header(out, if sequence.urgent { URGENT } else { NUMBERED }, token.0);
    out.put(&[sequence.path]);
    out.put(&sequence.number.to_le_bytes());
    out.put(&sequence.reach.to_le_bytes());
}

/// Ends a packet with its length and its check.
#[inline]
pub fn finish(out: &mut Writer<'_>, check: Check) {
    let len = (out.position() + check.size()) as u16;
    out.written()[2..4].copy_from_slice(&len.to_le_bytes());
    check.put(out);
}

/// What endpoint `id` answers to a hello of another version. It is never longer than that hello.
pub fn refusal(id: EndpointId) -> [u8; HEADER] {
    let mut bytes = [0; HEADER];
    let mut out = Writer::new(&mut bytes);
    header(&mut out, REFUSAL, id.0);
    finish(&mut out, Check::None);
    bytes
}
