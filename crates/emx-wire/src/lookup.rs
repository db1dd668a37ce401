//! The packets that turn a name into an address. They go to ports of their own, never to an engine.

use crate::cursor::{Cursor, Writer};
use crate::handshake::{read_host, write_host};
use crate::packet::{HEADER, REFUSAL, header};
use crate::{Address, Check, Mac, VERSION, finish, marker, version_of};

const SEEK: u8 = 6;
const ANSWER: u8 = 7;
const SEALED_SEEK: u8 = 8;
const SEALED_ANSWER: u8 = 9;
const REJECT: u8 = 10;
const USER_SEEK: u8 = 11;

const CHECK: Check = Check::Crc32c;
/// A seek is padded to this, which no answer exceeds.
const SEEK_LEN: usize = 208;
/// Room for any of these packets.
pub const PACKET_MAX: usize = 256;

/// The UDP port that all the listeners of a host share.
pub const SHARED_PORT: u16 = 17_699;
/// The numbers below this have the ports after [`SHARED_PORT`]. Each of the others is its own port.
pub const LOW_NUMBERS: u16 = 1024;

/// A seeker's ephemeral X25519 key.
pub type PublicKey = [u8; 32];
/// A listener's ephemeral key, and its address, encrypted for one seeker, with a tag.
pub type Grant = [u8; size_of::<PublicKey>() + Address::LEN + 16];

/// The UDP port at which the listener with `number` answers.
pub fn port_of(number: u16) -> u16 {
    if number < LOW_NUMBERS { SHARED_PORT + 1 + number } else { number }
}

/// A listener's name, apart from its host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NameRecord {
    /// The board's Ethernet address.
    pub nic: Mac,
    /// The board's place among its host's.
    pub board: u8,
    /// No other listener on the host has it.
    pub number: u16,
}

impl NameRecord {
    pub(crate) const LEN: u8 = 9;

    pub(crate) fn write(&self, out: &mut Writer<'_>) {
        out.put(&self.nic.0);
        out.put(&[self.board]);
        out.put(&self.number.to_le_bytes());
    }

    pub(crate) fn read(cursor: &mut Cursor<'_>) -> Option<Self> {
        Some(Self { nic: Mac(cursor.array()?), board: cursor.u8()?, number: cursor.u16()? })
    }
}

/// Which host is to answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Who {
    /// Whichever gets the packet.
    Any,
    /// The one with this name.
    Named(String),
    /// The one with this board.
    Nic(Mac),
}

/// A question to listeners.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seek {
    /// The host.
    pub who: Who,
    /// The board, or any.
    pub board: Option<u8>,
    /// The listener, or any.
    pub number: Option<u16>,
    /// Asks for the listener's address, with its service id. It is never broadcast.
    pub request: Option<(u32, PublicKey)>,
    /// In a frame: whether the seeker could send UDP on that wire, by IPv4 and by IPv6.
    pub has_ip: [bool; 2],
}

/// What a listener knows of the one that is sought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is open on this host.
    Open,
    /// The host has no such board.
    NoBoard,
    /// Nothing on the host has the number.
    Vacant,
    /// It listens on another board.
    OtherBoard,
    /// Its service id is another.
    WrongService,
    /// The service id is right.
    Granted(Grant),
}

/// A listener's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// Its host's name. What is read is short, and safe to print.
    pub host: String,
    /// The board that was sought, or else its own, and its own number.
    pub record: NameRecord,
    /// Whether the listener that was sought is there.
    pub verdict: Verdict,
}

/// Why a listener does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reject {
    /// It has a key file, and the seeker has none.
    KeyWanted = 1,
    /// It has none, and the seeker has one.
    NoKey,
    /// The two have different ones.
    OtherKey,
    /// The seeker is on a network that it does not allow.
    Network,
    /// The seeker has another user's key.
    OtherUser,
    /// It could not load its own user's key.
    NoUserKey,
    /// The seeker has proved no key, and is not trusted without one.
    Stranger,
}

/// A packet of a lookup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// To a listener.
    Seek(Seek),
    /// From one.
    Answer(Answer),
    /// A seek, as a whole packet, encrypted under a key file's key.
    SealedSeek(Vec<u8>),
    /// The same under the user's key.
    UserSeek(Vec<u8>),
    /// An answer, encrypted under the key that the seek was.
    SealedAnswer(Vec<u8>),
    /// From the listener with this number. Anyone on the way could forge it.
    Reject(u16, Reject),
}

impl Lookup {
    /// The ticket, which an answer repeats from its seek, and the packet. Padding may follow it.
    pub fn parse(bytes: &[u8]) -> Option<(u64, Self)> {
        let mut cursor = Cursor(bytes);
        let (first, kind, len, ticket) = (cursor.u8()?, cursor.u8()?, usize::from(cursor.u16()?), cursor.u64()?);
        let (checked, found) = bytes.get(..len).filter(|_| len <= PACKET_MAX)?.split_last_chunk()?;
        (first == marker(VERSION) && CHECK.of(checked) == Some(*found)).then_some(())?;
        let mut cursor = Cursor(checked.get(HEADER..)?);
        let packet = match kind {
            SEEK if len >= SEEK_LEN => Self::Seek(Seek::read(&mut cursor)?),
            ANSWER => Self::Answer(Answer::read(&mut cursor)?),
            SEALED_SEEK if len >= SEEK_LEN => Self::SealedSeek(cursor.0.to_vec()),
            USER_SEEK if len >= SEEK_LEN => Self::UserSeek(cursor.0.to_vec()),
            SEALED_ANSWER => Self::SealedAnswer(cursor.0.to_vec()),
            REJECT => {
                let (number, why) = (cursor.u16()?, cursor.u8()?);
                use Reject::*;
                let all = [KeyWanted, NoKey, OtherKey, Network, OtherUser, NoUserKey, Stranger];
                Self::Reject(number, all.into_iter().find(|&each| each as u8 == why)?)
            }
            _ => return None,
        };
        Some((ticket, packet))
    }

