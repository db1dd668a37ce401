//! A run's results. The fields are the JSON output, which docs/perf-command.md describes and scripts depend on.

use serde::{Deserialize, Serialize};

use super::waiting::Wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    Shm,
    Raw,
    Udp,
    Tcp,
}

impl Link {
    pub const ALL: [Self; 4] = [Self::Shm, Self::Raw, Self::Udp, Self::Tcp];

    /// Whether a series that is held to this link may use `other`. UDP's is what a user without privilege gets.
    pub fn admits(self, other: Self) -> bool {
        self == other || (self, other) == (Self::Udp, Self::Tcp)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Raw => "raw",
            Self::Udp => "udp",
            Self::Tcp => "tcp",
        }
    }
}

impl From<Link> for emx::Link {
    fn from(link: Link) -> Self {
        match link {
            Link::Shm => Self::Shm,
            Link::Raw => Self::Raw,
            Link::Udp => Self::Udp,
            Link::Tcp => Self::Tcp,
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    /// `None` for a run on one host.
    pub host: Option<String>,
    pub wait: Wait,
    pub shared_core: bool,
    pub verified: bool,
    /// At least one of emx's, and then TCP's. All have the same sizes.
    pub series: Vec<Series>,
    pub floors: Vec<Floor>,
    pub left_out: Vec<LeftOut>,
}

#[derive(Serialize)]
pub struct Series {
    /// [`Series::TCP`], [`Series::EMX`], or the link that emx was held to.
    pub name: &'static str,
    pub points: Vec<Point>,
    pub loggp: LogGp,
    pub cpu_s_per_gb: f64,
}

impl Series {
    pub const TCP: &str = "tcp";
    pub const EMX: &str = "emx";

    pub fn title(&self) -> String {
        match self.name {
            Self::TCP => "TCP".into(),
            Self::EMX => "emx".into(),
            _ => format!("emx {}", self.label()),
        }
    }

    /// Its name, and TCP's where that carried some size beside UDP.
    pub fn label(&self) -> &'static str {
        let by_tcp = |point: &Point| [point.latency_link, point.stream_link].contains(&Some(Link::Tcp));
        if self.name == Link::Udp.name() && self.points.iter().any(by_tcp) { "udp+tcp" } else { self.name }
    }
}

#[derive(Clone, Serialize)]
pub struct Point {
    pub size: usize,
    pub latency_link: Option<Link>,
    pub latency_p50_us: f64,
    pub latency_p99_us: f64,
    pub stream_link: Option<Link>,
    pub bandwidth_mb_per_s: f64,
    pub messages_per_s: f64,
}

#[derive(Serialize)]
pub struct LogGp {
    pub latency_us: f64,
    pub send_overhead_us: f64,
    pub receive_overhead_us: f64,
    pub gap_us: f64,
    pub gap_per_byte_ns: f64,
}

#[derive(Serialize)]
pub struct Floor {
    pub link: Link,
    pub latency_p50_us: f64,
    pub emx_latency_p50_us: f64,
}

impl Floor {
    pub fn title(&self) -> &'static str {
        match self.link {
            Link::Shm => "shared cache line",
            Link::Raw => "bare packet ring",
            Link::Udp => "bare UDP socket",
            Link::Tcp => "bare TCP socket",
        }
    }
}

#[derive(Serialize)]
pub struct LeftOut {
    pub name: String,
    pub why: String,
}

impl Report {
    /// How the figures were taken, in a line.
    pub fn conditions(&self) -> String {
        let wait = if self.wait == Wait::Spin { "polling" } else { "sleeping" };
        let cores = if self.shared_core { "both ends on one core" } else { "a core for each end" };
        format!("{wait}, {cores}{}", if self.verified { ", every byte verified" } else { "" })
    }
}

pub fn size_name(size: usize) -> String {
    let whole = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| size.trailing_zeros() >= *shift);
    let (shift, unit) = whole.unwrap_or((0, "B"));
    format!("{} {unit}", size >> shift)
}

/// With three digits, or all those before the point.
pub fn figure(value: f64) -> String {
    let decimals = [99.95, 9.995, 0.9995].iter().filter(|limit| value.abs() < **limit).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Made-up figures, in which emx has half of TCP's latency and four times its rate.
    pub fn sample(host: Option<&str>, names: &[&'static str], sizes: &[usize]) -> Report {
        let series = |name| {
            let (link, cost) = if name == Series::TCP { (None, 2.0) } else { (Some(Link::Udp), 1.0) };
            let point = |&size: &usize| Point {
                size,
                latency_link: link,
                latency_p50_us: 3.0 * cost,
                latency_p99_us: 5.0 * cost,
                stream_link: link,
                bandwidth_mb_per_s: size as f64 / cost / cost,
                messages_per_s: 1e6 / cost / cost,
            };
            let (send_overhead_us, receive_overhead_us) = (cost, cost);
            let loggp =
                LogGp { latency_us: cost, send_overhead_us, receive_overhead_us, gap_us: 1.0, gap_per_byte_ns: 0.25 };
            Series { name, points: sizes.iter().map(point).collect(), loggp, cpu_s_per_gb: 0.5 }
        };
        Report {
            version: "1.2.3",
            host: host.map(Into::into),
            wait: Wait::Spin,
            shared_core: false,
            verified: false,
            series: names.iter().copied().map(series).collect(),
            floors: vec![Floor { link: Link::Udp, latency_p50_us: 2.75, emx_latency_p50_us: 3.0 }],
            left_out: vec![LeftOut { name: "raw".into(), why: "it needs CAP_NET_RAW".into() }],
        }
    }

    #[test]
    fn sizes_and_figures_are_short_and_exact_enough() {
        assert_eq!([8, 1536, 4096, 3 << 20].map(size_name), ["8 B", "1536 B", "4 KiB", "3 MiB"]);
        assert_eq!([0.1234, -1.5, 9.996, 123.4, 12345.6].map(figure), ["0.123", "-1.50", "10.0", "123", "12346"]);
    }
}
