//! What needs the emulated machine of bench/guest: real drivers, stacked devices, netem, a switch, and a crowd.
//!
//! The ranks are an ordinary user's, with the kernel's default limits.

use crate::network::*;

const MIB: usize = 1 << 20;

/// Ranks on these hosts, each of which knows all the others.
fn crowd(network: &Network, hosts: impl Iterator<Item = char>, settings: &str) -> Vec<Rank> {
    let mut ranks: Vec<Rank> = hosts.map(|host| network.plain_rank(&host.to_string(), settings)).collect();
    let addresses: Vec<String> = ranks.iter().map(|rank| rank.address.clone()).collect();
    for (nth, rank) in ranks.iter_mut().enumerate() {
        rank.ok(&format!("add-all {}", [&addresses[nth + 1..], &addresses[..nth]].concat().join(" ")));
    }
    ranks
}

/// Has all obey at once.
fn all(ranks: &mut [Rank], order: &str) -> Vec<String> {
    ranks.iter_mut().for_each(|rank| rank.start(order));
    ranks.iter_mut().map(|rank| rank.outcome().expect(order)).collect()
}

fn total(ranks: &mut [Rank], order: &str) -> u64 {
    all(ranks, order).iter().map(|number| number.parse::<u64>().unwrap()).sum()
}

fn counters<const N: usize>(ranks: &mut [Rank], names: [&str; N]) -> [u64; N] {
    let values = names.map(|name| total(ranks, &format!("counter {name}")));
    println!("{:?}", names.iter().zip(values).collect::<Vec<_>>());
    values
}

/// Where nothing is lost, every size crosses both ways by each link, and once.
fn crosses_cleanly(options: &str) -> Option<Network> {
    let network = Network::new(options)?;
    for (links, bulk) in [("udp", "udp_bytes_received"), ("udp,tcp", "tcp_bytes_received")] {
        let mut ranks = crowd(&network, "ab".chars(), &format!("EMX_LINKS={links}"));
        for len in [0, 8, 1400, 1500, 9000, 40_000, 300_000] {
            all(&mut ranks, &format!("all-to-all {len}"));
        }
        // Datagrams serve until there is a connection.
        eventually("the link carries bodies", || {
            all(&mut ranks, &format!("all-to-all {MIB}"));
            total(&mut ranks, &format!("counter {bulk}")) > MIB as u64
        });
        let [bytes, resent, corrupt] = counters(&mut ranks, ["bytes_received", "bytes_resent", "dropped_corrupt"]);
        assert!(resent < bytes / 100 && corrupt == 0, "with {links}");
    }
    assert_eq!(["UdpRcvbufErrors", "IpFragCreates"].map(|name| network.count("ab", name)), [0, 0]);
    let (mut a, mut b) = network.pair("");
    eventually("raw frames are used", || {
        talk(&mut a, &mut b);
        a.ok("link") == "raw"
    });
    Some(network)
}

#[test]
#[ignore = "bench/guest runs it"]
fn two_nics() {
    crosses_cleanly("");
}

#[test]
#[ignore = "bench/guest runs it"]
fn jumbo_frames() {
    crosses_cleanly("--mtu 9000");
}

#[test]
#[ignore = "bench/guest runs it"]
fn a_vlan() {
    crosses_cleanly("--over vlan");
}

#[test]
#[ignore = "bench/guest runs it"]
fn a_vxlan() {
    crosses_cleanly("--over vxlan");
}

#[test]
#[ignore = "bench/guest runs it"]
fn a_bond_that_loses_either_member() {
    let Some(network) = crosses_cleanly("--over bond") else { return };
    let (mut a, _b) = network.stream("", 100_000);
    for nic in ["nic0", "nic1"] {
        a.stall();
        network.run("ab", &format!("ip link set {nic} down"));
        prompt(&format!("stall when {nic} goes"), a.stall());
        network.run("ab", &format!("ip link set {nic} up"));
        eventually("it is back", || !network.run("ab", "cat /proc/net/bonding/eth0").contains("Status: down"));
    }
}

/// The advice of `emx doctor` is held to its word.
#[test]
#[ignore = "bench/guest runs it"]
fn a_container_behind_a_bridge_gets_merged_datagrams_once_its_host_forwards_them() {
    let Some(network) = crosses_cleanly("--over container") else { return };
    let datagrams = || {
        let mut ranks = crowd(&network, "ab".chars(), "EMX_LINKS=udp");
        let frames = network.count("b", "IpInDelivers");
        all(&mut ranks, &format!("all-to-all {}", 2 * MIB));
        network.count("b", "IpInDelivers") - frames
    };
    let alone = datagrams();
    network.run("b", "ip netns exec $(ip netns identify)-node ethtool -K nic0 rx-udp-gro-forwarding on");
    let merged = datagrams();
    println!("2 MiB came in {alone} datagrams, and then in {merged}");
    assert!(alone > 2 * MIB as u64 / 1500 && merged < alone / 2);
}

