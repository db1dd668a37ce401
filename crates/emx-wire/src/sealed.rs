//! The packets of endpoints that have a key. Only their layout is here, and no cryptography.

use crate::cursor::{Cursor, Writer};
use crate::packet::{HEADER, header};
use crate::{EndpointId, Packet, Token, VERSION, marker};

const HELLO: u8 = 0x20;
const WELCOME: u8 = 0x21;
const MISMATCH: u8 = 0x22;
/// Added to the kind of a packet of frames: it is sealed, its contents end in the tag of its train,
/// and they end in padding, whose last byte is its length.
const SEALED: u8 = 0x80;
const HAS_TRAIN: u8 = 0x40;
const PADDED: u8 = 0x20;
/// What the cipher takes at a time.
const BLOCK: usize = 16;

/// What authenticates sealed bytes, or a [`Keyed`] packet.
pub type Tag = [u8; 16];

/// A sealed packet's number, which its sender never gives to another: a lane and a count on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serial(pub u64);

impl Serial {
    const COUNT_BITS: u32 = 56;

    /// `count` has 56 bits, which last 22 years at a hundred million packets a second.
    pub fn new(lane: u8, count: u64) -> Option<Self> {
        (count >> Self::COUNT_BITS == 0).then_some(Self(u64::from(lane) << Self::COUNT_BITS | count))
    }

    /// Packets on one lane take one route, and so arrive nearly in order.
    pub fn lane(self) -> u8 {
        (self.0 >> Self::COUNT_BITS) as u8
    }

    /// Counts up on each lane.
    pub fn count(self) -> u64 {
        self.0 & ((1 << Self::COUNT_BITS) - 1)
    }
}

/// A sealed packet of frames. Nothing in it can be trusted yet.
#[derive(Clone, Copy, Debug)]
pub struct Sealed<'a> {
    /// In clear, and covered by the tag.
    pub header: &'a [u8; HEADER],
    /// What a plain packet has between its header and its check, encrypted.
    pub contents: &'a [u8],
    /// Its number.
    pub serial: Serial,
    /// Its tag.
    pub tag: Tag,
}

impl<'a> Sealed<'a> {
    /// What takes the place of the check: the serial and the tag.
    pub const TRAILER: usize = size_of::<Serial>() + size_of::<Tag>();

    /// The sealed packet at the start of `bytes`, if that is one.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header @ &[first, kind, low, high, ..] = bytes.first_chunk::<HEADER>()?;
        if first != marker(VERSION) || kind & SEALED == 0 {
            return None;
        }
        let rest = bytes.get(HEADER..u16::from_le_bytes([low, high]).into())?;
        let (rest, &tag) = rest.split_last_chunk()?;
        let (contents, &serial) = rest.split_last_chunk()?;
        Some(Self { header, contents, serial: Serial(u64::from_le_bytes(serial)), tag })
    }

    /// Its whole length.
    #[inline]
    pub fn size(&self) -> usize {
        HEADER + self.contents.len() + Self::TRAILER
    }

    /// The session that it claims to belong to.
    #[inline]
    pub fn token(&self) -> Token {
        Token(u64::from_le_bytes(std::array::from_fn(|at| self.header[4 + at])))
    }

    /// Whether a train follows it.
    #[inline]
    pub fn has_train(&self) -> bool {
        self.header[1] & HAS_TRAIN != 0
    }

    /// Reads the decrypted contents: the packet, and the tag of its train.
    #[inline]
    pub fn read<'b>(&self, opened: &'b [u8]) -> Option<(Packet<'b>, Option<Tag>)> {
        let padding = if self.header[1] & PADDED == 0 { 0 } else { usize::from(*opened.last()?) };
        let opened = &opened[..opened.len().checked_sub(padding)?];
        let (frames, tag) = match self.has_train() {
            true => opened.split_last_chunk().map(|(frames, &tag)| (frames, Some(tag)))?,
            false => (opened, None),
        };
        let kind = self.header[1] & !(SEALED | HAS_TRAIN | PADDED);
        Some((Packet::contents(kind, self.token().0, Cursor(frames))?, tag))
    }

    /// Pads the packet of `len` bytes at the start of `bytes`, which is not sealed yet and has no
    /// train, and returns its new length. A partial block costs more time than several whole ones.
    #[inline]
    pub fn pad(bytes: &mut [u8], len: usize) -> usize {
        let end = len - Self::TRAILER;
        let padding = (end - HEADER).next_multiple_of(BLOCK) - (end - HEADER);
        if padding > 0 {
            // What is too much lands in the trailer, which is yet to be written.
            bytes[end..][..BLOCK].fill(padding as u8);
            bytes[1] |= PADDED;
            bytes[2..4].copy_from_slice(&((len + padding) as u16).to_le_bytes());
        }
        len + padding
    }

    /// Seals the first of `packets`, which was ended with [`crate::Check::Sealed`], and returns
    /// its length. `encrypt` is given the header and the contents.
    #[inline]
    pub fn write(
        packets: &mut [u8],
        serial: Serial,
        train: Option<Tag>,
        encrypt: impl FnOnce(&[u8], &mut [u8]) -> Option<Tag>,
    ) -> Option<usize> {
        let len = u16::from_le_bytes([packets[2], packets[3]]).into();
        let (header, rest) = packets[..len].split_at_mut(HEADER);
        let (contents, trailer) = rest.split_at_mut(rest.len() - Self::TRAILER);
        header[1] |= SEALED;
        if let Some(tag) = train {
            header[1] |= HAS_TRAIN;
            *contents.last_chunk_mut()? = tag;
        }
        let mut out = Writer::new(trailer);
        out.put(&serial.0.to_le_bytes());
        out.put(&encrypt(header, contents)?);
        Some(len)
    }
}

