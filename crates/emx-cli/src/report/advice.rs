//! What would make a job faster. Each piece of advice rests on something that its ranks measured, and says what.

use std::collections::{BTreeMap, BTreeSet};

use emx_core::record::Record;
use serde::Serialize;

use super::summary::{Summary, share, total};
use crate::show::{self, percent};

/// A job that waits less has little to gain from any network.
const WAITING_MIN: f64 = 0.05;
/// A window that is finding its size loses a few packets on any network.
const LOSSES_MIN: u64 = 20;
const LOSS_MIN: f64 = 0.002;
const MARKED_MIN: f64 = 0.01;
/// Raw frames carry messages up to about this size.
const SMALL: u64 = 1 << 10;
/// Less bulk than this, between hosts, takes milliseconds whatever the buffers are.
const BULK_MIN: u64 = 64 << 20;
const BUFFER: u64 = emx_link::udp::BUFFER as u64;
const HOSTS_NAMED: usize = 3;

#[derive(Serialize)]
pub struct Advice {
    pub topic: &'static str,
    pub text: String,
    /// A shell command.
    pub mend: Option<String>,
}

pub fn find(summary: &Summary, records: &[Record]) -> Vec<Advice> {
    if !summary.pairs.iter().any(|pair| pair.between_hosts) {
        let text = "No message went between hosts, so the network did not slow this job.".into();
        return vec![Advice { topic: "local", text, mend: None }];
    }
    let faults = [blocked(records), loss(summary), congestion(summary), buffers(summary, records)];
    let others = match summary.waiting < WAITING_MIN {
        true => [Some(compute(summary)), None],
        false => [balance(summary), gate(summary, records)],
    };
    faults.into_iter().chain(others).flatten().collect()
}

fn hosts<'a>(records: impl Iterator<Item = &'a Record>) -> Option<String> {
    let hosts: BTreeSet<&str> = records.map(|record| &*record.host).collect();
    let more = hosts.len().checked_sub(HOSTS_NAMED).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    (!hosts.is_empty()).then(|| show::list(hosts.iter().take(HOSTS_NAMED)) + &more.unwrap_or_default())
}

fn blocked(records: &[Record]) -> Option<Advice> {
    let hosts = hosts(records.iter().filter(|record| record.udp_is_blocked))?;
    let text = format!("UDP from {hosts} got no answer, so small messages lost their gain. A firewall is likely.");
    Some(Advice { topic: "firewall", text, mend: Some("emx doctor HOST    # prints the rules".into()) })
}

fn loss(summary: &Summary) -> Option<Advice> {
    let mut ways: BTreeMap<_, [u64; 2]> = BTreeMap::new();
    for pair in summary.pairs.iter().filter(|pair| pair.between_hosts) {
        let sums = ways.entry((&summary.ranks[pair.from].host, &summary.ranks[pair.to].host)).or_default();
        *sums = [total([sums[0], pair.resends]), total([sums[1], pair.packets])];
    }
    let rate = |[lost, sent]: [u64; 2]| share(lost as f64, sent as f64);
    ways.retain(|_, sums| sums[0] >= LOSSES_MIN && rate(*sums) >= LOSS_MIN);
    let (&(from, to), &worst) = ways.iter().max_by(|a, b| rate(*a.1).total_cmp(&rate(*b.1)))?;
    let common = [from, to].into_iter().find(|&host| ways.keys().all(|way| way.0 == host || way.1 == host));
    let others = match (ways.len(), common) {
        (1, _) => String::new(),
        (_, Some(host)) => format!(", and every way that lost so many has {host} at one end"),
        (count, None) => format!(", the worst of {count} ways between hosts that lost many"),
    };
    let text = format!(
        "About {} of the packets from {from} to {to} were sent again{others}. Look for a bad cable or a full switch.",
        percent(rate(worst))
    );
    Some(Advice { topic: "loss", text, mend: Some("ip -s -s link    # on both hosts, for errors and drops".into()) })
}

fn congestion(summary: &Summary) -> Option<Advice> {
    let rate = share(summary.ecn_marks as f64, summary.packets() as f64);
    (summary.ecn_marks >= LOSSES_MIN && rate >= MARKED_MIN).then(|| {
        let text = format!(
            "Switches marked about {} of the packets as congested, so a link is full. Keep ranks that talk much on one \
             host or switch.",
            percent(rate)
        );
        Advice { topic: "congestion", text, mend: None }
    })
}

fn buffers(summary: &Summary, records: &[Record]) -> Option<Advice> {
    let has_bulk = summary.links["udp"] >= BULK_MIN
        && total(summary.sizes.iter().filter(|size| size.up_to > 64 << 10).map(|size| size.bytes))
            > total([summary.links["tcp"], summary.links["shm"], summary.links["udp"] / 2]);
    let is_short = |record: &&Record| (1..BUFFER).contains(&record.udp_buffer);
    let cramped =
        || records.iter().filter(is_short).filter(|record| has_bulk || record.dropped_by_kernel >= LOSSES_MIN);
    let (hosts, least) = (hosts(cramped())?, show::bytes(cramped().map(|record| record.udp_buffer).min()?));
    let cost = match total(cramped().map(|record| record.dropped_by_kernel)) {
        ..LOSSES_MIN => format!("which held back the {} that went by UDP", show::bytes(summary.links["udp"])),
        dropped => format!("and the kernel dropped {dropped} datagrams there"),
    };
    let text = format!("Socket buffers on {hosts} are limited to {least}, {cost}.");
    let mend = format!("sudo sysctl -w net.core.rmem_max={BUFFER} net.core.wmem_max={BUFFER}    # on those hosts");
    Some(Advice { topic: "buffers", text, mend: Some(mend) })
}

fn compute(summary: &Summary) -> Advice {
    let waiting = percent(summary.waiting);
    Advice {
        topic: "compute",
        text: format!("The ranks waited {waiting} of their time, so a faster network has little to give."),
        mend: None,
    }
}

fn balance(summary: &Summary) -> Option<Advice> {
    let mut ranks: Vec<_> = summary.ranks.iter().collect();
    ranks.sort_by(|a, b| a.waiting().total_cmp(&b.waiting()));
    let (least, usual) = (ranks.first()?, ranks[ranks.len() / 2].waiting());
    (usual >= 4.0 * WAITING_MIN && least.waiting() < usual / 4.0).then(|| {
        let text = format!(
            "The others seem to wait for {}, which waited {} of its time against their {}. Give it less work, or a core \
             of its own.",
            least.name(),
            percent(least.waiting()),
            percent(usual)
        );
        Advice { topic: "balance", text, mend: None }
    })
}

fn gate(summary: &Summary, records: &[Record]) -> Option<Advice> {
    let small = total(summary.sizes.iter().filter(|size| size.up_to <= SMALL).map(|size| size.messages));
    let ranks_time: f64 = summary.ranks.iter().map(|rank| rank.seconds).sum();
    let part = share(small as f64, summary.messages as f64);
    // Raw frames save each of them a microsecond or two, which must come to a hundredth of the job.
    let matters = part >= 0.5 && small as f64 * 1e-6 >= ranks_time / 100.0;
    let hosts = hosts(records.iter().filter(|record| matters && record.lacks_raw))?;
    let text = format!(
        "{} of the messages had at most {}. Raw frames carry those sooner, and ranks on {hosts} may not use them.",
        percent(part),
        show::bytes(SMALL)
    );
    Some(Advice { topic: "gate", text, mend: Some("emx doctor    # prints how root opens the gate".into()) })
}
