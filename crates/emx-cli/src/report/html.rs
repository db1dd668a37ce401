//! The report as one page, with no script and nothing to fetch.

use std::collections::BTreeMap;
use std::ops::Range;

use html_escape::encode_text as escape;

use super::summary::{Size, Summary, share, total};
use super::text;
use crate::show::{bytes, count, percent};

/// With more ranks, neighbours share a row and a column, so that a cell can be seen and the page stays small.
const GROUPS_MAX: usize = 128;
/// The pictures' plots, in their own units, and the room for labels on their left.
const WIDTH: f64 = 440.0;
const BARS_HEIGHT: f64 = 120.0;
const MARGIN: f64 = 48.0;
/// The shades of the traffic span at most so many powers of two, and the legend shows so many.
const SPAN_MAX: f64 = 20.0;
const SHADES: u32 = 5;

pub fn render(summary: &Summary) -> String {
    let title = text::title(summary);
    let fact = |(name, value): (&str, String)| format!("<dt>{name}</dt><dd>{}</dd>\n", escape(&value));
    let facts: String = text::facts(summary).into_iter().map(fact).collect();
    let mut advice: String = (summary.advice.iter())
        .map(|advice| {
            let mend: String = advice.mend.iter().map(|mend| format!("<pre>{}</pre>", escape(mend))).collect();
            format!("<li>{}{mend}</li>\n", escape(&advice.text))
        })
        .collect();
    if advice.is_empty() {
        advice = format!("<li>{}</li>", text::NO_ADVICE);
    }
    let groups = Groups::of(summary);
    let grouping =
        if groups.size > 1 { format!(" Each row and column is {} ranks.", groups.size) } else { String::new() };
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>emx report: {title}</title>
<style>{style}</style>
<h1>emx report <span>{title}</span></h1>
<dl>{facts}</dl>
<h2>What would make it faster</h2>
<ul>{advice}</ul>
<div class="columns">
<section><h2>Rank-to-rank traffic</h2><p>Bytes from the rank of a row to that of a column.{grouping}</p>{traffic}</section>
<section><h2>Messages by size</h2><p>Shares of <b class="first">messages</b> and of <b class="second">bytes</b>, up to each size.</p>{sizes}
<h2>Waiting, by rank</h2><p>The share of its time that a rank polled and nothing came.</p>{waiting}</section>
</div>
<footer>Point at a cell or a bar for its figures. What an MPI moves through its own shared memory is not counted. emx {version}</footer>
</html>
"#,
        style = include_str!("page.css"),
        traffic = traffic(&groups),
        sizes = sizes(summary),
        waiting = waiting(&groups),
        version = summary.version,
    )
}

/// The ranks, in runs of `size`.
struct Groups<'a> {
    summary: &'a Summary,
    size: usize,
    count: usize,
}

impl<'a> Groups<'a> {
    fn of(summary: &'a Summary) -> Self {
        let size = summary.ranks.len().div_ceil(GROUPS_MAX);
        Self { summary, size, count: summary.ranks.len().div_ceil(size) }
    }

    fn places(&self, group: usize) -> Range<usize> {
        group * self.size..self.summary.ranks.len().min((group + 1) * self.size)
    }

    fn number(&self, place: usize) -> String {
        self.summary.ranks[place].rank.map_or("?".into(), |rank| rank.to_string())
    }

    fn name(&self, group: usize) -> String {
        match self.places(group) {
            places if places.len() == 1 => escape(&self.summary.ranks[places.start].name()).into(),
            places => format!("ranks {}–{}", self.number(places.start), self.number(places.end - 1)),
        }
    }

    /// For some of the groups, the middle along a plot and the first rank.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let groups = (0..self.count).step_by(self.count.div_ceil(8).next_power_of_two());
        groups.map(|group| ((group as f64 + 0.5) * WIDTH / self.count as f64, self.number(group * self.size)))
    }
}

