//! The report as a picture.
//!
//! It has no background, and its colours are of middling brightness, so one file suits light and dark pages. A
//! `prefers-color-scheme` rule would follow the reader's system, which need not match the page.

use super::report::{Link, Point, Report, Series, size_name};

const WIDTH: f64 = 880.0;
const HEIGHT: f64 = 640.0;
/// Of each panel's plot.
const PLOT_WIDTH: f64 = 364.0;
const PLOT_HEIGHT: f64 = 200.0;
const INK: &str = "#7d8590";

struct Panel {
    title: &'static str,
    note: &'static str,
    value: fn(&Point) -> f64,
    logarithmic: bool,
    /// Whether it shows only the small sizes, and the floors. Over all sizes their differences are too fine to see.
    close_up: bool,
}

const CLOSE_UP_MAX: usize = 4 << 10;

const PANELS: [Panel; 4] = [
    Panel {
        title: "Latency, small sizes",
        note: "µs, median; lower is better",
        value: |point| point.latency_p50_us,
        logarithmic: false,
        close_up: true,
    },
    Panel {
        title: "Latency, all sizes",
        note: "µs, median; lower is better",
        value: |point| point.latency_p50_us,
        logarithmic: true,
        close_up: false,
    },
    Panel {
        title: "Message rate",
        note: "a second; higher is better",
        value: |point| point.messages_per_s,
        logarithmic: true,
        close_up: false,
    },
    Panel {
        title: "Bandwidth",
        note: "GB/s; higher is better",
        value: |point| point.bandwidth_mb_per_s / 1e3,
        logarithmic: false,
        close_up: false,
    },
];

pub fn render(report: &Report) -> String {
    let place = if report.host.is_some() { "between two hosts" } else { "on one host, over loopback" };
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" height="{HEIGHT}" role="img"
 font-family="system-ui, 'Segoe UI', Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">
<title>Latency, bandwidth and message rate of emx and TCP, by message size</title>
"#
    );
    svg += &legend(report);
    for (index, panel) in PANELS.iter().enumerate() {
        svg += &panel.draw(report, 52.0 + (index % 2) as f64 * WIDTH / 2.0, 88.0 + (index / 2) as f64 * 286.0);
    }
    let caption = format!("By message size, {place}: {}. emx {}", report.conditions(), report.version);
    svg + &text(WIDTH / 2.0, HEIGHT - 12.0, r#"text-anchor="middle""#, &caption) + "</svg>\n"
}

fn legend(report: &Report) -> String {
    const STEP: f64 = 140.0;
    let entries = report.series.len() + usize::from(!report.floors.is_empty());
    let (mut svg, mut x) = (String::new(), (WIDTH - entries as f64 * STEP) / 2.0 - 12.0);
    for series in &report.series {
        svg += &curve(series.name, &[(x, 20.0), (x + 26.0, 20.0)]);
        svg += &text(x + 35.0, 25.0, r#"font-size="14" font-weight="600""#, &series.title());
        x += STEP;
    }
    if !report.floors.is_empty() {
        svg += &ring(INK, x + 13.0, 20.0);
        svg += &text(x + 25.0, 25.0, r#"font-size="14""#, "floor, no protocol");
    }
    svg
}

impl Panel {
    fn draw(&self, report: &Report, left: f64, top: f64) -> String {
        let all = || report.series.iter().flat_map(|series| &series.points);
        let smallest = all().map(|point| point.size).min().unwrap_or(0);
        let shown = |point: &&Point| !self.close_up || point.size <= CLOSE_UP_MAX.max(smallest);
        let (points, bottom) = (|| all().filter(shown), top + PLOT_HEIGHT);
        let floors = if self.close_up { &report.floors[..] } else { &[] };
        let values = points().map(self.value).chain(floors.iter().map(|floor| floor.latency_p50_us));
        let (up, ticks) = if self.logarithmic { decades(range(values)) } else { steps(range(values).1) };
        let (least, most) = range(points().map(|point| point.size as f64));
        let across = Axis { low: least / 1.5, high: most * 1.5, logarithmic: true };
        let x = |size: usize| left + PLOT_WIDTH * across.share(size as f64);
        let y = |value: f64| bottom - PLOT_HEIGHT * up.share(value);

        let heading = format!(
            r#"<tspan font-size="14" font-weight="600">{}</tspan><tspan dx="8">{}</tspan>"#,
            self.title, self.note
        );
        let mut svg = text(left - 30.0, top - 20.0, "", &heading);
        for tick in ticks {
            svg += &rule(left, y(tick), left + PLOT_WIDTH, y(tick), if tick == up.low { 0.7 } else { 0.22 });
            svg += &text(left - 7.0, y(tick) + 4.0, r#"text-anchor="end""#, &tick_name(tick));
        }
        for size in size_ticks(least as usize, most as usize) {
            svg += &rule(x(size), bottom, x(size), bottom + 5.0, 0.7);
            svg += &text(x(size), bottom + 20.0, r#"text-anchor="middle""#, &size_name(size));
        }
        for series in report.series.iter().rev() {
            let corners: Vec<_> =
                series.points.iter().filter(shown).map(|point| (x(point.size), y((self.value)(point)))).collect();
            svg += &curve(series.name, &corners);
        }
        for floor in floors.iter().filter(|_| (least..=most).contains(&8.0)) {
            // A floor has the colour of the series that it is under.
            let own = report.series.iter().any(|series| series.name == floor.link.name());
            svg += &ring(colour(if own { floor.link.name() } else { Series::EMX }), x(8), y(floor.latency_p50_us));
        }
        svg
    }
}

struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
}

impl Axis {
    /// How far along `value` is, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
    }
}

fn range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN_POSITIVE), |(least, most), value| (least.min(value), most.max(value)))
}

