//! `emx stat`.

use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::process::Stdio;

use emx_testkit::{Hosts, skip};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::actor::Actor;
use crate::{AS_NOBODY, EMX, emx, eventually, find, here, json, on};

fn arguments(actors: &[&Actor]) -> String {
    actors.iter().fold("stat".into(), |words, actor| format!("{words} {}", actor.pid))
}

fn stat(actors: &[&Actor]) -> Value {
    json(&mut here(), &arguments(actors), 0)
}

fn endpoint<'a>(survey: &'a Value, actor: &Actor) -> &'a Value {
    find(&find(&survey["processes"], "pid", actor.pid)["endpoints"], "id", actor.id())
}

fn path<'a>(survey: &'a Value, actor: &Actor, link: &str) -> &'a Value {
    find(&endpoint(survey, actor)["peers"][0]["paths"], "link", link)
}

#[test]
fn bytes_queues_and_drops_are_shown_by_path_and_no_secret_is() {
    for link in ["udp", "shm"] {
        let links = if link == "udp" { "EMX_LINKS=udp" } else { "EMX_LINKS=udp,shm" };
        let [mut a, mut b] = Actor::pair([here().arg(links), here().arg(links)]);
        eventually(|| a.tells(&mut b, 1, 8), |used| used == link);
        a.tells(&mut b, 1, 3_000_000);
        (0..5).for_each(|_| drop(a.does("send 10 1000")));
        a.does("post_send 11 1000000");
        a.does("post_receive 12 64");
        let port = endpoint(&stat(&[&b]), &b)["port"].as_u64().unwrap() as u16;
        let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
        stranger.send_to(b"not a packet of emx", ("127.0.0.1", port)).unwrap();

        let survey = eventually(
            || stat(&[&a, &b]),
            |survey| endpoint(survey, &b)["unexpected_messages"] == 6 && endpoint(survey, &b)["strangers"] != json!([]),
        );
        let (sender, receiver) = (&endpoint(&survey, &a)["peers"][0], &endpoint(&survey, &b)["peers"][0]);
        assert_eq!(
            (&sender["id"], &sender["state"], &sender["sends_unmatched"]),
            (&json!(b.id()), &json!("open"), &json!(1))
        );
        assert_eq!(sender["receives"], json!({"count": 1, "oldest": [{"tag": "0xc", "ignore": "0x0", "bytes": 64}]}));
        assert_eq!(receiver["unexpected"]["oldest"][0], json!({"tag": "0xa", "bytes": 1000}));
        let (sent, received) = (path(&survey, &a, link), path(&survey, &b, link));
        // In shared memory, a receiver may read a large body by itself, and there are no acks to time.
        let (least_sent, least_round_trip) = if link == "shm" { (5000, None) } else { (3_005_000, Some(1)) };
        assert!((least_sent..6_000_000).contains(&sent["bytes_sent"].as_u64().unwrap()), "{sent}");
        assert!((3_005_000..6_000_000).contains(&received["bytes_received"].as_u64().unwrap()), "{received}");
        assert!(sent["state"] == "up" && sent["round_trip_ns"].as_u64() >= least_round_trip, "{sent}");
        let route = format!("udp {}", stranger.local_addr().unwrap());
        assert_eq!(find(&endpoint(&survey, &b)["strangers"], "route", route)["drops"], json!({"stray": 1}));
        assert_eq!(find(&survey["waits"], "for", "receive")["peer_pid"], b.pid);

        let shown = format!("{survey}{}", emx(&mut here(), &arguments(&[&a, &b])).1);
        assert!(
            shown.contains("to receive 1 message") && !shown.contains(a.secret()) && !shown.contains(b.secret()),
            "{shown}"
        );
    }
}

#[test]
fn a_deadlock_is_shown_while_one_spins_and_one_sleeps() {
    let [mut a, mut b] = Actor::pair([here().arg("EMX_WAIT=spin"), here().args(["EMX_WAIT=sleep", "PMI_RANK=7"])]);
    a.does("send 3 8");
    a.begins("receive 1 8");
    b.begins("receive 2 8");
    let survey = eventually(|| stat(&[&a, &b]), |survey| survey["circle"].as_array().unwrap().len() == 2);
    assert_eq!([&a, &b].map(|each| endpoint(&survey, each)["activity"].as_str()), [Some("polling"), Some("sleeping")]);
    assert_eq!(find(&survey["waits"], "pid", a.pid)["peer_pid"], b.pid);
    assert_eq!(find(&survey["processes"], "pid", b.pid)["rank"], 7);
    let text = eventually(|| emx(&mut here(), &arguments(&[&a, &b])).1, |text| text.contains("deadlocked"));
    assert!(text.contains("waits for rank 7") && text.contains("matches no receive (tag 0x3)"), "{text}");
}

