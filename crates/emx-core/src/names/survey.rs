//! Lists listeners, which takes none of their service ids.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use emx_wire::lookup::{NameRecord, Reject, Seek, Verdict, Who};

use super::Host;
use super::finder::{Finder, refused};
use super::query::Query;
use super::search::NUMBERS_TRIED;
use super::sockets::{NAME_PREFIX, Question, Reply, random};
use super::way::Way;
use crate::settings::Networks;
use crate::{Error, Settings};

/// Each listener is asked so often, in case of loss.
const ROUNDS: u32 = 3;
/// Bounds what a flood of replies can cost.
const LISTED_MAX: usize = 1 << 14;

/// A listener that has replied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// Its number.
    pub number: u16,
    /// Its host's name and its record, or why it does not tell them.
    pub name: Result<(String, NameRecord), Reject>,
    /// The ways that it replied by.
    pub ways: Vec<String>,
}

/// The listeners that reply within `span`: those on `host`, which has its own time to be found, or else those
/// on this host and its LAN.
pub fn survey(settings: &Settings, host: Option<(&Host, Duration)>, span: Duration) -> Result<Vec<Listed>, Error> {
    let mut finder = Finder::standalone(settings)?;
    let way = match host {
        None => Way::Local,
        Some((host, timeout)) => {
            let query = Query { host: host.clone(), listener: None, timeout: Some(timeout), patient: false };
            finder.run(query)?.way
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
    let mut listed = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        if host.is_none() {
            questions.iter().for_each(|&question| _ = sockets.broadcast(ticket, question));
        }
        let mut unasked = numbers.iter().flat_map(|&number| questions.iter().map(move |&it| (number, it))).peekable();
        // A Unix socket may queue as few as ten replies, so they are read as they come.
        while unasked.peek().is_some() || began.elapsed() < span / ROUNDS {
            match unasked.next() {
                Some((number, question)) => _ = sockets.send(way, number, ticket, question),
                None => sockets.sleep((span / ROUNDS).saturating_sub(began.elapsed())),
            }
            for (_, way, reply) in sockets.read().into_iter().filter(|&(other, ..)| other == ticket) {
                note(&mut listed, way, reply);
            }
        }
    }
    // A listener that was asked in two forms may have answered only one.
    let named = listed.iter().filter(|it| it.name.is_ok());
    let named: HashSet<_> = named.flat_map(|it| it.ways.iter().map(|way| (it.number, way.clone()))).collect();
    listed.retain(|it| it.name.is_ok() || !named.contains(&(it.number, it.ways[0].clone())));
    listed.iter_mut().for_each(|it| it.ways.sort());
    listed.sort_by_key(|it| (it.name.is_err(), it.name.clone().map(|(host, _)| host).ok(), it.number));
    Ok(listed)
}

fn note(listed: &mut Vec<Listed>, way: Way, reply: Reply) {
    let (number, name) = match reply {
        Reply::Answer(answer, _) if answer.verdict == Verdict::Open => {
            (answer.record.number, Ok((answer.host, answer.record)))
        }
        Reply::Reject(number, why) => (number, Err(why)),
        _ => return,
    };
    let way = way.to_string();
    // Only its way tells one nameless listener from another.
    let is_same = |it: &&mut Listed| {
        it.number == number && if name.is_ok() { it.name == name } else { it.name.is_err() && it.ways[0] == way }
    };
    let has_room = listed.len() < LISTED_MAX;
    match listed.iter_mut().find(is_same) {
        Some(known) if !known.ways.contains(&way) && known.ways.len() < 16 => known.ways.push(way),
        None if has_room => listed.push(Listed { number, name, ways: vec![way] }),
        _ => {}
    }
}

fn local_numbers() -> Vec<u16> {
    let Ok(sockets) = fs::read("/proc/thread-self/net/unix") else { return (0..NUMBERS_TRIED).collect() };
    let number = |line: &str| line.split_once(" @")?.1.strip_prefix(NAME_PREFIX)?.parse().ok();
    String::from_utf8_lossy(&sockets).lines().filter_map(number).collect()
}