/// A logarithmic axis and its ticks.
fn decades((least, most): (f64, f64)) -> (Axis, Vec<f64>) {
    let first = least.max(1e-3).log10().floor() as i32;
    let last = (most.log10().ceil() as i32).max(first + 1);
    let ticks: Vec<f64> = (first..=last).map(|power| 10f64.powi(power)).collect();
    (Axis { low: ticks[0], high: ticks[ticks.len() - 1], logarithmic: true }, ticks)
}

/// An axis from zero and its ticks, at most six steps of 1, 2 or 5 times a power of ten.
fn steps(most: f64) -> (Axis, Vec<f64>) {
    let unit = 10f64.powf((most / 6.0).log10().floor());
    let step = unit * [1.0, 2.0, 5.0].into_iter().find(|times| most <= 6.0 * times * unit).unwrap_or(10.0);
    let count = (most / step).ceil();
    let ticks = (0..=count as u32).map(|tick| f64::from(tick) * step).collect();
    (Axis { low: 0.0, high: count * step, logarithmic: false }, ticks)
}

/// At most seven, so that their names do not touch.
fn size_ticks(least: usize, most: usize) -> Vec<usize> {
    let powers: Vec<usize> = (0..=30).map(|shift| 1 << shift).filter(|size| (least..=most).contains(size)).collect();
    let step = powers.len().div_ceil(7).max(3);
    if powers.is_empty() { vec![least] } else { powers.into_iter().step_by(step).collect() }
}

fn tick_name(value: f64) -> String {
    let (unit, suffix) =
        [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| value >= *unit).unwrap_or((1.0, ""));
    format!("{:.6}", value / unit).trim_end_matches('0').trim_end_matches('.').to_owned() + suffix
}

fn colour(name: &str) -> &'static str {
    match name {
        Series::TCP => "#e5713a",
        _ if name == Link::Shm.name() => "#a371f7",
        _ if name == Link::Udp.name() => "#2f81f7",
        _ => "#1fa37a",
    }
}

/// TCP's is dashed, so that it is told from emx's without colour.
fn curve(name: &str, corners: &[(f64, f64)]) -> String {
    let (colour, dashes) = (colour(name), if name == Series::TCP { r#" stroke-dasharray="5 4""# } else { "" });
    let list: Vec<String> = corners.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    let dot = |(x, y): &(f64, f64)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.6" fill="{colour}"/>"#);
    let (list, dots) = (list.join(" "), corners.iter().map(dot).collect::<String>());
    format!(
        r#"<polyline points="{list}" fill="none" stroke="{colour}" stroke-width="2.2" stroke-linejoin="round"{dashes}/>"#
    ) + &dots
        + "\n"
}

fn ring(colour: &str, x: f64, y: f64) -> String {
    format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"4.5\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"1.4\"/>\n")
}

fn rule(x1: f64, y1: f64, x2: f64, y2: f64, opacity: f64) -> String {
    format!("<path d=\"M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}\" stroke=\"{INK}\" stroke-opacity=\"{opacity}\"/>\n")
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{content}</text>\n")
}

#[cfg(test)]
mod tests {
    use super::super::report::tests::sample;
    use super::*;

    #[test]
    fn every_point_is_inside_the_picture() {
        for sizes in [&[8][..], &[1000], &[1, 8, 4096, 1 << 30]] {
            let svg = render(&sample(None, &["udp", "tcp"], sizes));
            let numbers = |name: &str| -> Vec<f64> {
                svg.split(name).skip(1).map(|rest| rest.split('"').nth(1).unwrap().parse().unwrap()).collect()
            };
            assert!(numbers(" cx=").len() >= (PANELS.len() - 1) * 2 * sizes.len());
            assert!(numbers(" cx=").iter().all(|x| (0.0..WIDTH).contains(x)), "{svg}");
            assert!(numbers(" cy=").iter().all(|y| (0.0..HEIGHT).contains(y)), "{svg}");
        }
    }

    #[test]
    fn ticks_are_round_numbers() {
        let names = |ticks: Vec<f64>| ticks.into_iter().map(tick_name).collect::<Vec<_>>().join(" ");
        assert_eq!(names(steps(7.3).1), "0 2 4 6 8");
        assert_eq!(names(steps(0.118).1), "0 0.02 0.04 0.06 0.08 0.1 0.12");
        assert_eq!(names(decades((0.3, 2500.0)).1), "0.1 1 10 100 1k 10k");
    }
}
