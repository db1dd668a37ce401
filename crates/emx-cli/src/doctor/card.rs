//! Checks of each interface that leads to other hosts: its MTU, offloads and interrupts.

use std::collections::BTreeSet;
use std::path::Path;

use emx_link::device::{Coalescing, Device};

use super::{Check, Finding, Status, quoted, read};
use crate::info::{Described, Host, OFFLOADS};
use crate::show;

/// emx's smallest full packet, with the headers of UDP and IPv6.
const MTU_MIN: u32 = 1200 + 48;
/// A longer delay is more than a small message takes in all.
const DELAY_MAX: u32 = 3;

pub fn all(root: &Path, host: &Host) -> Vec<Finding> {
    let mut findings = Vec::new();
    for each in host.interfaces.iter().filter(|each| each.leads_out()) {
        findings.extend([mtu(&each.name, each.mtu), offloads(each)]);
        let device = Device::named(&each.name).ok();
        let coalescing = device.as_ref().and_then(Device::coalescing);
        // /sys shows the network namespace of whoever mounted it.
        let is_in_sys = read(root, &format!("sys/class/net/{}/address", each.name)) == each.mac;
        let queues = if is_in_sys { queues(root, &each.name) } else { Vec::new() };
        findings.extend([delay(&each.name, coalescing), affinity(root, &each.name, &queues)]);
        findings.extend(device.and_then(|device| device.hashes_udp_ports()).map(|ports| flow_hash(&each.name, ports)));
    }
    let mut ways_out = host.interfaces.iter().filter(|each| each.leads_out());
    if !findings.is_empty() && ways_out.all(|each| !each.interface.physical) {
        findings.push(forwarded());
    }
    if findings.is_empty() {
        let text = "no interface leads to other hosts, so jobs can run only within this one";
        findings.push(Check("interfaces").finds(Status::Advice, text).mend("emx info    # says why"));
    }
    findings
}

fn mtu(name: &str, mtu: u32) -> Finding {
    let (check, text) = (Check("mtu"), format!("{name} has an MTU of {mtu}"));
    if mtu >= MTU_MIN {
        return check.finds(Status::Ok, text);
    }
    let finding = check.finds(Status::Problem, format!("{text}, and emx needs {MTU_MIN}"));
    finding.mend(format!("sudo ip link set dev {} mtu 1500    # or leave it out of EMX_INTERFACES", quoted(name)))
}

fn offloads(Described { name, features, interface, driver, .. }: &Described) -> Finding {
    let check = Check("offloads");
    if features.is_empty() {
        return check.finds(Status::Unknown, format!("{name} does not tell its offloads"));
    }
    let turned_off = |(_, forms): &(&str, &[&str])| {
        let forms = || features.iter().filter(|feature| forms.contains(&&*feature.name));
        forms().find(|form| form.changeable).filter(|_| forms().all(|form| !form.on)).map(|form| form.name.as_str())
    };
    // A virtual link hands batches over whole, and has nothing to merge.
    let off = OFFLOADS.iter().filter_map(turned_off).filter(|&off| interface.physical || off != "rx-gro");
    // This driver turns it off for chips that it is known to hang.
    let off: Vec<&str> = off.filter(|&off| driver.as_deref() != Some("r8169") || off != "tx-scatter-gather").collect();
    if off.is_empty() {
        return check.finds(Status::Ok, format!("{name} uses the offloads that it has and that emx gains by"));
    }
    let finding = check.finds(Status::Advice, format!("{name} has {} turned off, which slows bulk", show::list(&off)));
    finding.mend(format!("sudo ethtool -K {} {} on", quoted(name), off.join(" on ")))
}

/// The kernel merges UDP for a socket in another namespace than the card's only where it is told to.
fn forwarded() -> Finding {
    let text =
        "only virtual links lead out, as in a container; datagrams are slower unless the host's card merges them";
    let mend = "sudo ethtool -K CARD rx-udp-gro-forwarding on    # on the host, from Linux 5.12";
    Check("forwarding").finds(Status::Unknown, text).mend(mend)
}

fn flow_hash(name: &str, by_ports: bool) -> Finding {
    let check = Check("rss");
    if by_ports {
        return check.finds(Status::Ok, format!("{name} spreads UDP over its queues by port"));
    }
    let text = format!("{name} puts all UDP from one host in one queue, so one processor receives for all ranks");
    check.finds(Status::Advice, text).mend(format!("sudo ethtool -N {} rx-flow-hash udp4 sdfn", quoted(name)))
}

fn delay(name: &str, coalescing: Option<Coalescing>) -> Finding {
    let check = Check("coalescing");
    let (how, flag) = match coalescing {
        None => return check.finds(Status::Ok, format!("{name} has no setting for it")),
        Some(Coalescing { adaptive: true, .. }) => ("as its driver sees fit".into(), " adaptive-rx off"),
        Some(Coalescing { microseconds, .. }) if microseconds > DELAY_MAX => (format!("by {microseconds} µs"), ""),
        Some(_) => return check.finds(Status::Ok, format!("{name} interrupts at once")),
    };
    let text = format!("{name} delays interrupts {how}, which adds to latency but saves processor time");
    check.finds(Status::Advice, text).mend(format!("sudo ethtool -C {}{flag} rx-usecs 0", quoted(name)))
}

