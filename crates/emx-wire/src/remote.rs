//! The frames of remote memory: a request to a peer's window, and its reply.

use crate::cursor::{Cursor, Writer};
use crate::frame::{HAS_DATA, REPLY, REQUEST};

/// Declares an enum whose variants go on the wire as their place in the list.
macro_rules! numbered {
    ($(#[doc = $help:literal])+ $name:ident { $($(#[doc = $variant_help:literal])+ $variant:ident,)+ }) => {
        $(#[doc = $help])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[doc = $variant_help])+ $variant,)+
        }

        impl $name {
            /// Every one, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            fn numbered(number: u8) -> Option<Self> {
                Self::ALL.get(usize::from(number)).copied()
            }
        }
    };
}

numbered! {
    /// The type of the elements that an atomic works on.
    Datatype {
        /// `i8`.
        I8,
        /// `u8`.
        U8,
        /// `i16`.
        I16,
        /// `u16`.
        U16,
        /// `i32`.
        I32,
        /// `u32`.
        U32,
        /// `i64`.
        I64,
        /// `u64`.
        U64,
        /// `f32`.
        F32,
        /// `f64`.
        F64,
    }
}

impl Datatype {
    /// The bytes of one element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

numbered! {
    /// What an atomic makes of each element and its operand. They are numbered as libfabric's are.
    AtomicOp {
        /// The smaller.
        Min,
        /// The larger.
        Max,
        /// The sum, which wraps for integers.
        Sum,
        /// The product, which wraps for integers.
        Product,
        /// 1 if either is not zero, or else 0.
        LogicalOr,
        /// 1 if neither is zero, or else 0.
        LogicalAnd,
        /// The bits of either.
        Or,
        /// The bits of both.
        And,
        /// 1 if exactly one is zero, or else 0.
        LogicalXor,
        /// The bits of exactly one.
        Xor,
        /// The element as it is. It takes no operand.
        Read,
        /// The operand.
        Write,
        /// The operand, if the comparand equals the element.
        SwapIfEqual,
        /// The operand, if the comparand differs from the element.
        SwapIfUnequal,
        /// The operand, if the comparand is at most the element.
        SwapIfAtMost,
        /// The operand, if the comparand is less than the element.
        SwapIfLess,
        /// The operand, if the comparand is at least the element.
        SwapIfAtLeast,
        /// The operand, if the comparand is greater than the element.
        SwapIfGreater,
        /// The operand's bits where the comparand has ones, and the element's elsewhere.
        SwapMasked,
    }
}

impl AtomicOp {
    /// How many values it takes for each element: none, an operand, or a comparand too.
    pub fn arity(self) -> usize {
        match self {
            Self::Read => 0,
            op if op as u8 >= Self::SwapIfEqual as u8 => 2,
            _ => 1,
        }
    }

    /// Whether it is defined for `datatype`. Those on bits are only for integers.
    pub fn takes(self, datatype: Datatype) -> bool {
        !(matches!(self, Self::Or | Self::And | Self::Xor | Self::SwapMasked)
            && matches!(datatype, Datatype::F32 | Datatype::F64))
    }
}

numbered! {
    /// Why a peer refused a request. It touched nothing.
    Denial {
        /// No window has the key, or that window is closed.
        Key,
        /// The range does not lie within the window.
        Range,
        /// The window does not allow it.
        Rights,
        /// The peer has a million completions unread, and the request would add one.
        Overrun,
    }
}

impl std::fmt::Display for Denial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Key => "the peer has no open window with this key",
            Self::Range => "the range does not lie within the peer's window",
            Self::Rights => "the peer's window does not allow this kind of access",
            Self::Overrun => "the peer has a million completions unread, and takes no more puts with data",
        })
    }
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Writes. With a word of data, the window's owner is told.
    Put(Option<u64>),
    /// Reads.
    Get,
    /// Changes each element, and gives back the old ones if it fetches.
    Atomic {
        /// The change.
        op: AtomicOp,
        /// The elements' type.
        datatype: Datatype,
        /// Whether the reply holds the old elements.
        fetches: bool,
    },
}