/// How two endpoints differ over the key, as seen by the one that was greeted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// Only the greeted endpoint has a key.
    KeyWanted = 1,
    /// Only the greeter has.
    KeyUnwanted = 2,
    /// They have different keys.
    OtherKey = 3,
}

/// A step of the handshake where either end has a key.
#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// The first Noise message, whose payload is a [`crate::Handshake::Hello`].
    Hello {
        /// The endpoint that is meant.
        to: EndpointId,
        /// Who asks.
        from: EndpointId,
        /// What an answer must carry.
        token: Token,
        /// The message.
        noise: &'a [u8],
    },
    /// The second Noise message, whose payload is the answer to that.
    Welcome(Token, &'a [u8]),
    /// Turns a hello away.
    Mismatch(Token, Mismatch),
}

impl Step<'_> {
    /// Writes a [`Keyed`] packet, to be ended by [`crate::finish`]. `prove` makes its proof.
    pub fn write(&self, out: &mut Writer<'_>, prove: impl FnOnce(&Keyed<'_>) -> Tag) {
        let (kind, name) = match *self {
            Self::Hello { to, .. } => (HELLO, to.0),
            Self::Welcome(token, _) => (WELCOME, token.0),
            Self::Mismatch(token, _) => (MISMATCH, token.0),
        };
        header(out, kind, name);
        match *self {
            Self::Hello { from, token, noise, .. } => {
                out.put(&from.0.to_le_bytes());
                out.put(&token.0.to_le_bytes());
                out.put(noise);
            }
            Self::Welcome(_, noise) => out.put(noise),
            Self::Mismatch(_, mismatch) => out.put(&[mismatch as u8]),
        }
        let proof = prove(&Keyed { kind, name, body: &out.written()[HEADER..], proof: &Tag::default() });
        out.put(&proof);
    }
}

/// A [`Step`], with proof that its sender has the greeted endpoint's address.
#[derive(Clone, Copy, Debug)]
pub struct Keyed<'a> {
    kind: u8,
    name: u64,
    body: &'a [u8],
    /// Made from [`Keyed::proven`] and the secret of the greeted endpoint.
    pub proof: &'a Tag,
}

impl<'a> Keyed<'a> {
    pub(crate) fn read(kind: u8, name: u64, cursor: Cursor<'a>) -> Option<Self> {
        let (body, proof) = cursor.0.split_last_chunk()?;
        Some(Self { kind, name, body, proof }).filter(|keyed| keyed.step().is_some())
    }

    /// All that the proof covers.
    pub fn proven(&self) -> Vec<u8> {
        [&[marker(VERSION), self.kind][..], &self.name.to_le_bytes(), self.body].concat()
    }

    /// What it says.
    pub fn step(&self) -> Option<Step<'a>> {
        let (name, mut cursor) = (self.name, Cursor(self.body));
        Some(match self.kind {
            HELLO => {
                let (from, token) = (EndpointId(cursor.u64()?), Token(cursor.u64()?));
                Step::Hello { to: EndpointId(name), from, token, noise: cursor.0 }
            }
            WELCOME => Step::Welcome(Token(name), self.body),
            MISMATCH => {
                let (code, known) = (cursor.u8()?, [Mismatch::KeyWanted, Mismatch::KeyUnwanted, Mismatch::OtherKey]);
                Step::Mismatch(Token(name), known.into_iter().find(|&known| known as u8 == code)?)
            }
            _ => return None,
        })
    }
}
