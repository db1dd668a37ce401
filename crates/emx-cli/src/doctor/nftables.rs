//! Follows a peer's first UDP packet through the rules that `nft -j list ruleset` gives.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

/// The kernel's limit on jumps.
const DEPTH_MAX: usize = 16;

pub struct Packet<'a> {
    pub interface: &'a str,
    /// The subnet that it comes from.
    pub source: IpNet,
    pub port: u16,
}

/// A chain that stops the packet.
#[derive(Debug, PartialEq)]
pub struct Obstacle {
    /// Its family, table and name.
    pub chain: [String; 3],
    /// Otherwise that depends on what is not known here, such as the peer's address.
    pub certain: bool,
}

/// The ways in which a chain may end for the packet.
#[derive(Clone, Copy, Default)]
struct Ends {
    accept: bool,
    stop: bool,
    back: bool,
}

pub fn obstacles(ruleset: &Value, packet: &Packet<'_>) -> Vec<Obstacle> {
    let items = ruleset["nftables"].as_array().map_or(&[][..], Vec::as_slice);
    let is_on_the_way =
        |chain: &&Value| chain["hook"] == "input" || (chain["hook"] == "prerouting" && chain["type"] == "filter");
    let bases = items.iter().map(|item| &item["chain"]).filter(is_on_the_way);
    let obstacle = |chain: &Value| {
        let rules = items.iter().map(|item| &item["rule"]);
        let rules: Vec<_> =
            rules.filter(|rule| rule["family"] == chain["family"] && rule["table"] == chain["table"]).collect();
        let (ends, drops) = (walk(&rules, &chain["name"], packet, 0), chain["policy"] == "drop");
        let name = ["family", "table", "name"].map(|part| chain[part].as_str().unwrap_or_default().to_owned());
        let passes = ends.accept || (ends.back && !drops);
        (ends.stop || (ends.back && drops)).then_some(Obstacle { chain: name, certain: !passes })
    };
    bases
        .filter(|chain| ["inet", "ip", "ip6"].iter().any(|family| chain["family"] == *family))
        .filter_map(obstacle)
        .collect()
}

fn walk(rules: &[&Value], chain: &Value, packet: &Packet<'_>, depth: usize) -> Ends {
    let mut ends = Ends::default();
    'rules: for rule in rules.iter().filter(|rule| rule["chain"] == *chain && depth < DEPTH_MAX) {
        let (mut sure, mut goes_on) = (true, true);
        for (kind, step) in rule["expr"].as_array().into_iter().flatten().filter_map(Value::as_object).flatten() {
            match kind.as_str() {
                "match" => match matches(step, packet) {
                    Some(false) => continue 'rules,
                    known => sure &= known.is_some(),
                },
                "accept" => (ends.accept, goes_on) = (true, false),
                "drop" | "reject" => (ends.stop, goes_on) = (true, false),
                "return" => (ends.back, goes_on) = (true, false),
                "jump" | "goto" => {
                    let inner = walk(rules, &step["target"], packet, depth + 1);
                    goes_on = kind == "jump" && inner.back;
                    ends.accept |= inner.accept;
                    ends.stop |= inner.stop;
                    ends.back |= kind == "goto" && inner.back;
                }
                // One of iptables' own.
                "xt" if step["name"] == "REJECT" => (ends.stop, goes_on) = (true, false),
                "vmap" | "queue" => (ends.accept, ends.stop) = (true, true),
                "counter" | "log" => {}
                _ => sure = false,
            }
        }
        if sure && !goes_on {
            return ends;
        }
    }
    Ends { back: true, ..ends }
}

/// `None`: it depends on more than is known of the packet.
fn matches(test: &Value, packet: &Packet<'_>) -> Option<bool> {
    let (left, payload) = (&test["left"], &test["left"]["payload"]);
    let key = [&left["meta"]["key"], &left["ct"]["key"], &payload["field"]].into_iter().find_map(Value::as_str)?;
    let (family, other_family) = if packet.source.addr().is_ipv4() { ("ip", "ip6") } else { ("ip6", "ip") };
    let own: Value = match (payload["protocol"].as_str(), key) {
        (Some(protocol), _) if protocol == other_family => return Some(false),
        (Some(_), "saddr") if payload["protocol"] == family => {
            return applies(test, covers(&test["right"], packet.source)?);
        }
        (None, "nfproto") => if family == "ip" { "ipv4" } else { "ipv6" }.into(),
        (Some("udp" | "th"), "dport") => packet.port.into(),
        (Some("tcp" | "sctp" | "icmp" | "icmpv6"), _) => return Some(false),
        (None, "l4proto") | (Some("ip"), "protocol") | (Some("ip6"), "nexthdr") => "udp".into(),
        (None, "iif" | "iifname") => packet.interface.into(),
        (None, "state") => "new".into(),
        _ => return None,
    };
    applies(test, contains(&test["right"], &own)?)
}

