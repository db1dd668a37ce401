//! Checks of what the kernel offers and allows.

use std::path::Path;

use emx_link::raw::{self, Access};
use nix::unistd::Group;

use super::{Check, Finding, Status, quoted, read};
use crate::info::Host;
use crate::raw_gate::GROUP;
use crate::show;

/// What an endpoint asks for, in each direction.
const BUFFER: u64 = emx_link::udp::BUFFER as u64;

pub fn privileges() -> Finding {
    let check = Check("privileges");
    match raw::access() {
        Ok(Access::Direct) => check.finds(Status::Ok, "this user may use raw frames, by CAP_NET_RAW"),
        Ok(Access::Gate) => check.finds(Status::Ok, "this user may use raw frames, through emx raw-gate"),
        Err(_) => {
            let text = "this user may not use raw frames, so small messages take UDP, which is slower";
            let finding = check.finds(Status::Advice, text);
            let join = |group: &str| format!("sudo usermod -aG {} \"$USER\"    # and log in again", quoted(group));
            match raw::gate::missing_group() {
                Some(id) => {
                    let group = Group::from_gid(id.into()).ok().flatten();
                    finding.mend(join(&group.map_or(id.to_string(), |group| group.name)))
                }
                None => finding
                    .mend(format!("sudo groupadd --system --force {GROUP}"))
                    .mend(join(GROUP))
                    .mend("sudo systemctl enable --now emx-raw-gate    # or, without systemd: sudo emx raw-gate"),
            }
        }
    }
}

pub fn batches(Host { kernel, udp_gso, udp_gro, .. }: &Host) -> Finding {
    let check = Check("kernel");
    if *udp_gso && *udp_gro {
        return check.finds(Status::Ok, format!("Linux {kernel} moves UDP in batches"));
    }
    check.finds(Status::Advice, format!("Linux {kernel} lacks UDP GSO or GRO, so bulk is slow; it needs 5.0 or later"))
}

fn number(root: &Path, setting: &str) -> Option<u64> {
    read(root, &format!("proc/sys/{}", setting.replace('.', "/")))?.parse().ok()
}

pub fn buffers(root: &Path) -> Finding {
    let (check, settings) = (Check("buffers"), ["net.core.rmem_max", "net.core.wmem_max"]);
    let [Some(receive), Some(send)] = settings.map(|setting| number(root, setting)) else {
        return check.finds(Status::Unknown, "the limits on socket buffers can be seen only outside this container");
    };
    let limits = format!("socket buffers may be {} to receive and {} to send", show::bytes(receive), show::bytes(send));
    let low = settings.iter().zip([receive, send]).filter(|&(_, limit)| limit < BUFFER);
    let raised: Vec<String> = low.map(|(setting, _)| format!("{setting}={BUFFER}")).collect();
    if raised.is_empty() {
        return check.finds(Status::Ok, limits);
    }
    let text = format!("{limits}; under {}, bulk is slower for all users but root", show::bytes(BUFFER));
    check.finds(Status::Advice, text).mend(format!("sudo sysctl -w {}", raised.join(" ")))
}

/// For IPv4 and for IPv6: how many hosts the subnets on real hardware can hold, if emx uses that family.
/// An IPv6 subnet's size says nothing of its hosts.
pub fn subnets(host: &Host) -> [Option<u64>; 2] {
    let used = || host.interfaces.iter().filter(|each| each.leads_out()).map(|each| &each.interface);
    let size = |ip: &emx_link::interfaces::Ip| 1 << 32u8.saturating_sub(ip.prefix);
    let v4 = used().filter(|each| each.physical).flat_map(|each| &each.ips).filter(|ip| ip.address.is_ipv4());
    [Some(v4.map(size).sum()), used().flat_map(|each| &each.ips).any(|ip| ip.address.is_ipv6()).then_some(0)]
}

/// The kernel drops packets to a host on the LAN for which its table has no room.
pub fn neighbours(root: &Path, subnets: &[Option<u64>; 2]) -> Finding {
    let check = Check("neighbours");
    let mut least = u64::MAX;
    for ((family, table), hosts) in [("ipv4", "arp_cache"), ("ipv6", "ndisc_cache")].into_iter().zip(subnets) {
        let setting = format!("net.{family}.neigh.default.gc_thresh");
        let Some((hosts, limit)) = hosts.zip(number(root, &format!("{setting}3"))) else { continue };
        let table = read(root, &format!("proc/net/stat/{table}")).unwrap_or_default();
        let (entries, overflows) =
            (column(&table, "entries").max().unwrap_or(0), column(&table, "table_fulls").sum::<u64>());
        let holds = format!("the {family} neighbour table holds {entries} of at most {limit} hosts");
        let finding = match () {
            _ if entries >= limit => check.finds(Status::Problem, format!("{holds}, so packets to others are dropped")),
            _ if entries > limit / 4 * 3 => check.finds(Status::Advice, format!("{holds}, which is nearly full")),
            _ if overflows > 0 && limit < 8192 => {
                check.finds(Status::Advice, format!("{holds}, and has overflowed before"))
            }
            _ if hosts.min(8192) > limit => check
                .finds(Status::Advice, format!("{holds}, too few for a job on all of this LAN's {hosts} addresses")),
            _ => {
                least = least.min(limit);
                continue;
            }
        };
        let raised = (4 * limit).max(16_384);
        return finding.mend(format!(
            "sudo sysctl -w {setting}1={} {setting}2={} {setting}3={raised}",
            raised / 4,
            raised / 2
        ));
    }
    match least {
        u64::MAX => check.finds(Status::Unknown, "the neighbour table's limit can be seen only outside this container"),
        limit => check.finds(Status::Ok, format!("the neighbour table has room for {limit} hosts")),
    }
}

