//! What an endpoint tells of its rare events, for `EMX_LOG`, and where its drops came from.

use std::fmt;

use rustc_hash::FxHashMap;

use crate::{Counters, Route};

/// Drops from further routes are counted only in the totals, since a stranger can make up routes.
const SOURCES_MAX: usize = 1024;

/// How much is told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    /// Only faults, by [`crate::Host::warn`].
    #[default]
    Warn,
    /// Peers and paths that come and go.
    Info,
    /// Hellos, losses and drops.
    Debug,
}

type Sink = Box<dyn FnMut(LogLevel, fmt::Arguments<'_>) + Send>;

/// Takes an endpoint's lines. The default keeps none.
#[derive(Default)]
pub struct Journal(Option<(LogLevel, Sink)>);

impl Journal {
    /// Gives `sink` the lines up to `level`.
    pub fn new(level: LogLevel, sink: impl FnMut(LogLevel, fmt::Arguments<'_>) + Send + 'static) -> Self {
        Self(Some((level, Box::new(sink))))
    }

    /// Tells of a change that a user may ask about.
    pub fn info(&mut self, line: fmt::Arguments<'_>) {
        self.write(LogLevel::Info, line);
    }

    /// Tells of a single packet.
    pub fn debug(&mut self, line: fmt::Arguments<'_>) {
        self.write(LogLevel::Debug, line);
    }

    #[cold]
    fn write(&mut self, level: LogLevel, line: fmt::Arguments<'_>) {
        if let Some((_, sink)) = self.0.as_mut().filter(|(most, _)| level <= *most) {
            sink(level, line);
        }
    }
}

/// Why a packet was dropped. Each has its counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dropped {
    Cut,
    Corrupt,
    Stray,
    Version,
    Replayed,
    Key,
}

impl Dropped {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cut => "cut",
            Self::Corrupt => "corrupt",
            Self::Stray => "stray",
            Self::Version => "version",
            Self::Replayed => "replayed",
            Self::Key => "key",
        }
    }
}

/// What the transport counts and tells.
#[derive(Default)]
pub(crate) struct Stats {
    pub counters: Counters,
    pub journal: Journal,
    /// By where they came from, which is all that can be known of a packet that fails its check.
    drops: FxHashMap<(Route, Dropped), u64>,
}

impl Stats {
    pub fn drops(&self) -> impl Iterator<Item = (Route, Dropped, u64)> {
        self.drops.iter().map(|(&(route, why), &count)| (route, why, count))
    }

    /// Books a packet from `route` that was dropped.
    #[cold]
    pub fn dropped(&mut self, route: &Route, why: Dropped) {
        let counters = &mut self.counters;
        *match why {
            Dropped::Cut => &mut counters.dropped_cut,
            Dropped::Corrupt => &mut counters.dropped_corrupt,
            Dropped::Stray => &mut counters.dropped_stray,
            Dropped::Version => &mut counters.dropped_version,
            Dropped::Replayed => &mut counters.dropped_replayed,
            Dropped::Key => &mut counters.dropped_key,
        } += 1;
        let key = (route.loose(), why);
        if self.drops.len() < SOURCES_MAX || self.drops.contains_key(&key) {
            *self.drops.entry(key).or_default() += 1;
        }
        self.journal.debug(format_args!("dropped a packet from {route}: {}", why.name()));
    }
}