fn applies(test: &Value, has: bool) -> Option<bool> {
    match test["op"].as_str()? {
        "==" | "in" => Some(has),
        "!=" => Some(!has),
        _ => None,
    }
}

/// `None` if `values` may hold only a part of the subnet.
fn covers(values: &Value, subnet: IpNet) -> Option<bool> {
    if let Some(list) = values["set"].as_array() {
        let each: Vec<_> = list.iter().map(|each| covers(each, subnet)).collect();
        return if each.contains(&Some(true)) { Some(true) } else { each.iter().all(Option::is_some).then_some(false) };
    }
    let network = match values.as_str() {
        Some(address) => address.parse::<IpAddr>().ok()?.into(),
        None => {
            let prefix = &values["prefix"];
            IpNet::new(prefix["addr"].as_str()?.parse().ok()?, prefix["len"].as_u64()?.try_into().ok()?).ok()?
        }
    };
    if network.contains(&subnet) { Some(true) } else { (!subnet.contains(&network)).then_some(false) }
}

fn contains(values: &Value, own: &Value) -> Option<bool> {
    if let Some(list) = values.as_array().or(values["set"].as_array()) {
        return list.iter().try_fold(false, |has, each| Some(has | contains(each, own)?));
    }
    match values {
        Value::Object(_) => {
            Some((values["range"][0].as_u64()?..=values["range"][1].as_u64()?).contains(&own.as_u64()?))
        }
        // A named set, or a pattern.
        Value::String(text) if text.starts_with('@') || text.ends_with('*') => None,
        _ => (values.is_string() == own.is_string()).then_some(values == own),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether port 7000 is stopped for certain, by `rules` in the chain `in` and those that it leads to.
    fn verdict(policy: &str, rules: &[(&str, Value)]) -> Option<bool> {
        let base = json!({"chain": {"family": "inet", "table": "t", "name": "in", "hook": "input", "policy": policy}});
        let rules = rules
            .iter()
            .map(|(chain, expr)| json!({"rule": {"family": "inet", "table": "t", "chain": chain, "expr": expr}}));
        let ruleset = json!({"nftables": ([base].into_iter().chain(rules).collect::<Vec<_>>())});
        obstacles(&ruleset, &Packet { interface: "eth0", source: "192.0.2.0/24".parse().unwrap(), port: 7000 })
            .pop()
            .map(|obstacle| obstacle.certain)
    }

    fn when(protocol: &str, field: &str, right: Value, verdict: &str) -> Value {
        json!([{"match": {"op": "==", "left": {"payload": {"protocol": protocol, "field": field}}, "right": right}}, {verdict: null}])
    }

    #[test]
    fn rules_for_other_traffic_change_nothing() {
        let rules =
            [("in", when("tcp", "dport", json!(7000), "accept")), ("in", when("udp", "dport", json!(53), "drop"))];
        assert_eq!((verdict("accept", &rules), verdict("drop", &rules)), (None, Some(true)));
    }

    #[test]
    fn a_jump_is_followed_and_a_loop_is_left() {
        let open = when("udp", "dport", json!({"set": [22, {"range": [7000, 7255]}]}), "accept");
        let jump = json!([{"jump": {"target": "more"}}]);
        assert_eq!(verdict("drop", &[("in", jump.clone()), ("more", open)]), None);
        assert_eq!(verdict("drop", &[("in", jump.clone()), ("more", jump)]), Some(true));
    }

    #[test]
    fn a_rule_for_a_whole_subnet_decides() {
        let from = |addr, len| json!({"prefix": {"addr": addr, "len": len}});
        for (family, sources, expected) in [
            ("ip", from("192.0.2.0", 24), None),
            ("ip", json!({"set": ["10.0.0.1", from("192.0.0.0", 16)]}), None),
            ("ip", from("192.0.2.0", 25), Some(false)),
            ("ip", from("10.0.0.0", 8), Some(true)),
            ("ip6", from("::", 0), Some(true)),
        ] {
            assert_eq!(verdict("drop", &[("in", when(family, "saddr", sources, "accept"))]), expected);
        }
    }

    #[test]
    fn a_rule_on_the_peers_address_leaves_a_doubt() {
        assert_eq!(verdict("drop", &[("in", when("ip", "saddr", json!("192.0.2.7"), "accept"))]), Some(false));
    }
}
