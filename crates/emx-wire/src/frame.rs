//! Frames: what the packets of a session carry.

use crate::cursor::{Cursor, Writer};
use crate::handshake::write_ports;
use crate::{Greeting, Label, Port, Ports, Reply, Request, Space};

const ACK: u8 = 1;
const INLINE: u8 = 2;
const ANNOUNCE: u8 = 3;
const BODY: u8 = 4;
const TRAIN: u8 = 5;
const PULL: u8 = 6;
const WITHDRAW: u8 = 7;
const CREDIT: u8 = 8;
const CLOSE: u8 = 9;
const CLOSED: u8 = 10;
const TAKEN: u8 = 11;
const PORTS: u8 = 12;
const TRANSLATED: u8 = 13;
pub(crate) const REQUEST: u8 = 14;
pub(crate) const REPLY: u8 = 15;
const RESET: u8 = 16;
/// Above the type, the first byte of a frame with a label has its space and whether it has data.
const SPACE_SHIFT: u32 = 5;
pub(crate) const HAS_DATA: u8 = 0x80;

/// A message's place among all those from one endpoint to another. It also names its transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageNumber(pub u64);

/// Where bytes belong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The transfer.
    pub number: MessageNumber,
    /// From the start of its body.
    pub offset: u64,
}

/// Where a peer on the same host may read a body by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The body's address in the sender.
    pub at: u64,
    /// The address of the sender's pass.
    pub pass_at: u64,
    /// The value that the pass has for as long as the offer stands.
    pub pass: u64,
}

/// The envelope of a message whose body travels apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Announce {
    /// Its place in the order.
    pub number: MessageNumber,
    /// What it matches by.
    pub label: Label,
    /// The length of the body.
    pub len: u64,
    /// How much of the body comes unasked.
    pub first: u32,
    /// Whether the sender waits for a [`Frame::Pull`].
    pub pull: bool,
    /// Whether the body is a run of [`Frame::Inline`]s, and the envelope itself matches nothing.
    pub packed: bool,
    /// Whether the sender waits for a [`Frame::Taken`], as it does anyway for a body with an offer.
    pub receipt: bool,
    /// Another way to get the body.
    pub offer: Option<Offer>,
}

/// How much a peer may send unasked, counted from the start of the session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Credit {
    /// Counts up, so that the newest wins.
    pub serial: u64,
    /// The limit on payload.
    pub bytes: u64,
    /// The first message that may not be sent.
    pub messages: MessageNumber,
    /// Whether more bytes may be long in coming, so that bodies that don't fit should stay behind.
    pub tight: bool,
    /// Whether many bytes wait for receives, so that long bodies should wait for their pull.
    pub lags: bool,
}

/// Packets that are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The low bits of the first one's number.
    pub start: u32,
    /// How many.
    pub len: u32,
}

/// An ack's gaps, lowest first.
#[derive(Clone, Debug)]
pub struct Gaps<'a>(Cursor<'a>);

impl Gaps<'_> {
    /// No packet is missing.
    pub const NONE: Self = Self(Cursor(&[]));

    /// Whether none is left.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }
}

impl Iterator for Gaps<'_> {
    type Item = Gap;

    #[inline]
    fn next(&mut self) -> Option<Gap> {
        Some(Gap { start: self.0.u32()?, len: self.0.u32()? })
    }
}

/// Says that all the packets of a path up to `largest` have arrived, but for those in its gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// As the packets' sender numbers it.
    pub path: u8,
    /// The low bits of the highest number seen.
    pub largest: u32,
    /// How many KiB the sender may have in flight on this path's link.
    pub window: u16,
    /// Counts arrivals with a congestion mark, and wraps.
    pub marks: u8,
    /// Whether packets have been seen to overtake each other.
    pub reordered: bool,
    /// Whether several peers share the window.
    pub crowded: bool,
}

impl Ack {
    /// The length of an ack with so many gaps.
    pub const fn size(gaps: usize) -> usize {
        10 + 8 * gaps
    }

    /// Appends the frame. There are fewer than 64 gaps.
    #[inline]
    pub fn write(&self, out: &mut Writer<'_>, gaps: impl ExactSizeIterator<Item = Gap>) {
        out.put(&[
            ACK,
            self.path,
            self.marks,
            gaps.len() as u8 | u8::from(self.crowded) << 6 | u8::from(self.reordered) << 7,
        ]);
        out.put(&self.largest.to_le_bytes());
        out.put(&self.window.to_le_bytes());
        for gap in gaps {
            out.put(&gap.start.to_le_bytes());
            out.put(&gap.len.to_le_bytes());
        }
    }
}

