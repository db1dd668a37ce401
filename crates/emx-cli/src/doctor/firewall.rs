//! Checks whether this host's firewall lets peers' UDP in.

use std::path::Path;

use emx_core::Settings;
use ipnet::IpNet;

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

/// A subnet on which peers may be. Advice opens the ports to these, and to no other source.
#[derive(Clone, Copy, PartialEq)]
struct Subnet<'a> {
    interface: &'a str,
    /// With every address, where the interface's own is alone in its subnet, as in some clouds.
    network: IpNet,
}

impl Subnet<'_> {
    fn is_v4(self) -> bool {
        self.network.addr().is_ipv4()
    }

    /// As a word of a command. Where the subnet is not known, the command fails until the user has named it.
    fn word(self) -> String {
        match self.network.prefix_len() {
            0 => format!("\"${{SUBNET{}:?set it to the subnet of the peers}}\"", if self.is_v4() { "" } else { "6" }),
            _ => self.network.to_string(),
        }
    }
}

/// A link-local subnet counts only on an interface that has no other.
fn subnets(host: &Host) -> Vec<Subnet<'_>> {
    let mut subnets = Vec::new();
    for each in host.interfaces.iter().filter(|each| each.leads_out()) {
        let ips = &each.interface.ips;
        let has_better = ips.iter().any(|ip| !is_link_local(ip.address));
        for ip in ips.iter().filter(|ip| !(has_better && is_link_local(ip.address))) {
            let is_alone = ip.prefix >= IpNet::from(ip.address).max_prefix_len();
            let network = IpNet::new_assert(ip.address, if is_alone { 0 } else { ip.prefix }).trunc();
            let subnet = Subnet { interface: &each.name, network };
            if !subnets.contains(&subnet) {
                subnets.push(subnet);
            }
        }
    }
    subnets
}

/// A program that owns the rules, and would undo others' changes.
#[derive(Clone, Copy)]
enum Manager {
    Firewalld,
    Ufw,
}

impl Manager {
    fn find() -> Option<Self> {
        if Path::new("/run/firewalld").exists() && output_of("systemctl", &["is-active", "firewalld"]).is_some() {
            return Some(Self::Firewalld);
        }
        read(Path::new("/"), "etc/ufw/ufw.conf")?.lines().any(|line| line == "ENABLED=yes").then_some(Self::Ufw)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Firewalld => "firewalld",
            Self::Ufw => "ufw",
        }
    }

    fn open(self, subnet: Subnet<'_>, ports: (u16, u16)) -> String {
        let (source, version) = (subnet.word(), if subnet.is_v4() { 4 } else { 6 });
        match self {
            Self::Firewalld => format!(
                "sudo firewall-cmd --permanent --add-rich-rule='rule family=ipv{version} source address='{source}' \
                 port port={} protocol=udp accept' && sudo firewall-cmd --reload",
                span(ports, '-')
            ),
            Self::Ufw => format!("sudo ufw allow proto udp from {source} to any port {}", span(ports, ':')),
        }
    }
}

fn span((first, last): (u16, u16), mark: char) -> String {
    if first == last { first.to_string() } else { format!("{first}{mark}{last}") }
}

pub fn check(settings: &Settings, host: &Host) -> Finding {
    let (ports, manager, subnets) = (ports(settings), Manager::find(), subnets(host));
    let which = if settings.ports.is_some() { "EMX_PORTS" } else { "the ports that emx takes" };
    let advise = |status, text: String, commands: Vec<String>| {
        let export = format!("export EMX_PORTS={}    # for every job, on every host", span(ports, '-'));
        commands
            .into_iter()
            .chain(settings.ports.is_none().then_some(export))
            .fold(CHECK.finds(status, text), Finding::mend)
    };
    let managed = manager.map(|manager| subnets.iter().map(|&subnet| manager.open(subnet, ports)).collect());
    let ruleset = output_of("nft", &["-j", "list", "ruleset"]).and_then(|text| serde_json::from_str(&text).ok());
    let found = ruleset.as_ref().map(|ruleset| obstacles(ruleset, settings, &subnets)).unwrap_or_default();
    if let Some((subnet, Obstacle { chain, certain })) = found.iter().find(|(_, each)| each.certain).or(found.first()) {
        let (status, does) = if *certain { (Status::Problem, "stops") } else { (Status::Advice, "may stop") };
        let text = format!("the chain {} {does} UDP from {} to {which}", chain.join(" "), subnet.interface);
        let insert = |(subnet, Obstacle { chain, .. }): &(Subnet<'_>, Obstacle)| {
            let chain = chain.each_ref().map(|part| quoted(part)).join(" ");
            let (family, source) = (if subnet.is_v4() { "ip" } else { "ip6" }, subnet.word());
            format!("sudo nft insert rule {chain} {family} saddr {source} udp dport {} accept", span(ports, '-'))
        };
        return advise(status, text, managed.unwrap_or_else(|| found.iter().map(insert).collect()));
    }
    // Listing the older kind of rules would load their modules.
    let has_older = read(Path::new("/"), "proc/net/ip_tables_names").is_some_and(|tables| tables.contains("filter"));
    let listed = [("iptables-legacy", has_older), ("iptables", has_older || ruleset.is_none())];
    let listed = listed
        .iter()
        .filter(|(_, wanted)| *wanted)
        .find_map(|(program, _)| Some((program, output_of(program, &["-S"])?)));
    let v4: Vec<String> = subnets.iter().filter(|subnet| subnet.is_v4()).map(|subnet| subnet.word()).collect();
    match (listed, manager) {
        (Some((program, rules)), _) if v4.iter().any(|source| may_stop(&rules, source, ports)) => {
            let insert =
                |source| format!("sudo {program} -I INPUT -s {source} -p udp --dport {} -j ACCEPT", span(ports, ':'));
            let commands = managed.unwrap_or_else(|| v4.iter().map(insert).collect());
            advise(Status::Advice, format!("{program} has rules that may stop UDP to {which}"), commands)
        }
        (listed, _) if listed.is_some() || ruleset.is_some() => {
            CHECK.finds(Status::Ok, format!("no rule stops UDP to {which}"))
        }
        (_, Some(manager)) => {
            let text = format!("{} is on, and may stop UDP to {which}", manager.name());
            advise(Status::Advice, text, managed.unwrap_or_default())
        }
        (_, None) => {
            CHECK.finds(Status::Unknown, "reading the rules takes root and nft; `emx doctor HOST` tries the way itself")
        }
    }
}