/// Such as `0-3,8`.
fn processors(list: &str) -> BTreeSet<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().collect()
}

/// A file of the card's PCI device, which for virtio is one level up.
fn of_card<T>(name: &str, file: &str, look: impl Fn(&str) -> Option<T>) -> Option<T> {
    ["device", "device/.."].iter().find_map(|device| look(&format!("sys/class/net/{name}/{device}/{file}")))
}

/// The card's interrupts that are in use, each with the processors that take it.
fn queues(root: &Path, name: &str) -> Vec<(u32, BTreeSet<u32>)> {
    let listed = of_card(name, "msi_irqs", |path| std::fs::read_dir(root.join(path)).ok()).into_iter().flatten();
    let numbers: BTreeSet<u32> = listed.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    let takers = |number| {
        let lists = ["effective_affinity_list", "smp_affinity_list"];
        let list = lists.iter().find_map(|list| read(root, &format!("proc/irq/{number}/{list}")))?;
        Some((number, processors(&list))).filter(|(_, takers)| !takers.is_empty())
    };
    numbers.into_iter().filter_map(takers).collect()
}

fn affinity(root: &Path, name: &str, queues: &[(u32, BTreeSet<u32>)]) -> Finding {
    let check = Check("affinity");
    let near = of_card(name, "local_cpulist", |path| read(root, path)).map(|list| processors(&list));
    let Some(near) = near.filter(|near| !near.is_empty() && !queues.is_empty()) else {
        return check.finds(Status::Ok, format!("{name} has no interrupts of its own to place"));
    };
    let takers: BTreeSet<u32> = queues.iter().flat_map(|(_, takers)| takers).copied().collect();
    let interrupts = show::count(queues.len() as u64, "interrupt");
    // A card with a queue for each processor rightly has some far away, and one with a single pair of
    // queues has an interrupt for each and one for its own affairs.
    let fault = match () {
        _ if takers.is_disjoint(&near) => "go only to processors far from the card",
        _ if takers.len() == 1 && near.len() > 1 && queues.len() > 3 => "all go to one processor",
        _ => {
            return check.finds(
                Status::Ok,
                format!("{name} has {interrupts}, on {}", show::count(takers.len() as u64, "processor")),
            );
        }
    };
    let moves = queues.iter().zip(near.iter().cycle());
    let moves = moves
        .map(|((number, _), processor)| format!("echo {processor} | sudo tee /proc/irq/{number}/smp_affinity_list"));
    moves.fold(check.finds(Status::Advice, format!("the {interrupts} of {name} {fault}")), Finding::mend)
}

#[cfg(test)]
mod tests {
    use super::super::tests::Tree;
    use super::*;

    #[test]
    fn only_a_delay_that_matters_is_advised_against() {
        let with = |microseconds, adaptive| delay("eth0", Some(Coalescing { microseconds, adaptive })).mend;
        assert!(with(3, false).is_empty());
        assert_eq!(with(50, false), ["sudo ethtool -C eth0 rx-usecs 0"]);
        assert_eq!(with(0, true), ["sudo ethtool -C eth0 adaptive-rx off rx-usecs 0"]);
    }

    #[test]
    fn a_card_that_hashes_udp_by_address_alone_is_told_to_use_ports() {
        assert_eq!(flow_hash("eth0", false).mend, ["sudo ethtool -N eth0 rx-flow-hash udp4 sdfn"]);
        assert_eq!(flow_hash("eth0", true).status, Status::Ok);
    }

    #[test]
    fn interrupts_are_spread_over_the_processors_near_the_card() {
        let with = |takers: &[&str]| {
            let each = |(nth, takers): (usize, &&str)| {
                let names = [
                    format!("sys/class/net/eth0/device/msi_irqs/4{nth}"),
                    format!("proc/irq/4{nth}/smp_affinity_list"),
                ];
                names.map(|name| (name, takers.to_string()))
            };
            let files: Vec<_> = takers.iter().enumerate().flat_map(each).collect();
            let files = files.iter().map(|(name, text)| (&**name, &**text));
            let tree =
                Tree::of(&files.chain([("sys/class/net/eth0/device/local_cpulist", "4-5,9")]).collect::<Vec<_>>());
            affinity(&tree.0, "eth0", &queues(&tree.0, "eth0")).mend
        };
        assert!(with(&["4", "5", "0", "1"]).is_empty() && with(&["4", "4"]).is_empty() && with(&[]).is_empty());
        assert_eq!(with(&["0-3"]), ["echo 4 | sudo tee /proc/irq/40/smp_affinity_list"]);
        assert_eq!(with(&["4"; 4]).iter().map(|command| &command[5..6]).collect::<String>(), "4594");
    }
}