/// One item in a packet.
#[derive(Clone, Debug)]
pub enum Frame<'a> {
    /// What has arrived.
    Ack(Ack, Gaps<'a>),
    /// A whole message, with the low bits of its number.
    Inline(u32, Label, &'a [u8]),
    /// An envelope.
    Announce(Announce),
    /// Part of a body.
    Body(Place, &'a [u8]),
    /// Always last: so many bytes of a body follow the packet, bare, with this hash. On a stream they have none, and a word
    /// other than zero says that they are lent, and that the same word follows them for as long as the loan stands.
    Train(Place, u32, u64),
    /// The message has matched, and its body is wanted up to this offset.
    Pull(MessageNumber, u64),
    /// No more of the message's body will come.
    Withdraw(MessageNumber),
    /// The receive has all that it wants of a body, which will not be read again, or the message waits whole for a receive.
    Taken(MessageNumber),
    /// More may be sent.
    Credit(Credit),
    /// The sender's interfaces have changed to these. The list with the highest serial holds.
    Ports(u32, Ports<'a>),
    /// The receiver's packets come through NAT, so it is for the receiver to keep the way open.
    Translated,
    /// An access to one of the receiver's windows, and its payload.
    Request(Request, &'a [u8]),
    /// The answer to that, and what it fetched.
    Reply(Reply, &'a [u8]),
    /// The sender has delivered all that it will, and is closing.
    Close,
    /// The answer to `Close`.
    Closed,
    /// The sender has given the receiver up, and takes nothing more of this session.
    Reset,
}

/// Each `put_*` appends one frame, or the start of one whose payload the caller appends.
impl Frame<'_> {
    /// The most that an inline frame adds to its payload.
    pub const INLINE_OVERHEAD: usize = 23;
    /// What a body frame adds to its payload.
    pub const BODY_OVERHEAD: usize = 19;
    /// The length of a train frame.
    pub const TRAIN: usize = 29;
    /// The longest frame with no payload and no gaps.
    pub const CONTROL_MAX: usize = 62;
    /// The longest frame of ports.
    pub const PORTS_MAX: usize = 6 + 20 * Greeting::MAX_PORTS;

    /// Starts [`Frame::Inline`].
    #[inline]
    pub fn put_inline(out: &mut Writer<'_>, number: MessageNumber, label: &Label, len: usize) {
        put_label(out, INLINE, label);
        out.put(&(number.0 as u32).to_le_bytes());
        out.put(&(len as u16).to_le_bytes());
    }

    /// Appends [`Frame::Announce`].
    pub fn put_announce(out: &mut Writer<'_>, announce: &Announce) {
        put_label(out, ANNOUNCE, &announce.label);
        put_words(out, [announce.number.0, announce.len]);
        out.put(&announce.first.to_le_bytes());
        let flags = [announce.receipt, announce.packed, announce.offer.is_some(), announce.pull];
        out.put(&[flags.into_iter().fold(0, |byte, flag| byte << 1 | u8::from(flag))]);
        if let Some(offer) = announce.offer {
            put_words(out, [offer.at, offer.pass_at, offer.pass]);
        }
    }

    /// Starts [`Frame::Body`].
    pub fn put_body(out: &mut Writer<'_>, place: Place, len: usize) {
        put_place(out, BODY, place);
        out.put(&(len as u16).to_le_bytes());
    }

    /// Appends [`Frame::Train`].
    pub fn put_train(out: &mut Writer<'_>, place: Place, len: usize, hash: u64) {
        put_place(out, TRAIN, place);
        out.put(&(len as u32).to_le_bytes());
        put_words(out, [hash]);
    }

    /// Appends [`Frame::Pull`].
    pub fn put_pull(out: &mut Writer<'_>, number: MessageNumber, end: u64) {
        out.put(&[PULL]);
        put_words(out, [number.0, end]);
    }

    /// Appends [`Frame::Withdraw`].
    pub fn put_withdraw(out: &mut Writer<'_>, number: MessageNumber) {
        out.put(&[WITHDRAW]);
        put_words(out, [number.0]);
    }

    /// Appends [`Frame::Taken`].
    pub fn put_taken(out: &mut Writer<'_>, number: MessageNumber) {
        out.put(&[TAKEN]);
        put_words(out, [number.0]);
    }

    /// Appends [`Frame::Credit`].
    pub fn put_credit(out: &mut Writer<'_>, credit: &Credit) {
        out.put(&[CREDIT, u8::from(credit.tight), u8::from(credit.lags)]);
        put_words(out, [credit.serial, credit.bytes, credit.messages.0]);
    }

    /// Appends [`Frame::Ports`].
    pub fn put_ports(out: &mut Writer<'_>, serial: u32, ports: &[Port]) {
        out.put(&[PORTS]);
        out.put(&serial.to_le_bytes());
        write_ports(out, ports);
    }

    /// Appends [`Frame::Translated`].
    pub fn put_translated(out: &mut Writer<'_>) {
        out.put(&[TRANSLATED]);
    }

    /// Appends [`Frame::Close`].
    pub fn put_close(out: &mut Writer<'_>) {
        out.put(&[CLOSE]);
    }

    /// Appends [`Frame::Closed`].
    pub fn put_closed(out: &mut Writer<'_>) {
        out.put(&[CLOSED]);
    }

    /// Appends [`Frame::Reset`].
    pub fn put_reset(out: &mut Writer<'_>) {
        out.put(&[RESET]);
    }
}

#[inline]
fn put_words<const N: usize>(out: &mut Writer<'_>, words: [u64; N]) {
    for word in words {
        out.put(&word.to_le_bytes());
    }
}

fn put_place(out: &mut Writer<'_>, kind: u8, place: Place) {
    out.put(&[kind]);
    put_words(out, [place.number.0, place.offset]);
}

#[inline]
fn put_label(out: &mut Writer<'_>, kind: u8, label: &Label) {
    let space = (label.space as u8) << SPACE_SHIFT;
    out.put(&[kind | space | if label.data.is_some() { HAS_DATA } else { 0 }]);
    put_words(out, [label.tag]);
    if let Some(data) = label.data {
        put_words(out, [data]);
    }
}

/// The unread frames of a packet.
#[derive(Clone, Debug)]
pub struct Frames<'a>(pub(crate) Cursor<'a>);

impl<'a> Frames<'a> {
    /// The frames in a pack's body.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Cursor(bytes))
    }

    /// Whether all have been read.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    /// The next frame, or `None` where it is cut or of an unknown kind.
    #[inline(always)]
    pub fn read(&mut self) -> Option<Frame<'a>> {
        let first = self.0.u8()?;
        let cursor = &mut self.0;
        Some(match first & ((1 << SPACE_SHIFT) - 1) {
            INLINE => {
                let (label, number, len) = (label(first, cursor)?, cursor.u32()?, cursor.u16()?);
                Frame::Inline(number, label, cursor.bytes(len.into())?)
            }
            ACK => {
                let [path, marks, gaps] = cursor.array()?;
                let ack = Ack {
                    path,
                    marks,
                    reordered: gaps & 0x80 != 0,
                    crowded: gaps & 0x40 != 0,
                    largest: cursor.u32()?,
                    window: cursor.u16()?,
                };
                Frame::Ack(ack, Gaps(Cursor(cursor.bytes(8 * usize::from(gaps & 0x3f))?)))
            }
            ANNOUNCE => Frame::Announce(announce(first, cursor)?),
            BODY => {
                let (place, len) = (place(cursor)?, cursor.u16()?);
                Frame::Body(place, cursor.bytes(len.into())?)
            }
            TRAIN => {
                Some(Frame::Train(place(cursor)?, cursor.u32()?, cursor.u64()?)).filter(|_| cursor.0.is_empty())?
            }
            PULL => Frame::Pull(MessageNumber(cursor.u64()?), cursor.u64()?),
            WITHDRAW => Frame::Withdraw(MessageNumber(cursor.u64()?)),
            TAKEN => Frame::Taken(MessageNumber(cursor.u64()?)),
            CREDIT => Frame::Credit(Credit {
                tight: cursor.u8()? != 0,
                lags: cursor.u8()? != 0,
                serial: cursor.u64()?,
                bytes: cursor.u64()?,
                messages: MessageNumber(cursor.u64()?),
            }),
            PORTS => {
                // A copy, so that the cursor can stay in registers for the common frames.
                let mut rest = *cursor;
                let frame = Frame::Ports(rest.u32()?, Ports::read(&mut rest)?);
                *cursor = rest;
                frame
            }
            REQUEST => Request::read(first, cursor).map(|(request, payload)| Frame::Request(request, payload))?,
            REPLY => Reply::read(cursor).map(|(reply, payload)| Frame::Reply(reply, payload))?,
            TRANSLATED => Frame::Translated,
            CLOSE => Frame::Close,
            CLOSED => Frame::Closed,
            RESET => Frame::Reset,
            _ => return None,
        })
    }
}

#[inline]
fn label(first: u8, cursor: &mut Cursor<'_>) -> Option<Label> {
    let space = Space::numbered(first >> SPACE_SHIFT);
    Some(Label { space, tag: cursor.u64()?, data: if first & HAS_DATA == 0 { None } else { Some(cursor.u64()?) } })
}

fn place(cursor: &mut Cursor<'_>) -> Option<Place> {
    Some(Place { number: MessageNumber(cursor.u64()?), offset: cursor.u64()? })
}

fn announce(first_byte: u8, cursor: &mut Cursor<'_>) -> Option<Announce> {
    let (label, number) = (label(first_byte, cursor)?, MessageNumber(cursor.u64()?));
    let (len, first, flags) = (cursor.u64()?, cursor.u32()?, cursor.u8()?);
    let offer = match flags & 2 {
        0 => None,
        _ => Some(Offer { at: cursor.u64()?, pass_at: cursor.u64()?, pass: cursor.u64()? }),
    };
    Some(Announce {
        number,
        label,
        len,
        first,
        pull: flags & 1 != 0,
        packed: flags & 4 != 0,
        receipt: flags & 8 != 0,
        offer,
    })
}