/// For each subnet, each chain once that is an obstacle: for certain, if it is so for any port.
fn obstacles<'a>(
    ruleset: &serde_json::Value,
    settings: &Settings,
    subnets: &[Subnet<'a>],
) -> Vec<(Subnet<'a>, Obstacle)> {
    let (mut found, ports) = (Vec::new(), samples(settings));
    for &subnet @ Subnet { interface, network: source } in subnets {
        let other_family = if subnet.is_v4() { "ip6" } else { "ip" };
        let all = ports.iter().flat_map(|&port| nftables::obstacles(ruleset, &Packet { interface, source, port }));
        let mut all: Vec<Obstacle> = all.filter(|obstacle| obstacle.chain[0] != other_family).collect();
        all.sort_by(|a, b| a.chain.cmp(&b.chain).then(b.certain.cmp(&a.certain)));
        all.dedup_by(|a, b| a.chain == b.chain);
        found.extend(all.into_iter().map(|obstacle| (subnet, obstacle)));
    }
    found
}

fn is_link_local(address: std::net::IpAddr) -> bool {
    matches!(address, std::net::IpAddr::V6(address) if address.is_unicast_link_local())
}

/// Whether the rules of `iptables -S` drop any input, and have none that opens just these ports to `source`.
fn may_stop(rules: &str, source: &str, ports: (u16, u16)) -> bool {
    let input = || rules.lines().filter(|rule| rule.split(' ').nth(1) == Some("INPUT"));
    let opens = format!("-p udp -m udp --dport {} -j ACCEPT", span(ports, ':'));
    let opening = [format!("-A INPUT -s {source} {opens}"), format!("-A INPUT {opens}")];
    let stops = |rule: &str| !rule.ends_with("ACCEPT") && !rule.contains("-p tcp") && !rule.contains("-p icmp");
    input().any(stops) && !input().any(|rule| opening.iter().any(|opens| opens == rule))
}

#[cfg(test)]
mod tests {
    use super::{Manager, Subnet};

    #[test]
    fn older_rules_count_if_they_can_drop_input() {
        let may_stop = |rules| super::may_stop(rules, "10.0.0.0/24", (7000, 7255));
        assert!(!may_stop("-P INPUT ACCEPT\n-P FORWARD DROP\n-A INPUT -p tcp -j DROP"));
        assert!(may_stop("-P INPUT DROP") && may_stop("-P INPUT ACCEPT\n-A INPUT -j REJECT"));
        assert!(!may_stop("-P INPUT DROP\n-A INPUT -p udp -m udp --dport 7000:7255 -j ACCEPT"));
        assert!(!may_stop("-P INPUT DROP\n-A INPUT -s 10.0.0.0/24 -p udp -m udp --dport 7000:7255 -j ACCEPT"));
        assert!(may_stop("-P INPUT DROP\n-A INPUT -s 10.9.0.0/24 -p udp -m udp --dport 7000:7255 -j ACCEPT"));
    }

    #[test]
    fn a_managers_command_names_the_subnet_or_asks_for_it() {
        let open = |manager: Manager, network: &str| {
            manager.open(Subnet { interface: "eth0", network: network.parse().unwrap() }, (61000, 61255))
        };
        assert_eq!(
            open(Manager::Ufw, "10.0.0.0/24"),
            "sudo ufw allow proto udp from 10.0.0.0/24 to any port 61000:61255"
        );
        let rule =
            "--add-rich-rule=rule family=ipv6 source address=fd00::/64 port port=61000-61255 protocol=udp accept";
        assert_eq!(shlex::split(&open(Manager::Firewalld, "fd00::/64")).unwrap()[3], rule);
        assert!(open(Manager::Ufw, "0.0.0.0/0").contains("from \"${SUBNET:?"));
    }
}
