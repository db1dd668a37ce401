//! The `EMX_*` settings.

mod cores;
mod interfaces;
mod networks;
mod table;
#[cfg(test)]
mod tests;
mod values;
mod variables;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

pub use emx_proto::LogLevel;
pub use interfaces::Interfaces;
pub use networks::Networks;
use table::TABLE;
pub use table::{descriptions, help, names};
pub use values::{bytes as parse_bytes, switch as parse_switch};
pub use variables::Alias;
use variables::Variable;

/// The least `EMX_UNEXPECTED_MAX`: room for a few dozen of the largest eager messages.
const UNEXPECTED_MIN: usize = 1 << 20;

/// Which links an endpoint may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Links {
    /// UDP.
    pub udp: bool,
    /// TCP, which needs UDP.
    pub tcp: bool,
    /// Raw Ethernet frames.
    pub raw: bool,
    /// Shared memory.
    pub shm: bool,
}

impl Links {
    /// Those that are allowed, as `EMX_LINKS` has them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [("udp", self.udp), ("tcp", self.tcp), ("raw", self.raw), ("shm", self.shm)]
            .into_iter()
            .filter_map(|(name, on)| on.then_some(name))
    }
}

/// What a blocked call does while nothing happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Polls.
    Spin,
    /// Sleeps in the kernel.
    Sleep,
    /// Polls briefly, then sleeps.
    Auto,
}

/// All that an endpoint can be told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `EMX_LINKS`
    pub links: Links,
    /// `EMX_PEER_TIMEOUT`. `None` waits for ever.
    pub peer_timeout: Option<Duration>,
    /// Whether that is left at its default, and so only names a peer. See [`emx_proto::Config::patient`].
    pub patient: bool,
    /// `EMX_WAIT`
    pub wait: Wait,
    /// `EMX_PROGRESS`: the packet cores of a host's ranks. With none, the callers make progress.
    pub cores: Vec<u16>,
    /// This process's number among the ranks of its host, as its launcher says. Read only where there are several cores.
    pub local_rank: usize,
    /// `EMX_INTERFACES`
    pub interfaces: Interfaces,
    /// `EMX_PORTS`. `None` lets the kernel choose.
    pub ports: Option<RangeInclusive<u16>>,
    /// `EMX_UNEXPECTED_MAX`
    pub unexpected_max: usize,
    /// `EMX_KEY_FILE`
    pub key_file: Option<PathBuf>,
    /// `EMX_ALLOW`
    pub allow: Networks,
    /// `EMX_STATS`
    pub stats: bool,
    /// Whether that is `report`.
    pub report: bool,
    /// `EMX_LOG`
    pub log: LogLevel,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            links: Links { udp: true, tcp: true, raw: true, shm: true },
            peer_timeout: Some(Duration::from_secs(30)),
            patient: true,
            wait: Wait::Auto,
            cores: Vec::new(),
            local_rank: 0,
            interfaces: Interfaces::default(),
            ports: None,
            unexpected_max: 64 << 20,
            key_file: None,
            allow: Networks::default(),
            stats: false,
            report: false,
            log: LogLevel::Warn,
        }
    }
}

impl Settings {
    /// The defaults, changed as the process's environment says.
    pub fn from_env() -> Result<Self, SettingError> {
        Self::from_pairs(std::env::vars_os(), None)
    }

    /// The defaults, changed by an environment of (name, value) pairs, in which the last pair of a name counts.
    /// A name that starts like a setting's, in any letter case, and is none, is an error.
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
        alias: Option<Alias<'_>>,
    ) -> Result<Self, SettingError> {
        let pairs: Vec<_> = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let given = variables::select(&pairs, alias)?;
        let mut settings = Self::default();
        for setting in TABLE {
            let last =
                |is_own| given.iter().rfind(|it| it.setting == setting.name && (it.name == it.setting) == is_own);
            let (own, alias) = (last(true), last(false));
            let Some(Variable { name, value, .. }) = own.filter(|own| !own.value.is_empty()).or(alias).or(own) else {
                continue;
            };
            let accepted = value.to_str().map(str::trim).and_then(|text| match text {
                // `EMX_KEY_FILE=$UNSET` must not turn encryption off.
                "" => (setting.name != "EMX_KEY_FILE").then_some(()),
                text => (setting.apply)(&mut settings, text),
            });
            if accepted.is_none() {
                let (name, value) = (name.clone(), value.to_string_lossy().into_owned());
                return Err(SettingError::Value { name, value, allowed: setting.allowed });
            }
        }
        if settings.cores.len() > 1 {
            settings.local_rank = cores::local_rank(&pairs);
        }
        Ok(settings)
    }

    /// The core that does this process's packet work, if one does.
    pub fn packet_core(&self) -> Option<usize> {
        Some(self.cores[self.local_rank.checked_rem(self.cores.len())?].into())
    }
}

/// What is wrong with a variable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    /// Its value is not one that it can have.
    #[error("{name}={value:?} is not valid: it must be {}", allowed.replace('`', ""))]
    Value {
        /// The variable.
        name: String,
        /// Its value.
        value: String,
        /// What it may be.
        allowed: &'static str,
    },
    /// Its name starts like a setting's, and is none.
    #[error("{} is not a setting of emx: the nearest is {nearest}. Correct it or unset it", name.escape_debug())]
    Unknown {
        /// The variable.
        name: String,
        /// The setting whose name is most like it.
        nearest: String,
    },
    /// `EMX_INTERFACES` leaves nothing to use.
    #[error("EMX_INTERFACES={patterns:?} matches none of the interfaces that this host can use: {}", present.join(", "))]
    NoInterface {
        /// Its value.
        patterns: String,
        /// The names that it could have matched.
        present: Vec<String>,
    },
}
