//! What a run measures, and how its trials become figures.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use emx_core::settings::Links;

use super::Args;
use super::control::Control;
use super::leader::{ChannelId, Leader, Outcome};
use super::report::{Floor, LeftOut, Link, LogGp, Point, Report, Series, size_name};
use super::trial::Kind;
use super::waiting::Wait;
use crate::progress::Progress;

/// The series take turns this many times at each size, so that a passing disturbance does not fall on one alone.
const ROUNDS: usize = 3;
/// The sizes for the floors, LogGP and CPU time, whatever sizes are swept.
const SMALL: usize = 8;
const BULK: usize = 1 << 20;
/// Above this, TCP fills its segments with or without Nagle's algorithm.
const NAGLE_MAX: usize = 32 << 10;
/// Bounds the memory for one trial's times.
const MAX_PINGS: u64 = 1 << 20;

/// A series, while it is measured.
#[derive(Clone, Copy)]
struct Runner {
    name: &'static str,
    /// The link that emx is held to.
    link: Option<Link>,
    channel: ChannelId,
}

struct Plan {
    leader: Leader,
    runners: Vec<Runner>,
    left_out: Vec<LeftOut>,
    /// How long one trial should take.
    span: Duration,
}

pub fn measure(control: Control, args: &Args, allowed: Links) -> Result<Report> {
    let start = Instant::now();
    let leader = Leader::start(control, args)?;
    let mut plan = Plan { leader, runners: Vec::new(), left_out: Vec::new(), span: Duration::ZERO };
    let steps = args.sizes.len() + 3;
    let mut progress = Progress::new("emx perf", steps + 1);
    progress.step("opening links");
    if args.host.is_some() { plan.open_between_hosts(allowed) } else { plan.open_on_one_host(allowed) }?;
    let channel = plan.leader.open_tcp(args.wait)?;
    plan.runners.push(Runner { name: Series::TCP, link: None, channel });

    // Each step gets an equal share of the time that is left. It makes about two measurements of each series and
    // one more of TCP, and each takes about one trial's time to warm up.
    let (mut steps_left, trials) = (steps as u32 + 1, ((2 * plan.runners.len() + 1) * (ROUNDS + 1)) as u32);
    let mut step = |plan: &mut Plan, name: &str| {
        progress.step(name);
        steps_left -= 1;
        let share = args.seconds.saturating_sub(start.elapsed()) / steps_left;
        plan.span = share.max(args.seconds / steps as u32 / 2) / trials;
    };

    let mut points = vec![Vec::new(); plan.runners.len()];
    for &size in &args.sizes {
        step(&mut plan, &size_name(size));
        points.iter_mut().zip(plan.points(size)?).for_each(|(points, point)| points.push(point));
    }
    step(&mut plan, "floors");
    let mut floors = Vec::new();
    for runner in plan.runners.clone() {
        floors.extend(plan.floor(runner)?);
    }
    step(&mut plan, "gaps");
    let gaps = plan.streams(SMALL)?.into_iter().zip(plan.streams(BULK)?);
    step(&mut plan, "overheads");
    let mut series = Vec::new();
    for ((runner, points), ((small, _), (bulk, _))) in plan.runners.clone().into_iter().zip(points).zip(gaps) {
        let (loggp, cpu_s_per_gb) = (plan.loggp(runner, small, bulk)?, plan.cpu_time(runner)?);
        series.push(Series { name: runner.name, points, loggp, cpu_s_per_gb });
    }

    let (Plan { leader, left_out, .. }, version) = (plan, env!("CARGO_PKG_VERSION"));
    let (host, wait, shared_core, verified) = (args.host.clone(), args.wait, leader.waiting.shared_core, args.verify);
    leader.finish()?;
    Ok(Report { version, host, wait, shared_core, verified, series, floors, left_out })
}

impl Plan {
    fn open_on_one_host(&mut self, allowed: Links) -> Result<()> {
        for (link, allowed) in [(Link::Shm, allowed.shm), (Link::Raw, allowed.raw), (Link::Udp, allowed.udp)] {
            let opened = match link {
                _ if !allowed => Err(anyhow!("EMX_LINKS excludes it")),
                Link::Raw if emx_link::raw::permitted().is_err() => {
                    Err(anyhow!("it needs CAP_NET_RAW or emx raw-gate"))
                }
                _ => self.leader.open_emx(Some(link), self.leader.waiting.wait)?,
            };
            self.add(link, opened);
        }
        if self.runners.is_empty() {
            let reasons: Vec<_> = self.left_out.iter().map(|LeftOut { name, why }| format!("{name}: {why}")).collect();
            bail!("no link can be measured: {}", reasons.join("; "));
        }
        Ok(())
    }

