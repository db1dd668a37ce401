//! `emx info`.

use emx_testkit::Hosts;
use serde_json::json;

use crate::{AS_NOBODY, emx, find, here, json, on};

#[test]
fn the_status_tells_whether_any_link_can_be_used() {
    let host = json(&mut here(), "info", 0);
    let links = &find(&host["interfaces"], "name", "lo")["links"];
    assert_eq!((&links["udp"]["usable"], &links["raw"]["reason"]), (&json!(true), &json!("EMX_LINKS leaves it out")));
    assert!(emx(&mut here(), "info").1.contains("\nlo: up"));
    assert_eq!(emx(here().arg("EMX_LINKS=tcp"), "info").0, 1);
}

#[test]
fn each_interface_has_its_facts_and_its_reasons() {
    let Some(hosts) = Hosts::new(&["--rails", "5", "--mtu", "9000"]) else { return };
    hosts.on_both(
        "ip address flush dev eth1; ip address flush dev eth2; ip link set eth2 down; ethtool -K eth0 gso off",
    );
    hosts.on_both("[ $(hostname) = host-a ] || ip link set eth3 down");
    let host = json(on(&hosts, "a").arg("EMX_INTERFACES=^eth4"), "info", 0);
    let first = find(&host["interfaces"], "name", "eth0");
    let facts = ["state", "driver", "speed_mbps", "mtu"].map(|fact| first[fact].clone());
    assert_eq!(facts, [json!("up"), json!("veth"), json!(10_000), json!(9000)]);
    assert_eq!((&first["offloads"]["gso"], &first["offloads"]["tx_checksum"]), (&json!(false), &json!(true)));
    let reasons =
        |name| ["udp", "raw"].map(|link| find(&host["interfaces"], "name", name)["links"][link]["reason"].as_str());
    assert_eq!(reasons("eth0"), [None, None]);
    assert_eq!(reasons("eth1"), [Some("the interface has no IP address"), None]);
    assert_eq!(reasons("eth2"), [Some("the interface is down"); 2]);
    assert_eq!(reasons("eth4"), [Some("EMX_INTERFACES leaves the interface out"); 2]);
    // The kernel takes up to a second to note that a carrier is gone.
    crate::eventually(|| emx(&mut on(&hosts, "a"), "info").1, |text| text.contains("eth3: no carrier"));

    let (status, text) = emx(on(&hosts, "a").arg("EMX_LINKS=raw").args(AS_NOBODY), "info");
    assert!(status == 1 && text.contains("CAP_NET_RAW") && text.contains("10 Gb/s"), "{text}");
}
