//! Opening an endpoint with chosen settings.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use emx_core::{OpenError, Settings};

use crate::message::Serial;
use crate::table::Table;
use crate::{Endpoint, Error, ErrorKind, Result};

/// A kind of transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Link {
    /// UDP, on IPv4 or IPv6. It needs no privilege.
    Udp,
    /// Raw Ethernet frames. They need a peer on the same Ethernet, and `CAP_NET_RAW` or a running `emx raw-gate`.
    Raw,
    /// Shared memory, inside a host.
    Shm,
    /// TCP, beside UDP and on the same port. It carries large messages, and all where UDP is blocked.
    Tcp,
}

impl Link {
    pub(crate) fn from_core(link: emx_core::Link) -> Self {
        match link {
            emx_core::Link::Udp => Self::Udp,
            emx_core::Link::Raw => Self::Raw,
            emx_core::Link::Shm => Self::Shm,
            emx_core::Link::Tcp => Self::Tcp,
        }
    }
}

/// Its name in `EMX_LINKS`.
impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Udp => "udp",
            Self::Raw => "raw",
            Self::Shm => "shm",
            Self::Tcp => "tcp",
        })
    }
}

/// What a blocked call does while nothing happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Wait {
    /// Polls briefly, then sleeps.
    Auto,
    /// Polls and never yields, so it needs a core to itself.
    Spin,
    /// Sleeps in the kernel.
    Sleep,
}

/// How much an endpoint tells on standard error. Each level adds to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LogLevel {
    /// Faults, such as a lost peer.
    Warn,
    /// Peers and paths that come and go.
    Info,
    /// Hellos, losses and dropped packets.
    Debug,
}

/// Settings for an endpoint. Each overrides an `EMX_*` environment variable, and the others still apply.
///
/// [`open`](Self::open) checks the values, and an error names a value by its variable.
///
/// ```
/// use std::time::Duration;
/// use emx::{Endpoint, Link};
///
/// let endpoint = Endpoint::builder()
///     .links([Link::Udp])
///     .interfaces("lo")
///     .peer_timeout(Some(Duration::from_secs(5)))
///     .open()?;
/// # Ok::<(), emx::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    /// As the variables' text, so that one parser decides what is allowed.
    overrides: BTreeMap<&'static str, OsString>,
    pub(crate) listen: Option<emx_core::names::Listen>,
    pub(crate) board: Option<u8>,
}

impl Builder {
    /// The links that the endpoint may use (`EMX_LINKS`). The default is all.
    pub fn links(self, links: impl IntoIterator<Item = Link>) -> Self {
        let names: Vec<String> = links.into_iter().map(|link| link.to_string()).collect();
        self.set("EMX_LINKS", if names.is_empty() { "none".into() } else { names.join(",") })
    }

    /// The network interfaces that the endpoint may use (`EMX_INTERFACES`). The default is all.
    ///
    /// In the list, `*` stands for any text and `^` starts the names to exclude: `"en*,^eno1"`. Peers on the same
    /// host are reached whatever it says.
    pub fn interfaces(self, list: &str) -> Self {
        self.set("EMX_INTERFACES", list)
    }