    /// emx as it comes and, if it finds a better link than UDP, also as a user without privileges has it.
    fn open_between_hosts(&mut self, allowed: Links) -> Result<()> {
        let wait = self.leader.waiting.wait;
        let channel = self.leader.open_emx(None, wait)?.context("emx cannot reach the other end")?;
        self.runners.push(Runner { name: Series::EMX, link: None, channel });
        if self.leader.link(channel).is_some_and(|link| Link::Udp.admits(link)) {
            let why = match emx_link::raw::permitted() {
                _ if !allowed.raw => "EMX_LINKS excludes it",
                Err(_) => "it needs CAP_NET_RAW or emx raw-gate",
                Ok(()) => "the other end may not use it, or its frames do not arrive",
            };
            self.add(Link::Raw, Err(anyhow!(why)));
        } else if allowed.udp {
            let opened = self.leader.open_emx(Some(Link::Udp), wait)?;
            self.add(Link::Udp, opened);
        }
        Ok(())
    }

    fn add(&mut self, link: Link, opened: Result<ChannelId>) {
        match opened {
            Ok(channel) => self.runners.push(Runner { name: link.name(), link: Some(link), channel }),
            Err(why) => self.left_out.push(LeftOut { name: link.name().into(), why: format!("{why:#}") }),
        }
    }

    /// Warms the channel up, and finds how many messages make a trial.
    fn calibrate(&mut self, channel: ChannelId, kind: Kind, size: usize, nagle: bool) -> Result<u64> {
        let (mut count, most) = (2, if kind == Kind::Stream { u32::MAX.into() } else { MAX_PINGS });
        loop {
            let took = self.leader.run(channel, kind, size, count, nagle)?.times.total;
            let fitting = ((count as f64 * self.span.div_duration_f64(took)) as u64).clamp(3, most);
            // The first trial is cold, and may be slow for that alone.
            if took >= if count > 2 { self.span / 4 } else { 2 * self.span } || count == most {
                return Ok(fitting);
            }
            count = (fitting / 2).clamp(2 * count, 16 * count).min(most);
        }
    }

    /// Runs each of `entries`, a channel and whether it uses Nagle's algorithm, in turn for all the rounds.
    /// Gives each one's count of messages, and its outcomes.
    fn rounds(&mut self, entries: &[(ChannelId, bool)], kind: Kind, size: usize) -> Result<Vec<(u64, Vec<Outcome>)>> {
        let mut results = Vec::new();
        for &(channel, nagle) in entries {
            results.push((self.calibrate(channel, kind, size, nagle)?, Vec::new()));
        }
        for _ in 0..ROUNDS {
            for (&(channel, nagle), (count, outcomes)) in entries.iter().zip(&mut results) {
                outcomes.push(self.leader.run(channel, kind, size, *count, nagle)?);
            }
        }
        Ok(results)
    }

    /// For each runner, its messages a second and the link that carried them.
    fn streams(&mut self, size: usize) -> Result<Vec<(f64, Option<Link>)>> {
        let mut entries: Vec<_> = self.runners.iter().map(|runner| (runner.channel, false)).collect();
        let tcp = entries.len() - 1;
        if size <= NAGLE_MAX {
            entries.push((entries[tcp].0, true));
        }
        let rounds = self.rounds(&entries, Kind::Stream, size)?;
        let mut streams: Vec<_> =
            rounds.iter().map(|(count, rounds)| (rate(*count, rounds), rounds[ROUNDS - 1].link)).collect();
        let best = streams.drain(tcp..).fold(0.0, |best, (rate, _)| rate.max(best));
        streams.push((best, None));
        Ok(streams)
    }

