//! The report for a terminal.

use super::summary::{LINKS, Summary, share, total};
use crate::show::{self, bytes, count, nanoseconds, percent};

/// The sizes are grouped up to these.
const GROUPS: [u64; 6] = [64, 1 << 10, 32 << 10, 256 << 10, 4 << 20, u64::MAX];
const BAR: f64 = 20.0;

pub fn render(summary: &Summary) -> String {
    let facts = facts(summary).into_iter().map(|(name, value)| [name.into(), value]);
    let mut text = format!("emx report: {}\n\n{}", title(summary), show::table("  ", 2, &facts.collect::<Vec<_>>()));
    if summary.messages > 0 {
        text += &format!("\n{}", sizes(summary));
    }
    text += "\nWhat would make it faster:\n";
    for advice in &summary.advice {
        text += &format!("  - {}\n", advice.text);
        text.extend(advice.mend.iter().map(|mend| format!("      {mend}\n")));
    }
    if summary.advice.is_empty() {
        text += &format!("  {NO_ADVICE}\n");
    }
    text
}

pub const NO_ADVICE: &str = "Nothing that was measured points to a fault in the network or its settings.";

pub fn title(Summary { ranks, hosts, seconds, .. }: &Summary) -> String {
    let span = nanoseconds((seconds * 1e9) as u64);
    format!("{} on {}, {span}", count(ranks.len() as u64, "rank"), count(*hosts as u64, "host"))
}

/// Names and values, which the page shows too.
pub fn facts(summary: &Summary) -> Vec<(&'static str, String)> {
    let shares = || summary.ranks.iter().map(|rank| rank.waiting());
    let (least, most) = (percent(shares().fold(1.0, f64::min)), percent(shares().fold(0.0, f64::max)));
    let links = LINKS.iter().filter(|link| summary.links[**link] > 0);
    let (resends, marks, dropped) = (summary.resends, summary.ecn_marks, summary.dropped_by_kernel);
    let mut facts = vec![
        ("Waiting", format!("{} of the ranks' time, from {least} to {most} for one rank", percent(summary.waiting))),
        ("Messages", format!("{}, with {}", summary.messages, bytes(summary.bytes))),
        ("Links", show::list(links.map(|link| format!("{link} {}", bytes(summary.links[link]))))),
        (
            "Losses",
            format!("{}, {}, {dropped} dropped by a kernel", count(resends, "resend"), count(marks, "ECN mark")),
        ),
    ];
    facts.extend(summary.slowest_pair.iter().map(|pair| {
        let (from, to) = (summary.ranks[pair.from].name(), summary.ranks[pair.to].name());
        let time = show::list(pair.round_trip_min_ns.map(nanoseconds));
        ("Slowest pair", format!("{from} to {to}: a round trip of {time} at best, {}", count(pair.resends, "resend")))
    }));
    if summary.missing > 0 {
        facts.push(("Missing", format!("{} did not report, or not in full", count(summary.missing as u64, "rank"))));
    }
    facts
}

fn sizes(summary: &Summary) -> String {
    let mut rows = vec![["Size", "", "Messages", "", "Bytes", ""].map(String::from)];
    for (at, &most) in GROUPS.iter().enumerate() {
        let above = at.checked_sub(1).map(|last| GROUPS[last]);
        let sizes = || summary.sizes.iter().filter(|size| Some(size.up_to) > above && size.up_to <= most);
        let (messages, sum) = (total(sizes().map(|size| size.messages)), total(sizes().map(|size| size.bytes)));
        let part = share(messages as f64, summary.messages as f64);
        let name = match above {
            Some(above) if most == u64::MAX => format!("over {}", bytes(above)),
            _ => format!("to {}", bytes(most)),
        };
        let (bar, of_bytes) = ("#".repeat((part * BAR).round() as usize), share(sum as f64, summary.bytes as f64));
        rows.extend(
            (messages > 0).then(|| [name, bar, messages.to_string(), percent(part), bytes(sum), percent(of_bytes)]),
        );
    }
    show::table("  ", 2, &rows)
}
