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

/// With the rules that would let this host's UDP and TCP in at `host`.
pub fn suspected(host: &str, lookup_port: u16, settings: &Settings, own: &Host) -> Finding {
    let ports = settings.ports.clone().map_or(SUGGESTED_PORTS, |ports| ports.into_inner());
    let text = format!("a firewall may stop UDP to {host}; if so, run the line for its kind there");
    let rules = subnets_towards(host, own).into_iter().flat_map(|subnet| rules(subnet, lookup_port, ports));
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

/// Lookups take UDP alone, and endpoints both protocols.
fn rules(source: IpNet, lookup_port: u16, ports: (u16, u16)) -> [String; 3] {
    let (version, family) = if source.addr().is_ipv4() { (4, "ip") } else { (6, "ip6") };
    let [colons, dashes] = [':', '-'].map(|mark| span(ports, mark));
    let rich_rules = [("udp", &lookup_port.to_string()), ("udp", &dashes), ("tcp", &dashes)].map(|(protocol, ports)| {
        format!(
            "--add-rich-rule='rule family=ipv{version} source address={source} port port={ports} protocol={protocol} accept'"
        )
    });
    let ufw = |protocol, ports| format!("sudo ufw allow proto {protocol} from {source} to any port {ports}");
    let nft = |protocol, ports| {
        format!("sudo nft insert rule inet filter input {family} saddr {source} {protocol} dport {ports} accept")
    };
    [
        format!("{} && {}", ufw("udp", format!("{lookup_port},{colons}")), ufw("tcp", colons)),
        format!("sudo firewall-cmd --permanent {} && sudo firewall-cmd --reload", rich_rules.join(" ")),
        format!("{} && {}", nft("udp", format!("'{{{lookup_port},{dashes}}}'")), nft("tcp", dashes)),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_rule_names_the_subnet_and_the_ports() {
        let [ufw, firewalld, nft] = super::rules("fd00::/64".parse().unwrap(), 17763, (61000, 61255));
        assert!(ufw.starts_with("sudo ufw allow proto udp from fd00::/64 to any port 17763,61000:61255 && "), "{ufw}");
        assert!(ufw.ends_with("proto tcp from fd00::/64 to any port 61000:61255"), "{ufw}");
        let rule =
            "--add-rich-rule=rule family=ipv6 source address=fd00::/64 port port=61000-61255 protocol=tcp accept";
        assert_eq!(shlex::split(&firewalld).unwrap()[5], rule);
        assert!(nft.contains("ip6 saddr fd00::/64 udp dport '{17763,61000-61255}' accept && "), "{nft}");
        assert!(nft.ends_with("ip6 saddr fd00::/64 tcp dport 61000-61255 accept"), "{nft}");
    }
}