/// An access to a range of one of the receiver's windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// The low bits of its place among all the requests from one endpoint to another.
    pub number: u32,
    /// What it does.
    pub action: Action,
    /// The window.
    pub key: u64,
    /// Where the range starts.
    pub offset: u64,
    /// The range's length.
    pub len: u64,
}

impl Request {
    /// The most that the frame adds to its payload.
    pub const OVERHEAD: usize = 40;
    /// A put or a get up to this size has its bytes in the request or the reply, and a longer one in a message.
    pub const INLINE_MAX: usize = 1024;
    /// The longest range of an atomic, so that operands and comparands fit the request.
    pub const ATOMIC_MAX: usize = Self::INLINE_MAX / 2;

    /// Whether the bytes travel in a message of their own.
    #[inline]
    pub fn is_long(&self) -> bool {
        self.len > Self::INLINE_MAX as u64
    }

    /// The bytes that follow the request. `None`: no endpoint would make it.
    #[inline]
    pub fn payload_len(&self) -> Option<usize> {
        let len = self.len as usize;
        match self.action {
            Action::Put(_) if !self.is_long() => Some(len),
            Action::Put(_) | Action::Get => Some(0),
            Action::Atomic { op, datatype, .. } => {
                let sound = self.len <= Self::ATOMIC_MAX as u64 && len.is_multiple_of(datatype.size());
                (sound && op.takes(datatype)).then(|| len * op.arity())
            }
        }
    }

    /// The bytes that follow a reply which is no denial.
    #[inline]
    pub fn reply_len(&self) -> usize {
        let reads = matches!(self.action, Action::Get | Action::Atomic { fetches: true, .. });
        if reads && !self.is_long() { self.len as usize } else { 0 }
    }

    /// Starts the frame. The caller appends the payload.
    #[inline]
    pub fn write(&self, out: &mut Writer<'_>) {
        out.put(&match self.action {
            Action::Put(data) => [REQUEST | data.map_or(0, |_| HAS_DATA), 0, 0, 0],
            Action::Get => [REQUEST, 1, 0, 0],
            Action::Atomic { op, datatype, fetches } => [REQUEST, 2 + u8::from(fetches), op as u8, datatype as u8],
        });
        out.put(&self.number.to_le_bytes());
        out.put([self.key, self.offset, self.len].map(u64::to_le_bytes).as_flattened());
        if let Action::Put(Some(data)) = self.action {
            out.put(&data.to_le_bytes());
        }
    }

    #[inline(always)]
    pub(crate) fn read<'a>(first: u8, cursor: &mut Cursor<'a>) -> Option<(Self, &'a [u8])> {
        let ([action, op, datatype], number) = (cursor.array()?, cursor.u32()?);
        let (key, offset, len) = (cursor.u64()?, cursor.u64()?, cursor.u64()?);
        let action = match action {
            0 => Action::Put(if first & HAS_DATA == 0 { None } else { Some(cursor.u64()?) }),
            1 => Action::Get,
            2 | 3 => Action::Atomic {
                op: AtomicOp::numbered(op)?,
                datatype: Datatype::numbered(datatype)?,
                fetches: action == 3,
            },
            _ => return None,
        };
        let request = Self { number, action, key, offset, len };
        Some((request, cursor.bytes(request.payload_len()?)?))
    }
}

/// Says that a request has been carried out, or why it was not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The request's.
    pub number: u32,
    /// Why not.
    pub denial: Option<Denial>,
}

impl Reply {
    /// What the frame adds to its payload.
    pub const OVERHEAD: usize = 8;

    /// Starts the frame. The caller appends `len` bytes.
    #[inline]
    pub fn write(&self, out: &mut Writer<'_>, len: usize) {
        out.put(&[REPLY, self.denial.map_or(0, |denial| denial as u8 + 1)]);
        out.put(&self.number.to_le_bytes());
        out.put(&(len as u16).to_le_bytes());
    }

    #[inline(always)]
    pub(crate) fn read<'a>(cursor: &mut Cursor<'a>) -> Option<(Self, &'a [u8])> {
        let denial = match cursor.u8()? {
            0 => None,
            status => Some(Denial::numbered(status - 1)?),
        };
        let (number, len) = (cursor.u32()?, cursor.u16()?);
        Some((Self { number, denial }, cursor.bytes(len.into())?))
    }
}
