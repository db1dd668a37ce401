//! `emx stat` for people.

use std::collections::HashMap;

use super::model::{Activity, Counts, Inside, Path, Peer, Process, Queue, State, Survey, insides};
use super::waits::{Wait, Want};
use crate::show::{bytes, columns, count, list, nanoseconds};

/// The processes shown, by their endpoints' ids.
struct Names<'a>(HashMap<&'a str, &'a Process>);

impl Names<'_> {
    fn of(&self, id: &str, host: Option<&str>) -> String {
        match (self.0.get(id), host) {
            (Some(process), _) if process.endpoints.len() > 1 => format!("{id} in {}", name(process)),
            (Some(process), _) => name(process),
            (None, Some(host)) => format!("{id} on {host}"),
            (None, None) => id.into(),
        }
    }
}

fn name(Process { pid, command, rank, .. }: &Process) -> String {
    rank.map_or_else(|| format!("{command} (pid {pid})"), |rank| format!("rank {rank} ({command}, pid {pid})"))
}

pub fn survey(Survey { processes, waits, circle }: &Survey) -> String {
    if processes.is_empty() {
        return "No endpoints are open.\n".into();
    }
    let ids = processes.iter().flat_map(|process| process.endpoints.iter().map(move |each| (&*each.id, process)));
    let names = Names(ids.collect());
    let mut parts: Vec<String> = processes.iter().map(|each| process(each, &names)).collect();
    if !waits.is_empty() {
        let insides: HashMap<&str, &Inside> = insides(processes).map(|(_, inside)| (&*inside.id, inside)).collect();
        let lines = waits.iter().map(|each| format!("  {}\n", wait(each, &insides, &names)));
        parts.push(format!("Who waits for whom:\n{}", lines.collect::<String>()));
    }
    if !circle.is_empty() {
        let members = list(circle.iter().map(|id| names.of(id, None)));
        parts.push(format!("These wait in a circle, and no message has moved, so they may be deadlocked: {members}\n"));
    }
    parts.join("\n")
}

fn process(process: &Process, names: &Names<'_>) -> String {
    let pid = process.pid;
    let mut text = name(process);
    text += &match process.state {
        State::Running => "\n".into(),
        State::Stopped => format!(" is stopped, by a signal or a debugger (kill -CONT {pid})\n"),
        State::Silent => " does not answer: it is frozen, gets no core, or is stuck within a call to emx\n".into(),
        State::Hidden => format!(" is another user's, or has privileges that hide it (sudo emx stat {pid})\n"),
    };
    for each in &process.endpoints {
        text +=
            &each.inside.as_ref().map_or_else(|| format!("  endpoint {}\n", each.id), |inside| endpoint(inside, names));
    }
    text
}

fn activity(activity: Activity) -> &'static str {
    match activity {
        Activity::Polling => "polling",
        Activity::Sleeping => "asleep in a wait",
        Activity::Away => "away from emx",
    }
}

fn drops(drops: &Counts) -> String {
    list(drops.iter().map(|(reason, count)| format!("{count} {reason}")))
}

fn endpoint(inside: &Inside, names: &Names<'_>) -> String {
    let traits = [
        inside.activity.map(|doing| activity(doing).into()),
        inside.closing.then(|| "closing".into()),
        Some(format!("links {}", inside.links.join(" "))),
        inside.port.map(|port| format!("port {port}")),
        inside.listener.map(|number| format!("listens as {number}")),
        inside.encrypted.then(|| "encrypted".into()),
    ];
    let mut text = format!("  endpoint {}: {}\n", inside.id, list(traits.into_iter().flatten()));
    let way = |way: &str| {
        let total = |what: &str| inside.counter(&format!("{what}_{way}"));
        format!("{way} {} ({})", count(total("messages"), "message"), bytes(total("bytes")))
    };
    text += &format!("    {}, {}", way("sent"), way("received"));
    if let Some((messages, rate)) = inside.messages_per_second.zip(inside.bytes_per_second) {
        text += &format!("; now {messages:.0} a second ({}/s)", bytes(rate as u64));
    }
    let reasons = inside.counters.iter().filter_map(|(name, &count)| Some((name.strip_prefix("dropped_")?, count)));
    let reasons = reasons.chain(inside.dropped_by_kernel.map(|count| ("by the kernel", count)));
    text += &format!(
        "\n    unexpected {} ({} of {}), receives from any peer {}, resends {}, drops {}\n",
        inside.unexpected_messages,
        bytes(inside.unexpected_bytes),
        bytes(inside.unexpected_max),
        inside.receives_from_any.count,
        inside.counter("resends"),
        drops(&reasons.filter(|&(_, count)| count > 0).map(|(reason, count)| (reason.into(), count)).collect()),
    );
    text.extend(inside.peers.iter().map(|each| peer(each, names)));
    text.extend(
        inside.strangers.iter().map(|each| format!("    dropped from {}: {}\n", each.route, drops(&each.drops))),
    );
    text
}