#[test]
#[ignore = "bench/guest runs it"]
fn eight_hosts_on_a_switch_that_delays_reorders_and_loses() {
    let netem = "delay 200us 50us loss 1%";
    let Some(network) = Network::with(&["--switch", "8", "--no-offloads", "--netem", netem]) else { return };
    for links in ["udp", "udp,tcp"] {
        let mut ranks = crowd(&network, 'a'..='h', &format!("EMX_LINKS={links}"));
        for len in [8, 1000, 20_000, 65_536, 300_000] {
            all(&mut ranks, &format!("all-to-all {len}"));
        }
        let [bytes, resent, ..] =
            counters(&mut ranks, ["bytes_received", "bytes_resent", "resends", "probes", "tcp_bytes_received"]);
        println!("{} datagrams met a full socket", network.count("abcdefgh", "UdpRcvbufErrors"));
        assert!(resent > 0 && resent < bytes / 5, "with {links}");
    }
}

/// Time here is round trips of netem's, and the processor has little part in it.
#[test]
#[ignore = "bench/guest runs it"]
fn a_long_wire_is_filled_as_by_tcp() {
    const ROUNDS: usize = 3;
    let Some(network) = Network::with(&["--netem", "delay 50ms"]) else { return };
    let [mut a, mut b] = ["a", "b"].map(|host| network.plain_rank(host, ""));
    a.add(&b);
    b.add(&a);
    let len = 16 * MIB;
    let by_emx = timed(|| (0..ROUNDS).for_each(|_| pass(&mut a, &mut b, len)));
    counters(&mut [a, b], ["udp_bytes_sent", "tcp_bytes_sent", "bytes_resent", "probes"]);
    let [mut a, mut b] = ["a", "b"].map(|host| network.plain_rank(host, ""));
    let port = b.ok("tcp-sink");
    let by_tcp = timed(|| {
        a.ok(&format!("tcp-source 198.18.0.2:{port}"));
        eventually("TCP has carried as much", || b.number("tcp-received") >= (ROUNDS * len) as u64);
    });
    println!("48 MiB take emx {by_emx:.1?}, and TCP {by_tcp:.1?}");
    assert!(by_emx < 2 * by_tcp);
}

/// The rules are those of docs/troubleshooting.md.
#[test]
#[ignore = "bench/guest runs it"]
fn pairs_of_ranks_are_kept_out_of_the_table_of_connections() {
    let Some(network) = Network::new("") else { return };
    let page = std::fs::read_to_string(emx_testkit::repository("docs/troubleshooting.md")).unwrap();
    let rules = page.split("```").find(|block| block.contains("notrack")).unwrap().strip_prefix("sh").unwrap();
    let chain = "chain in { type filter hook input priority 0; ct state invalid drop; }";
    network.run("ab", &format!("nft 'table inet wall {{ {chain}; }}'"));
    let count = || network.run("a", "cat /proc/sys/net/netfilter/nf_conntrack_count").trim().parse::<u64>().unwrap();
    let tracked = || {
        let mut ranks = crowd(&network, "aaabbb".chars(), "EMX_PORTS=61000-61255 EMX_LINKS=udp,shm");
        all(&mut ranks, "all-to-all 8");
        count()
    };
    network.run("ab", &rules.replace("sudo ", ""));
    let spared = tracked();
    network.run("ab", "nft delete table inet emx");
    let usual = tracked();
    assert!(spared == 0 && usual >= 3 * 3, "{spared} with the rules, and {usual} without");
}

#[test]
#[ignore = "bench/guest runs it"]
fn a_full_host() {
    const RANKS: u64 = 128;
    let Some(network) = Network::new("--switch 2") else { return };
    let mut ranks = crowd(&network, (0..RANKS).map(|_| 'a'), "");
    let resident = |ranks: &mut [Rank]| {
        let [seen, used] = ["Rss", "Pss"].map(|name| total(ranks, &format!("memory {name}")) / RANKS);
        println!("a rank has {seen} KiB resident, and uses {used}");
        seen
    };
    let at_start = resident(&mut ranks);
    for len in [8, 1000] {
        println!("an all-to-all of {len} B: {:.1?}", timed(|| drop(all(&mut ranks, &format!("all-to-all {len}")))));
    }
    let [bytes, by_shm, ..] = counters(&mut ranks, ["bytes_received", "shm_bytes_received", "resends", "probes"]);
    // Whole queues would take 74 MiB.
    assert!(by_shm >= bytes && resident(&mut ranks) - at_start < 16 << 10);
    all(&mut ranks, "close");
    ranks.iter_mut().for_each(|rank| rank.start("exit"));
    assert!(ranks.iter_mut().all(|rank| rank.ended() && rank.told().is_empty()));
}