    /// One for each runner.
    fn points(&mut self, size: usize) -> Result<Vec<Point>> {
        let entries: Vec<_> = self.runners.iter().map(|runner| (runner.channel, false)).collect();
        let pings = self.rounds(&entries, Kind::PingPong, size)?;
        let points = pings.iter().zip(self.streams(size)?).map(|((_, pings), (rate, stream_link))| {
            let mut times: Vec<_> = pings.iter().flat_map(|ping| &ping.times.round_trips).copied().collect();
            Point {
                size,
                latency_link: pings[ROUNDS - 1].link,
                latency_p50_us: one_way(&mut times, 50),
                latency_p99_us: one_way(&mut times, 99),
                stream_link,
                bandwidth_mb_per_s: rate * size as f64 / 1e6,
                messages_per_s: rate,
            }
        });
        Ok(points.collect())
    }

    /// The bare link takes turns with emx, because what emx adds is smaller than a machine's drift.
    fn floor(&mut self, Runner { channel, .. }: Runner) -> Result<Option<Floor>> {
        // TCP's floor is the series of TCP itself.
        let Some(link) = self.leader.link(channel).filter(|&link| link != Link::Tcp) else { return Ok(None) };
        let count = self.calibrate(channel, Kind::PingPong, SMALL, false)?;
        let (mut bare, mut emx) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            emx.extend(self.leader.run(channel, Kind::PingPong, SMALL, count, false)?.times.round_trips);
            match self.leader.floor(link, self.span)? {
                Ok(times) => bare.extend(times),
                Err(why) => {
                    self.left_out.push(LeftOut { name: format!("{} floor", link.name()), why: format!("{why:#}") });
                    return Ok(None);
                }
            }
        }
        Ok(Some(Floor { link, latency_p50_us: one_way(&mut bare, 50), emx_latency_p50_us: one_way(&mut emx, 50) }))
    }

    /// The rates are in messages a second.
    fn loggp(&mut self, Runner { channel, .. }: Runner, small_rate: f64, bulk_rate: f64) -> Result<LogGp> {
        let count = self.calibrate(channel, Kind::PingPong, SMALL, false)?;
        let latency =
            one_way(&mut self.leader.run(channel, Kind::PingPong, SMALL, count, false)?.times.round_trips, 50);
        // Three round trips, so that the reply has nearly always come.
        let kind = Kind::Overheads { pause: Duration::from_secs_f64(6e-6 * latency) };
        let mut times = self.leader.run(channel, kind, SMALL, count.div_ceil(3), false)?.times;
        let (send, receive) = (micros(percentile(&mut times.sends, 50)), micros(percentile(&mut times.receives, 50)));
        Ok(LogGp {
            // On a virtual link the send call also delivers the message, which so spends no time outside the two calls.
            latency_us: (latency - send - receive).max(0.0),
            send_overhead_us: send,
            receive_overhead_us: receive,
            gap_us: 1e6 / small_rate,
            gap_per_byte_ns: 1e9 / bulk_rate / BULK as f64,
        })
    }

    /// On a new channel that sleeps, since one that polls uses its whole core whatever it does.
    fn cpu_time(&mut self, runner: Runner) -> Result<f64> {
        // Few endpoints on a host may have the raw link, so the old one makes way.
        self.leader.close(runner.channel)?;
        let channel = match runner.name {
            Series::TCP => self.leader.open_tcp(Wait::Sleep)?,
            _ => self.leader.open_emx(runner.link, Wait::Sleep)??,
        };
        let count = self.calibrate(channel, Kind::Stream, BULK, false)? * ROUNDS as u64;
        let cpu = self.leader.run(channel, Kind::Stream, BULK, count, false)?.cpu;
        Ok(cpu.as_secs_f64() / (count as f64 * BULK as f64 / 1e9))
    }
}

/// Messages a second, in the median round.
fn rate(count: u64, streams: &[Outcome]) -> f64 {
    let mut totals: Vec<_> = streams.iter().map(|stream| stream.times.total).collect();
    count as f64 / percentile(&mut totals, 50).as_secs_f64()
}

/// The least time that `percent` of the times, of which there is at least one, do not exceed.
fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    *times.select_nth_unstable((times.len() * percent).div_ceil(100) - 1).1
}

/// Half a round trip, in microseconds.
fn one_way(round_trips: &mut [Duration], percent: usize) -> f64 {
    micros(percentile(round_trips, percent)) / 2.0
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let of = |last, percent| {
            percentile(&mut (1..=last).rev().map(Duration::from_secs).collect::<Vec<_>>(), percent).as_secs()
        };
        assert_eq!([of(1, 50), of(1, 99), of(3, 50), of(3, 99), of(200, 50), of(200, 99)], [1, 1, 2, 3, 100, 198]);
    }
}
