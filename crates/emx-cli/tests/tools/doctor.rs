//! `emx doctor`.

use emx_testkit::{Background, Hosts};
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
    if !std::path::Path::new("/usr/bin/mpiexec.hydra").exists() {
        return emx_testkit::skip("Debian's mpich is not installed").unwrap_or(());
    }
    let diagnosis = json(here().args(["PATH=/usr/bin", "HOME=/nonexistent"]), "doctor", 0);
    let mut checks = diagnosis["checks"].as_array().unwrap().iter();
    let mpich = checks.find(|check| check["check"] == "mpi" && check["text"].as_str().unwrap().contains("MPICH"));
    assert!(mpich.is_some_and(|mpi| mpi["status"] == "advice" && mpi["mend"] != json!([])), "{diagnosis}");
}

#[test]
fn it_changes_nothing_and_its_commands_mend_what_it_finds() {
    let Some(hosts) = Hosts::new(&["--mtu", "1000", "--no-offloads"]) else { return };
    let state = || hosts.on_both("ip -4 address; ethtool -k eth0; grep -rs . /proc/sys/net/ipv4/conf");
    let (before, faults) = (state(), ["mtu", "offloads"]);
    let diagnosis = json(&mut on(&hosts, "a"), "doctor", 1);
    assert_eq!(faults.map(|name| check(&diagnosis, name)["status"].as_str().unwrap()), ["problem", "advice"]);
    assert_eq!(check(&diagnosis, "firewall")["status"], "unknown");
    assert_eq!(state(), before);
    let unprivileged = json(on(&hosts, "a").args(AS_NOBODY), "doctor", 1);
    assert_eq!(check(&unprivileged, "privileges")["status"], "advice");

    let script = faults.map(|name| mend(&diagnosis, name)).concat() + "exec \"$0\" \"$@\"";
    let mended = json(on(&hosts, "a").args(["sh", "-ec", &script]), "doctor", 0);
    assert!(faults.iter().all(|name| check(&mended, name)["status"] == "ok"), "{mended}");
}

#[test]
fn the_way_to_a_host_is_tried_and_its_fault_is_named() {
    let Some(hosts) = Hosts::new(&["--mtu", "9000", "--no-offloads"]) else { return };
    let doctor = |status| json(&mut on(&hosts, "a"), "doctor 198.18.0.2", status);
    assert!(mend(&doctor(1), "host").starts_with("emx ping --listen    # on 198.18.0.2, so that"));

    let _listener = Background::start(on(&hosts, "b").args([EMX, "ping", "--listen"]));
    let healthy = doctor(0);
    assert!(
        ["host", "paths", "firewall", "bulk"].iter().all(|name| check(&healthy, name)["status"] == "ok"),
        "{healthy}"
    );

    hosts.on_both(
        "nft 'add table netdev way; add chain netdev way in { type filter hook ingress device eth0 priority 0; };
        add rule netdev way in meta length > 1514 drop; add rule netdev way in ether type 0x88b5 drop'",
    );
    let narrow = doctor(0);
    assert!(check(&narrow, "path-mtu")["text"].as_str().unwrap().contains("8972 bytes vanish"), "{narrow}");
    assert!(narrow.to_string().contains("raw frames do not reach"), "{narrow}");
}

#[test]
fn a_firewall_on_the_way_gets_a_rule_for_one_subnet_that_mends_it() {
    let Some(hosts) = Hosts::new(&["--rails", "2"]) else { return };
    let on_b = |script: &str| assert!(on(&hosts, "b").args(["sh", "-ec", script]).status().unwrap().success());
    on_b("nft 'table inet filter { chain input { type filter hook input priority 0; meta l4proto udp reject; }; }'");
    let _listener = Background::start(on(&hosts, "b").args(["EMX_PORTS=61000-61255", EMX, "ping", "--listen"]));
    let cure = mend(&json(&mut on(&hosts, "a"), "doctor host-b", 1), "firewall");
    let rule = "nft insert rule inet filter input ip saddr 198.18.0.0/24 udp dport '{17763,61000-61255}' accept";
    assert!(
        cure.contains(rule) && cure.contains("export EMX_PORTS=61000-61255") && !cure.contains("198.18.1."),
        "{cure}"
    );
    on_b(rule);
    assert_eq!(check(&json(&mut on(&hosts, "a"), "doctor host-b", 0), "firewall")["status"], "ok");
}