/// The plot's corner is at the origin.
fn picture(name: &str, height: f64, content: &str) -> String {
    let (width, height) = (WIDTH + MARGIN + 12.0, height + 22.0);
    format!(r#"<svg viewBox="-{MARGIN} -22 {width} {height}" role="img" aria-label="{name}">{content}</svg>"#)
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{text}</text>\n")
}

fn rectangle([x, y, width, height]: [f64; 4], attributes: &str, tip: &str) -> String {
    let tip = if tip.is_empty() { String::new() } else { format!("<title>{tip}</title>") };
    format!("<rect x=\"{x:.2}\" y=\"{y:.2}\" width=\"{width:.2}\" height=\"{height:.2}\" {attributes}>{tip}</rect>\n")
}

fn traffic(groups: &Groups<'_>) -> String {
    let mut cells: BTreeMap<_, [u64; 3]> = BTreeMap::new();
    for pair in &groups.summary.pairs {
        let (cell, more) =
            ((pair.from / groups.size, pair.to / groups.size), [pair.bytes, pair.messages, pair.resends]);
        cells.entry(cell).or_default().iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }
    let power = |bytes: u64| (bytes.max(1) as f64).log2();
    let powers = || cells.values().map(|sums| power(sums[0]));
    let top = powers().fold(f64::from(SHADES - 1), f64::max).ceil();
    // A whole number of powers between the legend's shades.
    let step = ((top - powers().fold(top, f64::min)).clamp(1.0, SPAN_MAX) / f64::from(SHADES - 1)).ceil();
    let span = (step * f64::from(SHADES - 1)).min(top);
    let shade = |power: f64| format!(r#"fill-opacity="{:.2}""#, 1.0 - 0.85 * ((top - power) / span).min(1.0));
    let side = WIDTH / groups.count as f64;

    let mut svg = rectangle([0.0, 0.0, WIDTH, WIDTH], r#"class="ground""#, "");
    for (&(from, to), &[sum, messages, resends]) in &cells {
        let figures = format!("{}, {}, {}", bytes(sum), count(messages, "message"), count(resends, "resend"));
        let tip = format!("{} to {}: {figures}", groups.name(from), groups.name(to));
        svg += &rectangle([to as f64 * side, from as f64 * side, side, side], &shade(power(sum)), &tip);
    }
    for (at, rank) in groups.ticks() {
        svg += &(label(at, -7.0, "middle", &rank) + &label(-7.0, at + 4.0, "end", &rank));
    }
    for nth in 0..SHADES {
        let (x, power) = (
            f64::from(nth) * WIDTH / f64::from(SHADES),
            top - span * f64::from(SHADES - 1 - nth) / f64::from(SHADES - 1),
        );
        svg += &rectangle([x, WIDTH + 14.0, 14.0, 14.0], &shade(power), "");
        svg += &label(x + 20.0, WIDTH + 25.0, "start", &bytes(power.exp2() as u64));
    }
    picture("Bytes between each two ranks", WIDTH + 34.0, &svg)
}

/// Lines for shares from 0 to `top`.
fn scale(top: f64) -> String {
    let line = |part: f64| {
        let y = BARS_HEIGHT * (1.0 - part);
        format!(r#"<path d="M0 {y}H{WIDTH}"/>"#) + &label(-7.0, y + 4.0, "end", &format!("{:.0}%", 100.0 * top * part))
    };
    [0.0, 0.5, 1.0].map(line).concat()
}

/// The next fifth at or above the greatest share.
fn top_of(shares: impl Iterator<Item = f64>) -> f64 {
    (shares.fold(0.01, f64::max) * 5.0).ceil() / 5.0
}

fn bar(x: f64, width: f64, part: f64, attributes: &str, tip: &str) -> String {
    let height = if part > 0.0 { (BARS_HEIGHT * part).max(1.0) } else { 0.0 };
    rectangle([x, BARS_HEIGHT - height, width, height], attributes, tip)
}

fn sizes(summary: &Summary) -> String {
    let power = |size: &Size| size.up_to.max(1).ilog2();
    let first = summary.sizes.first().map_or(0, power);
    let slots = (summary.sizes.last().map_or(0, power) + 1 - first).max(8);
    let shares = |size: &Size| {
        [share(size.messages as f64, summary.messages as f64), share(size.bytes as f64, summary.bytes as f64)]
    };
    let (top, slot) = (top_of(summary.sizes.iter().flat_map(shares)), WIDTH / f64::from(slots));
    let mut svg = scale(top);
    for size in &summary.sizes {
        let (x, [messages, sum]) = (f64::from(power(size) - first) * slot, shares(size));
        let tip = format!("to {}: {}, {}", bytes(size.up_to), count(size.messages, "message"), bytes(size.bytes));
        svg += &bar(x + 0.1 * slot, 0.4 * slot, messages / top, "", &tip);
        svg += &bar(x + 0.5 * slot, 0.4 * slot, sum / top, r#"class="second""#, &tip);
    }
    for nth in (0..slots).step_by(slots.div_ceil(8) as usize) {
        let name = 1u64.checked_shl(first + nth).map(bytes).unwrap_or_default();
        svg += &label((f64::from(nth) + 0.5) * slot, BARS_HEIGHT + 17.0, "middle", &name);
    }
    picture("Messages and bytes by size", BARS_HEIGHT + 24.0, &svg)
}

fn waiting(groups: &Groups<'_>) -> String {
    let of = |group| {
        let ranks = &groups.summary.ranks[groups.places(group)];
        let micros =
            |of: fn(&super::summary::Rank) -> f64| total(ranks.iter().map(|rank| (of(rank) * 1e6) as u64)) as f64;
        share(micros(|rank| rank.waiting_seconds), micros(|rank| rank.seconds))
    };
    let (top, slot) = (top_of((0..groups.count).map(of)), WIDTH / groups.count as f64);
    let mut svg = scale(top);
    for group in 0..groups.count {
        let tip = format!("{}: {}", groups.name(group), percent(of(group)));
        svg += &bar((group as f64 + 0.1) * slot, 0.8 * slot, of(group) / top, "", &tip);
    }
    svg.extend(groups.ticks().map(|(at, rank)| label(at, BARS_HEIGHT + 17.0, "middle", &rank)));
    picture("Waiting by rank", BARS_HEIGHT + 24.0, &svg)
}
