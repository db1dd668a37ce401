//! Lists listeners, which takes none of their service ids.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use emx_wire::lookup::{Card, Rebuff, Seek, Verdict, Who};

use super::Host;
use super::finder::{Finder, refused};
use super::search::{NUMBERS_TRIED, Quest};
use super::sockets::{DESK_PREFIX, Question, Reply, random};
use super::way::Way;
use crate::settings::Networks;
use crate::{Error, Settings};

/// Each listener is asked so often, in case of loss.
const ROUNDS: u32 = 3;
/// Bounds what a flood of replies can cost.
const SIGHTINGS_MAX: usize = 1 << 14;

/// A listener that has replied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// Its number.
    pub number: u16,
    /// Its host's name and its card, or why it does not tell them.
    pub name: Result<(String, Card), Rebuff>,
    /// The ways that it replied by.
    pub ways: Vec<String>,
}

/// The listeners that reply within `patience`: those on `host`, which has its own time to be found, or else those
/// on this host and its LAN.
pub fn survey(
    settings: &Settings,
    host: Option<(&Host, Duration)>,
    patience: Duration,
) -> Result<Vec<Sighting>, Error> {
    let mut finder = Finder::standalone(settings)?;
    let way = match host {
        None => Way::Local,
        Some((host, timeout)) => {
            let quest = Quest { host: host.clone(), listener: None, timeout: Some(timeout), patient: false };
            finder.run(quest)?.way
        }
    };
    let (sockets, ticket) = (&mut finder.sockets, u64::from_ne_bytes(random().map_err(refused)?));
    let seek = Seek { who: Who::Any, board: None, number: None, request: None, has_ip: [false; 2] };
    let mut questions = vec![Question::Proved(&seek)];
    questions.extend((settings.allow != Networks::default()).then_some(Question::Plain(&seek)));
    let numbers: Vec<Option<u16>> = match way {
        Way::Local => local_numbers().into_iter().map(Some).collect(),
        Way::Udp(..) => (0..NUMBERS_TRIED).map(Some).chain([None]).collect(),
        Way::Raw(..) => vec![None],
    };
    let mut sightings = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        if host.is_none() {
            questions.iter().for_each(|&question| _ = sockets.broadcast(ticket, question));
        }
        let mut unasked = numbers.iter().flat_map(|&number| questions.iter().map(move |&it| (number, it))).peekable();
        // A Unix socket may queue as few as ten replies, so they are read as they come.
        while unasked.peek().is_some() || began.elapsed() < patience / ROUNDS {
            match unasked.next() {
                Some((number, question)) => _ = sockets.send(way, number, ticket, question),
                None => sockets.sleep((patience / ROUNDS).saturating_sub(began.elapsed())),
            }
            for (_, way, reply) in sockets.read().into_iter().filter(|&(other, ..)| other == ticket) {
                note(&mut sightings, way, reply);
            }
        }
    }
    // A listener that was asked in two forms may have answered only one.
    let named = sightings.iter().filter(|it| it.name.is_ok());
    let named: HashSet<_> = named.flat_map(|it| it.ways.iter().map(|way| (it.number, way.clone()))).collect();
    sightings.retain(|it| it.name.is_ok() || !named.contains(&(it.number, it.ways[0].clone())));
    sightings.iter_mut().for_each(|sighting| sighting.ways.sort());
    sightings.sort_by_key(|it| (it.name.is_err(), it.name.clone().map(|(host, _)| host).ok(), it.number));
    Ok(sightings)
}

fn note(sightings: &mut Vec<Sighting>, way: Way, reply: Reply) {
    let (number, name) = match reply {
        Reply::Answer(answer, _) if answer.verdict == Verdict::Open => {
            (answer.card.number, Ok((answer.host, answer.card)))
        }
        Reply::Rebuff(number, why) => (number, Err(why)),
        _ => return,
    };
    let way = way.to_string();
    // Only its way tells one nameless listener from another.
    let is_same = |it: &&mut Sighting| {
        it.number == number && if name.is_ok() { it.name == name } else { it.name.is_err() && it.ways[0] == way }
    };
    let has_room = sightings.len() < SIGHTINGS_MAX;
    match sightings.iter_mut().find(is_same) {
        Some(known) if !known.ways.contains(&way) && known.ways.len() < 16 => known.ways.push(way),
        None if has_room => sightings.push(Sighting { number, name, ways: vec![way] }),
        _ => {}
    }
}

fn local_numbers() -> Vec<u16> {
    let Ok(sockets) = fs::read("/proc/thread-self/net/unix") else { return (0..NUMBERS_TRIED).collect() };
    let number = |line: &str| line.split_once(" @")?.1.strip_prefix(DESK_PREFIX)?.parse().ok();
    String::from_utf8_lossy(&sockets).lines().filter_map(number).collect()
}
