//! What the doctor says of firewalls. It reads no rules: [`super::remote`] tries the way itself.

use std::net::ToSocketAddrs;

use emx_core::Settings;
use ipnet::IpNet;

use super::{Check, Finding, Status};
use crate::info::Host;

const CHECK: Check = Check("firewall");
/// Above the ports that Linux gives out, and above the numbers under which programs usually listen.
const SUGGESTED_PORTS: (u16, u16) = (61000, 61255);

pub fn untried() -> Finding {
    CHECK.finds(Status::Unknown, "`emx doctor HOST` tries whether UDP gets through")
}

pub fn passed(host: &str) -> Finding {
    CHECK.finds(Status::Ok, format!("UDP reaches {host} and comes back; a job also needs the same test from there"))
}

/// With the rules that would let this host's UDP in at `host`.
pub fn suspected(host: &str, lookup_port: u16, settings: &Settings, own: &Host) -> Finding {
    let ports = settings.ports.clone().map_or(SUGGESTED_PORTS, |ports| ports.into_inner());
    let text = format!("a firewall may stop UDP to {host}; if so, run the line for its kind there");
    let rules =
        subnets_towards(host, own).into_iter().flat_map(|subnet| rules(subnet, [(lookup_port, lookup_port), ports]));
    let export = format!("export EMX_PORTS={}    # for every job and listener, on every host", span(ports, '-'));
    rules.chain(settings.ports.is_none().then_some(export)).fold(CHECK.finds(Status::Advice, text), Finding::mend)
}

/// The subnet from which this host sends to `host`, or all its subnets if `host` has no known address.
fn subnets_towards(host: &str, own: &Host) -> Vec<IpNet> {
    let addresses = (host, 1).to_socket_addrs().into_iter().flatten();
    let sources: Vec<_> = addresses.filter_map(|to| Some(emx_link::udp::route_to(to, None).ok()?.0)).collect();
    let ips = own.interfaces.iter().filter(|each| each.leads_out()).flat_map(|each| &each.interface.ips);
    let used = ips.filter(|ip| sources.is_empty() || sources.contains(&ip.address));
    IpNet::aggregate(&used.filter_map(|ip| Some(IpNet::new(ip.address, ip.prefix).ok()?.trunc())).collect())
}

fn span((first, last): (u16, u16), mark: char) -> String {
    if first == last { first.to_string() } else { format!("{first}{mark}{last}") }
}

fn rules(source: IpNet, ports: [(u16, u16); 2]) -> [String; 3] {
    let (version, family) = if source.addr().is_ipv4() { (4, "ip") } else { (6, "ip6") };
    let list = |mark| ports.map(|ports| span(ports, mark)).join(",");
    let rich_rule = |ports| {
        let ports = span(ports, '-');
        format!(
            "--add-rich-rule='rule family=ipv{version} source address={source} port port={ports} protocol=udp accept'"
        )
    };
    [
        format!("sudo ufw allow proto udp from {source} to any port {}", list(':')),
        format!("sudo firewall-cmd --permanent {} && sudo firewall-cmd --reload", ports.map(rich_rule).join(" ")),
        format!("sudo nft insert rule inet filter input {family} saddr {source} udp dport '{{{}}}' accept", list('-')),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_rule_names_the_subnet_and_the_ports() {
        let [ufw, firewalld, nft] = super::rules("fd00::/64".parse().unwrap(), [(17763, 17763), (61000, 61255)]);
        assert_eq!(ufw, "sudo ufw allow proto udp from fd00::/64 to any port 17763,61000:61255");
        let rule =
            "--add-rich-rule=rule family=ipv6 source address=fd00::/64 port port=61000-61255 protocol=udp accept";
        assert_eq!(shlex::split(&firewalld).unwrap()[4], rule);
        assert!(nft.ends_with("ip6 saddr fd00::/64 udp dport '{17763,61000-61255}' accept"), "{nft}");
    }
}