fn peer(peer: &Peer, names: &Names<'_>) -> String {
    let mut text = format!("    peer {}: {}", names.of(&peer.id, peer.host.as_deref()), peer.state);
    if let Some(error) = &peer.error {
        text += &format!(": {error}");
    }
    let depths = [
        ("receives posted", peer.receives.count),
        ("receives under way", peer.receives_under_way),
        ("unexpected", peer.unexpected.count),
        ("sends queued", peer.sends_queued),
        ("sends unmatched", peer.sends_unmatched),
        ("sends under way", peer.sends_under_way),
        ("accesses unanswered", peer.accesses_unanswered),
        ("bytes unsent", peer.backlog_bytes),
    ];
    text.extend(depths.iter().filter(|(_, depth)| *depth > 0).map(|(what, depth)| format!(", {what} {depth}")));
    text += "\n";
    let rows: Vec<_> = peer.paths.iter().filter(|path| path.state != "spare" || !is_unused(path)).map(path).collect();
    if !rows.is_empty() {
        let head = ["PATH", "STATE", "SENT", "RECEIVED", "ROUND TRIP", "RESENDS", "IN FLIGHT", "PACKET", "DROPS"];
        text += &columns("      ", head, rows);
    }
    text
}

fn is_unused(path: &Path) -> bool {
    path.bytes_sent == 0 && path.drops.is_empty()
}

fn path(path: &Path) -> [String; 9] {
    [
        path.route.clone(),
        path.state.clone(),
        bytes(path.bytes_sent),
        bytes(path.bytes_received),
        list(path.round_trip_ns.map(nanoseconds)),
        path.resends.to_string(),
        bytes(path.in_flight_bytes),
        list(path.packet_bytes),
        drops(&path.drops),
    ]
}

fn tags(queue: &Queue) -> String {
    let tags = queue.oldest.iter().map(|entry| match entry.ignore.as_deref() {
        None | Some("0x0") => format!("tag {}", entry.tag),
        Some("0xffffffffffffffff") => "any tag".into(),
        Some(ignore) => format!("tag {} ignoring {ignore}", entry.tag),
    });
    list(tags.chain((queue.count > queue.oldest.len() as u64).then(|| "...".into())))
}

fn wait(wait: &Wait, insides: &HashMap<&str, &Inside>, names: &Names<'_>) -> String {
    let (who, inside) = (names.of(&wait.endpoint, None), insides[&*wait.endpoint]);
    let Some(peer) = inside.peers.iter().find(|peer| Some(&peer.id) == wait.peer.as_ref()) else {
        return format!("{who} waits for any peer to send ({})", tags(&inside.receives_from_any));
    };
    let mut text = format!("{who} waits for {} to ", names.of(&peer.id, peer.host.as_deref()));
    text += &match wait.want {
        Want::Answer if peer.state == "connecting" => "answer its hello".into(),
        Want::Answer => format!("answer, after {} of silence", nanoseconds(peer.silent_ms.saturating_mul(1_000_000))),
        Want::Message => format!("send ({})", tags(&peer.receives)),
        Want::Receive => format!("receive {}", count(wait.operations, "message")),
        Want::Room => format!("make room for {}", count(wait.operations, "message")),
    };
    if wait.want == Want::Message && peer.unexpected.count > 0 {
        text += &format!("; what has come from it matches no receive ({})", tags(&peer.unexpected));
    }
    if names.0.get(&*peer.id).is_some_and(|process| process.state == State::Stopped) {
        text += "; that process is stopped";
    } else if insides.get(&*peer.id).is_some_and(|other| other.activity == Some(Activity::Away)) {
        text += "; that process is away from emx";
    }
    text
}