    /// The whole packet. What is sealed must leave it within [`PACKET_MAX`].
    pub fn write(&self, ticket: u64) -> Vec<u8> {
        let mut bytes = [0; PACKET_MAX];
        let mut out = Writer::new(&mut bytes);
        match self {
            Self::Seek(seek) => {
                header(&mut out, SEEK, ticket);
                seek.write(&mut out);
                out.reserve(SEEK_LEN - CHECK.size() - out.position());
            }
            Self::Answer(answer) => {
                header(&mut out, ANSWER, ticket);
                answer.write(&mut out);
            }
            Self::SealedSeek(sealed) | Self::UserSeek(sealed) | Self::SealedAnswer(sealed) => {
                let kind = match self {
                    Self::SealedSeek(_) => SEALED_SEEK,
                    Self::UserSeek(_) => USER_SEEK,
                    _ => SEALED_ANSWER,
                };
                header(&mut out, kind, ticket);
                out.put(sealed);
            }
            Self::Reject(number, why) => {
                header(&mut out, REJECT, ticket);
                out.put(&number.to_le_bytes());
                out.put(&[*why as u8]);
            }
        }
        finish(&mut out, CHECK);
        out.written().to_vec()
    }
}

/// A packet of another wire version, of which only the header can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OtherVersion {
    /// That version.
    pub version: u8,
    /// The ticket.
    pub ticket: u64,
    /// Whether it asks, and does not answer.
    pub is_seek: bool,
}

impl OtherVersion {
    /// `None` for a packet of this version.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(bytes);
        let (version, kind, _, ticket) = (version_of(cursor.u8()?)?, cursor.u8()?, cursor.u16()?, cursor.u64()?);
        let is_seek = matches!(kind, SEEK | SEALED_SEEK | USER_SEEK);
        (version != VERSION).then_some(Self { version, ticket, is_seek })
    }

    /// Tells a seeker of another version this one.
    pub fn refusal(&self) -> Vec<u8> {
        let mut bytes = [0; HEADER];
        let mut out = Writer::new(&mut bytes);
        header(&mut out, REFUSAL, self.ticket);
        finish(&mut out, Check::None);
        bytes.to_vec()
    }
}

impl Seek {
    fn write(&self, out: &mut Writer<'_>) {
        let flags =
            [self.board.is_some(), self.number.is_some(), self.request.is_some(), self.has_ip[0], self.has_ip[1]];
        let (service, public_key) = self.request.unwrap_or_default();
        out.put(&[flags.iter().rfold(0, |bits, &flag| bits << 1 | u8::from(flag)), self.board.unwrap_or(0)]);
        out.put(&self.number.unwrap_or(0).to_le_bytes());
        out.put(&service.to_le_bytes());
        out.put(&public_key);
        match &self.who {
            Who::Any => out.put(&[0]),
            Who::Named(host) => {
                out.put(&[1]);
                write_host(out, host);
            }
            Who::Nic(nic) => {
                out.put(&[2]);
                out.put(&nic.0);
            }
        }
    }

    fn read(cursor: &mut Cursor<'_>) -> Option<Self> {
        let (flags, board, number) = (cursor.u8()?, cursor.u8()?, cursor.u16()?);
        let request = (cursor.u32()?, cursor.array()?);
        let who = match cursor.u8()? {
            0 => Who::Any,
            1 => Who::Named(read_host(cursor)?),
            2 => Who::Nic(Mac(cursor.array()?)),
            _ => return None,
        };
        let has = |bit: u8| flags & bit != 0;
        let (board, number, request) = (has(1).then_some(board), has(2).then_some(number), has(4).then_some(request));
        Some(Self { who, board, number, request, has_ip: [has(8), has(16)] })
    }
}

impl Answer {
    fn write(&self, out: &mut Writer<'_>) {
        self.record.write(out);
        write_host(out, &self.host);
        out.put(&[match self.verdict {
            Verdict::Open => 0,
            Verdict::NoBoard => 1,
            Verdict::Vacant => 2,
            Verdict::OtherBoard => 3,
            Verdict::WrongService => 4,
            Verdict::Granted(_) => 5,
        }]);
        if let Verdict::Granted(grant) = &self.verdict {
            out.put(grant);
        }
    }

    fn read(cursor: &mut Cursor<'_>) -> Option<Self> {
        let (record, host) = (NameRecord::read(cursor)?, read_host(cursor)?);
        let verdict = match cursor.u8()? {
            0 => Verdict::Open,
            1 => Verdict::NoBoard,
            2 => Verdict::Vacant,
            3 => Verdict::OtherBoard,
            4 => Verdict::WrongService,
            5 => Verdict::Granted(cursor.array()?),
            _ => return None,
        };
        Some(Self { host, record, verdict })
    }
}
