//! The `EMX_*` settings.
#![allow(unused, missing_docs)]
use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Links {
    pub udp: bool,
    pub raw: bool,
    pub shm: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Spin,
    Sleep,
    Auto,
}

/// Which interfaces to use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interfaces {}
impl Interfaces {
    pub fn allows(&self, name: &str) -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `EMX_LINKS`
    pub links: Links,
    /// `EMX_PEER_TIMEOUT`
    pub peer_timeout: Option<Duration>,
    /// `EMX_WAIT`
    pub wait: Wait,
    /// `EMX_INTERFACES`
    pub interfaces: Interfaces,
    /// `EMX_PORTS`
    pub ports: Option<RangeInclusive<u16>>,
    /// `EMX_UNEXPECTED_MAX`
    pub unexpected_max: usize,
    /// `EMX_STATS`
    pub stats: bool,
}
impl Default for Settings {
    fn default() -> Self {
        todo!()
    }
}
impl Settings {
    pub fn from_env() -> Result<Self, SettingError> {
        todo!()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad setting")]
pub struct SettingError {}
