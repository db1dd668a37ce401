//! An access to a peer's window, as its caller states it.

use emx_wire::{Action, AtomicOp, Datatype, Request};

use crate::{EAGER_MAX, Error};

/// What peers may do with a window. An atomic that fetches reads, and one that can change an element writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights {
    /// Whether they may get.
    pub read: bool,
    /// Whether they may put.
    pub write: bool,
}

/// An access to a window. Its buffer is the source of a put, or takes what a get or an atomic fetches.
#[derive(Clone, Debug)]
pub struct Access {
    /// The window.
    pub key: u64,
    /// Where the range starts within the window.
    pub offset: u64,
    /// What to do there.
    pub verb: Verb,
    /// Whether a put's buffer must be free when the call returns. The access is then refused as [`Error::Busy`]
    /// where it would have to wait, and is at most [`EAGER_MAX`] long. It still has a completion.
    pub inject: bool,
}

/// What an access does.
#[derive(Clone, Debug)]
pub enum Verb {
    /// Writes the buffer.
    Put {
        /// A word that gives the window's owner an [`crate::Outcome::Notice`].
        data: Option<u64>,
    },
    /// Fills the buffer.
    Get,
    /// Changes elements, and fetches the old ones unless the buffer is empty.
    Atomic {
        /// The change.
        op: AtomicOp,
        /// The elements' type.
        datatype: Datatype,
        /// How many, of [`Request::ATOMIC_MAX`] bytes at most.
        count: usize,
        /// What the op takes.
        operands: Operands,
    },
}

/// An atomic's operands, followed by its comparands. Those of one element take no allocation.
#[derive(Clone, Debug)]
pub enum Operands {
    /// So many of these bytes.
    Few([u8; 16], u8),
    /// All of these.
    Many(Box<[u8]>),
}

impl Operands {
    /// Copies the two, which are empty where the op does not take them.
    pub fn new(operands: &[u8], comparands: &[u8]) -> Self {
        let (mut few, len) = ([0; 16], operands.len() + comparands.len());
        if len > few.len() {
            return Self::Many([operands, comparands].concat().into());
        }
        few[..operands.len()].copy_from_slice(operands);
        few[operands.len()..len].copy_from_slice(comparands);
        Self::Few(few, len as u8)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Few(bytes, len) => &bytes[..usize::from(*len)],
            Self::Many(bytes) => bytes,
        }
    }
}

impl Access {
    /// The request, but for its number, where the buffer has `size` bytes.
    pub(crate) fn request(&self, size: usize) -> Result<Request, Error> {
        let request = |action, len| Request { number: 0, action, key: self.key, offset: self.offset, len: len as u64 };
        match self.verb {
            Verb::Put { .. } if self.inject && size > EAGER_MAX => {
                Err(Error::Invalid("an injected put has at most 32 KiB"))
            }
            Verb::Put { data } => Ok(request(Action::Put(data), size)),
            Verb::Get => Ok(request(Action::Get, size)),
            Verb::Atomic { op, datatype, count, ref operands } => {
                let len = count.saturating_mul(datatype.size());
                let request = request(Action::Atomic { op, datatype, fetches: size > 0 }, len);
                if !op.takes(datatype) {
                    Err(Error::Invalid("an atomic on bits needs an integer type"))
                } else if len > Request::ATOMIC_MAX {
                    Err(Error::Invalid("an atomic works on at most 512 bytes"))
                } else if request.payload_len() != Some(operands.bytes().len()) || (size > 0 && size < len) {
                    Err(Error::Invalid("the operands and the result of an atomic must have one value for each element"))
                } else {
                    Ok(request)
                }
            }
        }
    }
}
