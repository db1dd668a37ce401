//! `emx doctor`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use emx_mpi_tests::Hosts;
use serde_json::{Value, json};

use crate::{AS_NOBODY, EMX, emx, find, here, json, on};

fn check<'a>(diagnosis: &'a Value, name: &str) -> &'a Value {
    find(&diagnosis["checks"], "check", name)
}

/// The commands that mend a finding, for one who is root already.
fn mend(diagnosis: &Value, name: &str) -> String {
    let commands = check(diagnosis, name)["mend"].as_array().unwrap().iter();
    commands.map(|command| command.as_str().unwrap().replace("sudo ", "") + "\n").collect()
}

#[test]
fn a_bad_or_unknown_setting_is_a_problem() {
    assert_eq!(json(&mut here(), "doctor", 0)["ok"], true);
    let diagnosis = json(here().arg("EMX_WAIT=never"), "doctor", 1);
    assert_eq!((&diagnosis["ok"], mend(&diagnosis, "settings").as_str()), (&json!(false), "unset EMX_WAIT\n"));
    assert_eq!(check(&json(here().arg("EMX_KEY_FILE=/nowhere"), "doctor", 1), "endpoint")["status"], "problem");
    let (status, text) = emx(here().arg("EMX_LINK=udp"), "doctor");
    assert!(status == 1 && text.contains("EMX_LINK is not a setting of emx: the nearest is EMX_LINKS"), "{text}");
}

#[test]
fn an_mpi_that_cannot_load_a_provider_is_named() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("doctor-{}", std::process::id()));
    let write =
        "mkdir -p \"$0\"; cd \"$0\"; printf '#!/bin/sh\\necho MPICH Device: ch3:nemesis\\n' >mpichversion; chmod +x *";
    assert!(here().args(["sh", "-ec", write]).arg(&folder).status().unwrap().success());
    let diagnosis = json(here().arg(format!("PATH={}", folder.display())), "doctor", 0);
    std::fs::remove_dir_all(folder).unwrap();
    let mpi = check(&diagnosis, "mpi");
    assert!(mpi["status"] == "advice" && mpi["text"].as_str().unwrap().contains("ch3:nemesis"), "{mpi}");
}

#[test]
fn it_changes_nothing_and_its_commands_mend_what_it_finds() {
    let Some(hosts) = Hosts::new(&["--mtu", "1000", "--no-offloads"]) else { return };
    hosts.on_both(
        "nft 'add table inet guard; add chain inet guard input { type filter hook input priority 0; policy drop; };
        add rule inet guard input ct state established,related accept; add rule inet guard input iif lo accept;
        add rule inet guard input tcp dport 22 accept'",
    );
    let state =
        || hosts.on_both("nft list ruleset; ip -4 address; ethtool -k eth0; grep -rs . /proc/sys/net/ipv4/conf");
    let (before, faults) = (state(), ["mtu", "offloads", "firewall"]);
    let diagnosis = json(&mut on(&hosts, "a"), "doctor", 1);
    assert_eq!(
        faults.map(|name| check(&diagnosis, name)["status"].as_str().unwrap()),
        ["problem", "advice", "problem"]
    );
    assert_eq!(state(), before);
    let rule = "nft insert rule inet guard input ip saddr 198.18.0.0/24 udp dport 61000-61255 accept\nexport EMX_PORTS";
    assert!(mend(&diagnosis, "firewall").starts_with(rule), "{diagnosis}");
    let unprivileged = json(on(&hosts, "a").args(AS_NOBODY), "doctor", 1);
    assert_eq!(check(&unprivileged, "privileges")["status"], "advice");
    assert_ne!(check(&unprivileged, "firewall")["status"], "ok");

    let script = faults.map(|name| mend(&diagnosis, name)).concat() + "exec \"$0\" \"$@\"";
    let mended = json(on(&hosts, "a").args(["sh", "-ec", &script]), "doctor", 0);
    assert!(faults.iter().all(|name| check(&mended, name)["status"] == "ok"), "{mended}");
}

#[test]
fn the_way_to_a_host_is_tried_and_its_fault_is_named() {
    let Some(hosts) = Hosts::new(&["--mtu", "9000", "--no-offloads"]) else { return };
    let doctor = |status| json(&mut on(&hosts, "a"), "doctor 198.18.0.2", status);
    assert!(mend(&doctor(1), "host").starts_with("emx ping --listen"));

    let mut listener = on(&hosts, "b").args([EMX, "ping", "--listen"]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(listener.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let healthy = doctor(0);
    assert!(["host", "paths", "bulk"].iter().all(|name| check(&healthy, name)["status"] == "ok"), "{healthy}");

    hosts.on_both(
        "nft 'add table netdev way; add chain netdev way in { type filter hook ingress device eth0 priority 0; };
        add rule netdev way in meta length > 1514 drop; add rule netdev way in ether type 0x88b5 drop'",
    );
    let narrow = doctor(0);
    assert!(check(&narrow, "path-mtu")["text"].as_str().unwrap().contains("8972 bytes vanish"), "{narrow}");
    assert!(narrow.to_string().contains("raw frames do not reach"), "{narrow}");
    drop(hosts);
    listener.wait().unwrap();
}
