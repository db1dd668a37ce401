//! Checks whether this host's firewall lets peers' UDP in.

use std::path::Path;

use emx_core::Settings;

use super::nftables::{self, Obstacle, Packet};
use super::{Check, Finding, Status, output_of, ports, quoted, read};
use crate::info::Host;

const CHECK: Check = Check("firewall");

/// The UDP ports that an endpoint may get: all of a few, or else the two ends and some between.
fn samples(settings: &Settings) -> Vec<u16> {
    let kernels = || {
        let range = read(Path::new("/"), "proc/sys/net/ipv4/ip_local_port_range")?;
        let mut ends = range.split_whitespace().map(str::parse);
        Some(ends.next()?.ok()?..=ends.next()?.ok()?)
    };
    let range = settings.ports.clone().or_else(kernels).unwrap_or(32768..=60999);
    range.clone().step_by(range.len() / 32 + 1).chain([*range.end()]).collect()
}

/// The program that owns the rules, and would undo others' changes, and its command to open ports.
fn manager((first, last): (u16, u16)) -> Option<(&'static str, String)> {
    if Path::new("/run/firewalld").exists() && output_of("systemctl", &["is-active", "firewalld"]).is_some() {
        let command =
            format!("sudo firewall-cmd --permanent --add-port={first}-{last}/udp && sudo firewall-cmd --reload");
        return Some(("firewalld", command));
    }
    let is_on = read(Path::new("/"), "etc/ufw/ufw.conf")?.lines().any(|line| line == "ENABLED=yes");
    is_on.then(|| ("ufw", format!("sudo ufw allow {}/udp", span((first, last), ':'))))
}

fn span((first, last): (u16, u16), mark: char) -> String {
    if first == last { first.to_string() } else { format!("{first}{mark}{last}") }
}

pub fn check(settings: &Settings, host: &Host) -> Finding {
    let (ports, manager) = (ports(settings), manager(ports(settings)));
    let which = if settings.ports.is_some() { "EMX_PORTS" } else { "the ports that emx takes" };
    let with_ports = |finding: Finding| match settings.ports {
        Some(_) => finding,
        None => finding.mend(format!("export EMX_PORTS={}    # for every job, on every host", span(ports, '-'))),
    };
    let ruleset = output_of("nft", &["-j", "list", "ruleset"]).and_then(|text| serde_json::from_str(&text).ok());
    let found = ruleset.as_ref().map(|ruleset| obstacles(ruleset, settings, host)).unwrap_or_default();
    if let Some((interface, Obstacle { chain, certain })) =
        found.iter().find(|(_, each)| each.certain).or(found.first())
    {
        let (status, does) = if *certain { (Status::Problem, "stops") } else { (Status::Advice, "may stop") };
        let finding =
            CHECK.finds(status, format!("the chain {} {does} UDP from {interface} to {which}", chain.join(" ")));
        let insert = |(_, Obstacle { chain, .. }): &(_, Obstacle)| {
            let chain = chain.each_ref().map(|part| quoted(part)).join(" ");
            format!("sudo nft insert rule {chain} udp dport {} accept", span(ports, '-'))
        };
        let commands = manager.map_or_else(|| found.iter().map(insert).collect(), |(_, command)| vec![command]);
        return with_ports(commands.into_iter().fold(finding, Finding::mend));
    }
    // Listing the older kind of rules would load their modules.
    let has_older = read(Path::new("/"), "proc/net/ip_tables_names").is_some_and(|tables| tables.contains("filter"));
    let listed = [("iptables-legacy", has_older), ("iptables", has_older || ruleset.is_none())];
    let listed = listed
        .iter()
        .filter(|(_, wanted)| *wanted)
        .find_map(|(program, _)| Some((program, output_of(program, &["-S"])?)));
    match (listed, manager) {
        (Some((program, rules)), manager) if may_stop(&rules, ports) => {
            let insert = || format!("sudo {program} -I INPUT -p udp --dport {} -j ACCEPT", span(ports, ':'));
            let finding = CHECK.finds(Status::Advice, format!("{program} has rules that may stop UDP to {which}"));
            with_ports(finding.mend(manager.map_or_else(insert, |(_, command)| command)))
        }
        (listed, _) if listed.is_some() || ruleset.is_some() => {
            CHECK.finds(Status::Ok, format!("no rule stops UDP to {which}"))
        }
        (_, Some((name, command))) => {
            with_ports(CHECK.finds(Status::Advice, format!("{name} is on, and may stop UDP to {which}")).mend(command))
        }
        (_, None) => {
            CHECK.finds(Status::Unknown, "reading the rules takes root and nft; `emx doctor HOST` tries the way itself")
        }
    }
}

/// Each chain once, with an interface for which it is an obstacle: for certain, if there is one.
fn obstacles<'a>(ruleset: &serde_json::Value, settings: &Settings, host: &'a Host) -> Vec<(&'a str, Obstacle)> {
    let (mut found, ports) = (Vec::new(), samples(settings));
    for each in host.interfaces.iter().filter(|each| each.leads_out()) {
        let has =
            |v6: bool| each.interface.ips.iter().any(|ip| ip.address.is_ipv6() == v6 && !is_link_local(ip.address));
        let applies = |obstacle: &Obstacle| match &*obstacle.chain[0] {
            "ip" => has(false),
            "ip6" => has(true),
            _ => !each.interface.ips.is_empty(),
        };
        let all = ports.iter().flat_map(|&port| nftables::obstacles(ruleset, &Packet { interface: &each.name, port }));
        found.extend(all.filter(applies).map(|obstacle| (each.name.as_str(), obstacle)));
    }
    found.sort_by(|(_, a), (_, b)| a.chain.cmp(&b.chain).then(b.certain.cmp(&a.certain)));
    found.dedup_by(|(_, a), (_, b)| a.chain == b.chain);
    found
}

fn is_link_local(address: std::net::IpAddr) -> bool {
    matches!(address, std::net::IpAddr::V6(address) if address.is_unicast_link_local())
}

/// Whether the rules of `iptables -S` drop any input, and have none that opens just these ports.
fn may_stop(rules: &str, ports: (u16, u16)) -> bool {
    let input = || rules.lines().filter(|rule| rule.split(' ').nth(1) == Some("INPUT"));
    let opens = format!("-A INPUT -p udp -m udp --dport {} -j ACCEPT", span(ports, ':'));
    let stops = |rule: &str| !rule.ends_with("ACCEPT") && !rule.contains("-p tcp") && !rule.contains("-p icmp");
    input().any(stops) && input().all(|rule| rule != opens)
}

#[cfg(test)]
mod tests {
    #[test]
    fn older_rules_count_if_they_can_drop_input() {
        let may_stop = |rules| super::may_stop(rules, (7000, 7255));
        assert!(!may_stop("-P INPUT ACCEPT\n-P FORWARD DROP\n-A INPUT -p tcp -j DROP"));
        assert!(may_stop("-P INPUT DROP") && may_stop("-P INPUT ACCEPT\n-A INPUT -j REJECT"));
        assert!(!may_stop("-P INPUT DROP\n-A INPUT -p udp -m udp --dport 7000:7255 -j ACCEPT"));
    }
}