/// Where a firewall or a container engine tracks connections, each pair of ranks is one, and packets of new ones are dropped
/// once the table is full. The host may run a rank on each of its `cores`.
pub fn conntrack(root: &Path, cores: u64) -> Finding {
    /// A job that is not unusual.
    const PEERS: u64 = 4096;
    let (check, setting) = (Check("conntrack"), "net.netfilter.nf_conntrack_max");
    let tracked = number(root, "net.netfilter.nf_conntrack_count").filter(|&count| count > 0);
    let Some((count, limit)) = tracked.zip(number(root, setting).filter(|&limit| limit > 0)) else {
        return check.finds(Status::Ok, "no connections are tracked here");
    };
    let (holds, peers) =
        (format!("{count} of at most {limit} connections are tracked"), limit.saturating_sub(count) / cores);
    let finding = match peers {
        0 => check.finds(Status::Problem, format!("{holds}, so packets to new peers are dropped")),
        1..PEERS => check.finds(Status::Advice, format!("{holds}, which leaves {cores} ranks {peers} peers each")),
        _ => return check.finds(Status::Ok, holds),
    };
    finding.mend(format!("sudo sysctl -w {setting}={}", (count + 4 * PEERS * cores).next_power_of_two()))
}

/// One of the hexadecimal columns of a table in `/proc/net/stat`, which has a row for each processor.
fn column<'a>(table: &'a str, name: &str) -> impl Iterator<Item = u64> + use<'a> {
    let nth = table.lines().next().and_then(|head| head.split_whitespace().position(|each| each == name));
    table.lines().skip(1).filter_map(move |row| u64::from_str_radix(row.split_whitespace().nth(nth?)?, 16).ok())
}

#[cfg(test)]
mod tests {
    use super::super::tests::Tree;
    use super::*;

    #[test]
    fn only_the_buffer_limit_that_is_too_low_is_raised() {
        let with = |receive, send| {
            buffers(&Tree::of(&[("proc/sys/net/core/rmem_max", receive), ("proc/sys/net/core/wmem_max", send)]).0)
        };
        assert_eq!(with("212992", "67108864").mend, ["sudo sysctl -w net.core.rmem_max=4194304"]);
        assert_eq!(with("4194304", "4194304").status, Status::Ok);
        assert_eq!(with("", "").status, Status::Unknown);
    }

    #[test]
    fn a_table_of_connections_is_judged_by_the_peers_that_it_has_room_for() {
        let with = |count, cores| {
            let files = [
                ("proc/sys/net/netfilter/nf_conntrack_count", count),
                ("proc/sys/net/netfilter/nf_conntrack_max", "262144"),
            ];
            conntrack(&Tree::of(&files).0, cores)
        };
        let statuses = [with("0", 128), with("50", 16), with("50", 128), with("262144", 1)].map(|found| found.status);
        assert_eq!(statuses, [Status::Ok, Status::Ok, Status::Advice, Status::Problem]);
        assert_eq!(with("50", 128).mend, ["sudo sysctl -w net.netfilter.nf_conntrack_max=4194304"]);
    }

    #[test]
    fn a_neighbour_table_is_judged_by_its_use_and_by_the_lan() {
        let with = |rows: &str, hosts| {
            let table = format!("entries allocs table_fulls\n{rows}");
            let files = [("proc/sys/net/ipv4/neigh/default/gc_thresh3", "1024"), ("proc/net/stat/arp_cache", &table)];
            neighbours(&Tree::of(&files).0, &[Some(hosts), None])
        };
        assert_eq!(with("0010 ffff 0\n0010 ffff 0", 256).status, Status::Ok);
        assert_eq!(with("0010 0 0", 4096).status, Status::Advice);
        assert_eq!(with("0010 0 0\n0010 0 2", 256).status, Status::Advice);
        let full = with("0400 0 0", 256);
        assert!(full.status == Status::Problem && full.mend[0].ends_with("gc_thresh3=16384"), "{full:?}");
    }
}
