//! Who waits for whom.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::model::{Activity, Inside, Peer, Process, insides};

/// A peer that is waited for is asked for a sign of life four times a second.
const SILENT_MS: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Want {
    /// The peer must answer at all.
    Answer,
    /// It must send.
    Message,
    /// It must post a receive for a send.
    Receive,
    /// It must take earlier messages, before it can be sent more.
    Room,
}

#[derive(Debug, Serialize)]
pub struct Wait {
    pub pid: u32,
    pub endpoint: String,
    /// `None`: any.
    pub peer: Option<String>,
    /// Where the peer is among the processes shown.
    pub peer_pid: Option<u32>,
    #[serde(rename = "for")]
    pub want: Want,
    pub operations: u64,
}

fn wants(peer: &Peer) -> Vec<(Want, u64)> {
    let wants =
        [(Want::Message, peer.receives.count), (Want::Receive, peer.sends_unmatched), (Want::Room, peer.sends_queued)];
    if peer.state == "connecting" || (peer.state == "open" && peer.silent_ms >= SILENT_MS) {
        let all = wants.iter().map(|&(_, count)| count).chain([
            peer.sends_under_way,
            peer.receives_under_way,
            peer.accesses_unanswered,
        ]);
        return vec![(Want::Answer, all.fold(0, u64::saturating_add))];
    }
    wants.into_iter().filter(|&(_, count)| count > 0).collect()
}

pub fn find(processes: &[Process]) -> Vec<Wait> {
    let pids: HashMap<&str, u32> = processes
        .iter()
        .flat_map(|process| process.endpoints.iter().map(|each| (each.id.as_str(), process.pid)))
        .collect();
    let mut waits = Vec::new();
    for (process, inside) in insides(processes) {
        let named = inside.peers.iter().flat_map(|peer| wants(peer).into_iter().map(|want| (Some(&peer.id), want)));
        let any = (None, (Want::Message, inside.receives_from_any.count));
        waits.extend(named.chain((inside.receives_from_any.count > 0).then_some(any)).map(
            |(peer, (want, operations))| Wait {
                pid: process.pid,
                endpoint: inside.id.clone(),
                peer: peer.cloned(),
                peer_pid: peer.and_then(|peer| pids.get(peer.as_str()).copied()),
                want,
                operations,
            },
        ));
    }
    waits
}

/// Whether the application is in emx, and nothing has happened for it.
fn is_blocked(inside: &Inside) -> bool {
    let moves = |peer: &Peer| peer.sends_under_way > 0 || peer.receives_under_way > 0 || peer.accesses_unanswered > 0;
    matches!(inside.activity, Some(Activity::Polling | Activity::Sleeping))
        && inside.messages_per_second == Some(0.0)
        && !inside.peers.iter().any(moves)
}

/// The blocked endpoints that wait for one another, without those that only wait behind them.
pub fn circle(processes: &[Process], waits: &[Wait]) -> Vec<String> {
    let mut left: Vec<&str> =
        insides(processes).filter(|(_, each)| is_blocked(each)).map(|(_, each)| &*each.id).collect();
    let mut edges: Vec<(&str, &str)> = (waits.iter().filter(|wait| wait.want != Want::Answer))
        .filter_map(|wait| Some((wait.endpoint.as_str(), wait.peer.as_deref()?)))
        .collect();
    loop {
        let members: HashSet<&str> = left.iter().copied().collect();
        edges.retain(|(from, to)| members.contains(from) && members.contains(to));
        let (waiting, awaited): (HashSet<&str>, HashSet<&str>) = edges.iter().copied().unzip();
        left.retain(|id| waiting.contains(id) && awaited.contains(id));
        if left.len() == members.len() || left.is_empty() {
            return left.into_iter().map(String::from).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::model::{Endpoint, Queue};
    use super::*;

    /// Endpoint `n` has a receive posted for endpoint `awaited[n]`, and `busy` is computing.
    fn circle_of(awaited: &[usize], busy: Option<usize>) -> Vec<String> {
        let process = |(own, other): (usize, &usize)| {
            let peer =
                Peer { id: other.to_string(), receives: Queue { count: 1, ..Queue::default() }, ..Peer::default() };
            let inside = Inside {
                id: own.to_string(),
                activity: Some(if busy == Some(own) { Activity::Away } else { Activity::Polling }),
                messages_per_second: Some(0.0),
                told: emx_core::report::Endpoint { peers: vec![peer], ..Default::default() },
                ..Inside::default()
            };
            Process { endpoints: vec![Endpoint { id: own.to_string(), inside: Some(inside) }], ..Process::default() }
        };
        let processes: Vec<Process> = awaited.iter().enumerate().map(process).collect();
        circle(&processes, &find(&processes))
    }

    #[test]
    fn a_circle_has_only_those_who_block_each_other() {
        assert_eq!(circle_of(&[1, 2, 3, 4, 2], None), ["2", "3", "4"]);
        assert_eq!(circle_of(&[0, 0], None), ["0"]);
    }

    #[test]
    fn one_who_computes_or_is_on_another_host_makes_no_circle() {
        assert!(circle_of(&[1, 2, 0], Some(1)).is_empty());
        assert!(circle_of(&[1, 2, 9], None).is_empty());
    }
}