    /// The UDP ports from which the endpoint takes one (`EMX_PORTS`). The default is any.
    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        self.set("EMX_PORTS", format!("{}-{}", ports.start(), ports.end()))
    }

    /// How long a peer that is waited for may stay silent (`EMX_PEER_TIMEOUT`). `None` waits for ever. By default
    /// a peer is given up after 15 minutes, unless its process is known to exist.
    pub fn peer_timeout(self, timeout: Option<Duration>) -> Self {
        self.set("EMX_PEER_TIMEOUT", timeout.map_or(0.0, |timeout| timeout.max(Duration::from_nanos(1)).as_secs_f64()))
    }

    /// What a blocked call does while nothing happens (`EMX_WAIT`). The default is [`Wait::Auto`].
    pub fn wait(self, wait: Wait) -> Self {
        let name = match wait {
            Wait::Auto => "auto",
            Wait::Spin => "spin",
            Wait::Sleep => "sleep",
        };
        self.set("EMX_WAIT", name)
    }

    /// The core on which a thread of emx does all packet work (`EMX_PROGRESS`). With `None`, the default, each call
    /// does its own.
    ///
    /// Calls then only touch queues, and make no system call for a message. The thread keeps its core busy, so keep
    /// other threads off it. The endpoints of a process that name one core share one thread.
    pub fn packet_core(self, core: Option<usize>) -> Self {
        self.set("EMX_PROGRESS", core.map_or("caller".into(), |core| format!("core:{core}")))
    }

    /// The most bytes held for messages that have no receive yet (`EMX_UNEXPECTED_MAX`). The default is 64 MiB,
    /// and the least is 1 MiB.
    pub fn unexpected_max(self, bytes: usize) -> Self {
        self.set("EMX_UNEXPECTED_MAX", bytes)
    }

    /// The file, made by `emx keygen`, with the key that authenticates and encrypts all that the endpoint puts on
    /// the network (`EMX_KEY_FILE`). Its peers need the same key. The default is no key.
    pub fn key_file(mut self, path: impl AsRef<Path>) -> Self {
        // As a variable's value, `none` would mean no key.
        self.overrides.insert("EMX_KEY_FILE", Path::new(".").join(path).into());
        self
    }

    /// Whom the endpoint meets by name, besides its own user (`EMX_ALLOW`): everybody on this `"host"`, on its
    /// `"subnet"`s, in networks such as `"10.2.0.0/16,fd00::/8"`, or anywhere (`"any"`). Both ends need it. With a
    /// [key file](Self::key_file), it limits where the key's holders may be instead.
    pub fn allow(self, networks: &str) -> Self {
        self.set("EMX_ALLOW", networks)
    }

    /// Whether the endpoint prints its counters on standard error when it closes (`EMX_STATS`).
    pub fn stats(self, print: bool) -> Self {
        self.set("EMX_STATS", print)
    }

    /// How much the endpoint tells on standard error (`EMX_LOG`). The default is [`LogLevel::Warn`].
    pub fn log(self, level: LogLevel) -> Self {
        let name = match level {
            LogLevel::Warn => "warn",
            LogLevel::Info => "info",
            LogLevel::Debug => "debug",
        };
        self.set("EMX_LOG", name)
    }

    /// Opens an endpoint. It may be called again for more.
    pub fn open(&self) -> Result<Endpoint> {
        let serial = Serial::next();
        let core = emx_core::Endpoint::open(&self.settings()?, Table::new(serial));
        let kind = if matches!(core, Err(OpenError::Setting(_) | OpenError::Key(_) | OpenError::Core(_))) {
            ErrorKind::Setting
        } else {
            ErrorKind::System
        };
        let core = core.map_err(|error| Error::text(kind, error.to_string()))?;
        core.deliver_at_exit();
        let endpoint = Endpoint::new(core, serial);
        self.listen
            .map(|listen| endpoint.listen(&emx_core::names::Listen { board: self.board, ..listen }))
            .transpose()?;
        Ok(endpoint)
    }

    fn settings(&self) -> Result<Settings> {
        let overrides = self.overrides.iter().map(|(name, value)| (name.into(), value.clone()));
        Settings::from_pairs(std::env::vars_os().chain(overrides), None)
            .map_err(|error| Error::text(ErrorKind::Setting, error.to_string()))
    }

    fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.overrides.insert(name, value.to_string().into());
        self
    }
}

#[cfg(test)]
mod tests {
    use emx_core::settings;

    use super::*;

    #[test]
    fn every_setting_has_a_method_that_sets_it() {
        let builder = Builder::default()
            .links([Link::Shm, Link::Raw])
            .interfaces("^eth*")
            .ports(7000..=7009)
            .peer_timeout(Some(Duration::from_millis(1500)))
            .wait(Wait::Sleep)
            .packet_core(Some(5))
            .unexpected_max(3 << 20)
            .key_file("/etc/Key")
            .allow("10.2.0.0/16")
            .stats(true)
            .log(LogLevel::Debug);
        assert!(settings::names().all(|name| builder.overrides.contains_key(name)));
        let expected = Settings {
            links: settings::Links { udp: false, tcp: false, raw: true, shm: true },
            interfaces: settings::Interfaces::parse("^eth*").unwrap(),
            ports: Some(7000..=7009),
            peer_timeout: Some(Duration::from_millis(1500)),
            patient: false,
            wait: settings::Wait::Sleep,
            cores: vec![5],
            local_rank: 0,
            unexpected_max: 3 << 20,
            key_file: Some("/etc/Key".into()),
            allow: settings::Networks::parse("10.2.0.0/16").unwrap(),
            stats: true,
            report: false,
            log: settings::LogLevel::Debug,
        };
        assert_eq!(builder.settings().unwrap(), expected);
    }

    #[test]
    fn only_none_waits_for_ever() {
        let timeout = |timeout| Builder::default().peer_timeout(timeout).settings().unwrap().peer_timeout;
        assert_eq!(timeout(None), None);
        assert_eq!(timeout(Some(Duration::ZERO)), Some(Duration::from_nanos(1)));
        assert_eq!(timeout(Some(Duration::MAX)), Some(Duration::MAX));
    }

    #[test]
    fn a_bad_value_fails_the_open() {
        let builder = Builder::default;
        for (builder, name) in [
            (builder().links([]), "EMX_LINKS"),
            (builder().interfaces("^"), "EMX_INTERFACES"),
            (builder().interfaces("nowhere0"), "EMX_INTERFACES"),
            (builder().ports(0..=9), "EMX_PORTS"),
            (builder().unexpected_max(1000), "EMX_UNEXPECTED_MAX"),
            (builder().packet_core(Some(usize::MAX)), "EMX_PROGRESS"),
            (builder().interfaces("lo").packet_core(Some(65_535)), "EMX_PROGRESS"),
            (builder().key_file(""), "EMX_KEY_FILE"),
            (builder().key_file("none"), "EMX_KEY_FILE"),
        ] {
            let error = builder.open().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Setting);
            assert!(error.to_string().starts_with(name), "{error}");
        }
    }
}