#[test]
fn a_process_that_computes_answers_and_a_stopped_or_killed_one_holds_nothing_up() {
    let [mut a, mut b] = Actor::pair([&mut here(), &mut here()]);
    a.tells(&mut b, 1, 8);
    a.begins("receive 1 8");
    b.begins("compute");
    eventually(|| stat(&[&b]), |survey| endpoint(survey, &b)["activity"] == "away");

    b.signal(Signal::STOP);
    let survey = eventually(|| stat(&[&a, &b]), |survey| survey["waits"][0]["for"] == "answer");
    let stopped = find(&survey["processes"], "pid", b.pid);
    assert_eq!((&stopped["state"], &stopped["endpoints"]), (&json!("stopped"), &json!([{"id": b.id()}])));
    assert!(emx(&mut here(), &arguments(&[&a, &b])).1.contains("that process is stopped"));
    b.signal(Signal::CONT);
    eventually(|| stat(&[&b]), |survey| survey["processes"][0]["state"] == "running");

    b.signal(Signal::KILL);
    b.end();
    let (status, text) = emx(&mut here(), &arguments(&[&b]));
    assert!(status == 1 && text.contains("has no endpoint open"), "{text}");
}

#[test]
fn watching_goes_on_until_the_reader_leaves() {
    let actor = Actor::start(&mut here());
    let mut watcher = here().args([EMX, "stat", "--watch=0.1", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watcher.stdout.take().unwrap()).lines().take(3);
    let surveys: Vec<Value> = lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    assert_eq!(endpoint(&surveys[2], &actor)["peers"], json!([]));
    assert!(watcher.wait().unwrap().success());
    assert_eq!(emx(&mut here(), "stat --watch=0").0, 2);
}

#[test]
fn endpoints_come_and_go_within_a_process() {
    let open = || emx::Endpoint::builder().interfaces("lo").links([emx::Link::Udp]).open().unwrap();
    let count = || {
        json(&mut here(), &format!("stat {}", std::process::id()), 0)["processes"][0]["endpoints"]
            .as_array()
            .unwrap()
            .len()
    };
    let (first, second) = (open(), open());
    assert_eq!(count(), 2);
    first.close().unwrap();
    assert_eq!(count(), 1);
    drop((first, second));
    assert_eq!(emx(&mut here(), &format!("stat {}", std::process::id())).0, 1);
}

#[test]
fn only_the_same_user_is_let_in() {
    if !rustix::process::geteuid().is_root() {
        return skip("becoming another user needs root").unwrap_or(());
    }
    let (roots, own) = (Actor::start(&mut here()), Actor::start(here().args(AS_NOBODY)));
    let pids = |survey: Value| {
        survey["processes"].as_array().unwrap().iter().map(|each| each["pid"].clone()).collect::<Vec<_>>()
    };
    let (seen, seen_by_root) = (json(here().args(AS_NOBODY), "stat", 0), pids(json(&mut here(), "stat", 0)));
    assert_eq!(endpoint(&seen, &own)["links"][0], "udp");
    assert!(!pids(seen).contains(&roots.pid.into()) && !seen_by_root.contains(&own.pid.into()));
    let refused = &json(here().args(AS_NOBODY), &arguments(&[&roots]), 1)["processes"][0];
    assert_eq!((&refused["state"], &refused["endpoints"]), (&json!("hidden"), &json!([])));
    assert_eq!(endpoint(&stat(&[&own]), &own)["links"][0], "udp");
}

#[test]
fn other_namespaces_are_seen_with_their_resends() {
    let Some(hosts) = Hosts::new(&["--loss", "5", "--rails", "2"]) else { return };
    let [mut a, mut b] = Actor::pair([&mut on(&hosts, "a"), &mut on(&hosts, "b")]);
    a.tells(&mut b, 1, 2_000_000);
    let survey = stat(&[&a, &b]);
    assert_ne!(survey["processes"][0]["network_namespace"], survey["processes"][1]["network_namespace"]);
    let sender = endpoint(&survey, &a);
    let total = |field: &str| {
        sender["peers"][0]["paths"].as_array().unwrap().iter().map(|path| path[field].as_u64().unwrap()).sum::<u64>()
    };
    assert!(
        total("resends") > 0 && sender["counters"]["resends"] == total("resends") && total("bytes_sent") > 2_000_000,
        "{sender}"
    );
    assert_eq!(sender["peers"][0]["host"], "host-b");
}
