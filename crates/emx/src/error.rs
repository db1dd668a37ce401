//! Errors.

use std::{fmt, io};

use emx_core::names::Failure;

use crate::Envelope;

/// The result of a call of emx.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An `EMX_*` variable, or a value given to the [`Builder`](crate::Builder), is not allowed, or the key file is of no use.
    Setting,
    /// Text or bytes are not an address, or not a host's name.
    Address,
    /// Another endpoint on this host listens under the number, or another program has its port.
    NameInUse,
    /// Nothing answers to the name given to [`Endpoint::connect`](crate::Endpoint::connect), or the host has no such board.
    HostNotFound,
    /// Nothing listens on that host under that number.
    NoSuchEndpoint,
    /// The listener's service id is not the one given.
    WrongKey,
    /// The operating system refused something.
    System,
    /// The peer never answered, or stopped answering.
    Unreachable,
    /// The peer closed its endpoint.
    PeerClosed,
    /// The peer runs a release of emx that this one cannot talk to, or the two do not have the same key.
    Incompatible,
    /// This endpoint is closed.
    Closed,
    /// The message was longer than the buffer, which holds its first part. See [`Error::truncation`].
    Truncated,
    /// The operation was cancelled.
    Cancelled,
    /// The receive matched a message that its sender cancelled before all of it had left.
    Withdrawn,
    /// The peer refused a put, a get or an atomic, and touched nothing: the key is wrong, the window is closed, or
    /// the range is outside it. Or a listener does not admit this user or this network.
    Denied,
    /// The peer has no handler of the name that was called.
    UnknownHandler,
    /// The handler that was called refused, panicked, or did not answer. The text has the reason for a refusal.
    HandlerFailed,
    /// The time given to [`Endpoint::within`](crate::Endpoint::within) or to a call has passed, or a connect got no answer.
    TimedOut,
    /// The call can never succeed: for example, it names a peer of another endpoint.
    Invalid,
}

/// Why a call failed. Its text names the cause, and the peer where there is one.
pub struct Error {
    kind: ErrorKind,
    /// Boxed, because a small result is much cheaper to pass on. The errors that a program may get in a loop, a
    /// timeout and a cancellation, need none.
    detail: Option<Box<Detail>>,
}

enum Detail {
    Text(String),
    Truncated(Envelope, usize),
    Io(io::Error),
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For [`ErrorKind::Truncated`]: the envelope, with the length that was sent, and the length that was received.
    ///
    /// ```
    /// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
    /// # let peer = endpoint.add_peer(&endpoint.address())?;
    /// endpoint.send(peer, 1, "too long")?;
    /// let mut buffer = [0; 3];
    /// let (envelope, received) = endpoint.receive(1, &mut buffer).unwrap_err().truncation().unwrap();
    /// assert_eq!((envelope.len(), received, &buffer), (8, 3, b"too"));
    /// # Ok::<(), emx::Error>(())
    /// ```
    pub fn truncation(&self) -> Option<(Envelope, usize)> {
        match **self.detail.as_ref()? {
            Detail::Truncated(envelope, received) => Some((envelope, received)),
            _ => None,
        }
    }

    #[cold]
    fn new(kind: ErrorKind, detail: Detail) -> Self {
        Self { kind, detail: Some(Box::new(detail)) }
    }

    pub(crate) fn text(kind: ErrorKind, text: String) -> Self {
        Self::new(kind, Detail::Text(text))
    }

    #[cold]
    pub(crate) fn invalid(why: &str) -> Self {
        Self::text(ErrorKind::Invalid, why.into())
    }

    pub(crate) fn timed_out() -> Self {
        Self { kind: ErrorKind::TimedOut, detail: None }
    }

    pub(crate) fn truncated(envelope: Envelope, received: usize) -> Self {
        Self::new(ErrorKind::Truncated, Detail::Truncated(envelope, received))
    }

    /// Not a `From`, which would make the internal type public.
    #[cold]
    pub(crate) fn core(error: emx_core::Error) -> Self {
        use emx_core::Error as Core;
        let kind = match error {
            Core::Cancelled => return Self { kind: ErrorKind::Cancelled, detail: None },
            Core::Withdrawn => ErrorKind::Withdrawn,
            Core::Unreachable(_) => ErrorKind::Unreachable,
            Core::PeerClosed(_) => ErrorKind::PeerClosed,
            Core::Incompatible(_) => ErrorKind::Incompatible,
            Core::Denied(_) => ErrorKind::Denied,
            Core::Connect(Failure::HostNotFound, _) => ErrorKind::HostNotFound,
            Core::Connect(Failure::NoSuchEndpoint, _) => ErrorKind::NoSuchEndpoint,
            Core::Connect(Failure::WrongKey, _) => ErrorKind::WrongKey,
            Core::Connect(Failure::Denied, _) => ErrorKind::Denied,
            Core::Connect(Failure::TimedOut, _) => ErrorKind::TimedOut,
            Core::Closed => ErrorKind::Closed,
            Core::Busy | Core::Invalid(_) => ErrorKind::Invalid,
        };
        Self::text(kind, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail.as_deref() {
            None if self.kind == ErrorKind::Cancelled => f.write_str("the operation was cancelled"),
            None => f.write_str("the operation did not complete in the time given"),
            Some(Detail::Text(text)) => f.write_str(text),
            Some(Detail::Io(error)) => error.fmt(f),
            Some(Detail::Truncated(envelope, received)) => write!(
                f,
                "the message with tag {} has {} bytes, and the buffer only {received}; the rest was discarded",
                envelope.tag(),
                envelope.len()
            ),
        }
    }
}

/// Shows the text, because this is what `unwrap` and `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

/// Of kind [`ErrorKind::System`]. It lets `?` be used on I/O inside [`Endpoint::scope`](crate::Endpoint::scope).
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::System, Detail::Io(error))
    }
}

impl From<Error> for io::Error {
    fn from(mut error: Error) -> Self {
        if let Some(Detail::Io(error)) = error.detail.take_if(|detail| matches!(**detail, Detail::Io(_))).map(|io| *io)
        {
            return error;
        }
        let kind = match error.kind {
            ErrorKind::Setting | ErrorKind::Address | ErrorKind::Invalid => io::ErrorKind::InvalidInput,
            ErrorKind::Unreachable | ErrorKind::HostNotFound => io::ErrorKind::HostUnreachable,
            ErrorKind::NameInUse => io::ErrorKind::AddrInUse,
            ErrorKind::NoSuchEndpoint => io::ErrorKind::ConnectionRefused,
            ErrorKind::PeerClosed => io::ErrorKind::ConnectionReset,
            ErrorKind::Incompatible => io::ErrorKind::Unsupported,
            ErrorKind::Denied | ErrorKind::WrongKey => io::ErrorKind::PermissionDenied,
            ErrorKind::Closed => io::ErrorKind::NotConnected,
            ErrorKind::Truncated => io::ErrorKind::InvalidData,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::UnknownHandler => io::ErrorKind::NotFound,
            ErrorKind::System | ErrorKind::Cancelled | ErrorKind::Withdrawn | ErrorKind::HandlerFailed => {
                io::ErrorKind::Other
            }
        };
        Self::new(kind, error)
    }
}
