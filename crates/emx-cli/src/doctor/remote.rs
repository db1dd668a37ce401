//! Checks the way to another host, by calling a listener there and looking at what the paths made of it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use emx::{Endpoint, ErrorKind, Peer};
use emx_core::Settings;
use emx_core::names::port_of;

use super::{Check, Finding, Status, firewall};
use crate::info::Host;
use crate::stat::{self, Path};
use crate::{arguments, ping, show};

const TIMEOUT: Duration = Duration::from_secs(5);
/// Raw frames take tens of milliseconds to come up, at each end in turn.
const SETTLING: Duration = Duration::from_millis(600);
/// Enough bulk for a path to find its packet size, unless the time is up first.
const BULK_MESSAGES: usize = 16;
const BULK_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "remote")]
pub struct Args {
    /// Also check the way to this host, on which `emx ping --listen` runs
    host: Option<String>,
    /// The listener's number
    #[arg(short, long, value_name = "NUMBER", default_value_t = ping::NUMBER, requires = "host")]
    endpoint: u16,
    /// The listener's service id, in decimal or with 0x
    #[arg(short = 'k', long, alias = "key", value_name = "ID", default_value = "0")]
    #[arg(value_parser = arguments::service_id, requires = "host")]
    service_id: u32,
}

pub fn check(args: &Args, settings: &Settings, own: &Host) -> Vec<Finding> {
    let Args { host: Some(host), endpoint, service_id } = args else { return vec![firewall::untried()] };
    let (mut findings, suspected) = (Vec::new(), || firewall::suspected(host, port_of(*endpoint), settings, own));
    if let Err(error) = call(host, args, &mut findings, suspected) {
        let finding = Check("host").finds(Status::Problem, format!("{error:#}"));
        let number = if *endpoint == ping::NUMBER { String::new() } else { format!(" --endpoint {endpoint}") };
        let id = if *service_id == 0 { String::new() } else { format!(" --service-id {service_id}") };
        let listen = format!("emx ping --listen{number}{id}    # on {host}, so that the doctor has somebody to call");
        findings.extend(match error.downcast_ref().map(emx::Error::kind) {
            Some(ErrorKind::HostNotFound | ErrorKind::WrongKey) => vec![finding.mend(listen)],
            // A firewall that rejects looks like a port with no listener.
            Some(ErrorKind::NoSuchEndpoint | ErrorKind::TimedOut | ErrorKind::Unreachable) => {
                vec![finding.mend(listen), suspected()]
            }
            _ => vec![finding],
        });
    }
    findings
}

fn call(host: &str, args: &Args, findings: &mut Vec<Finding>, suspected: impl Fn() -> Finding) -> Result<()> {
    let endpoint = Endpoint::builder().peer_timeout(Some(TIMEOUT)).open()?;
    let peer = endpoint.connect(host, args.endpoint, args.service_id)?;
    let (start, mut least) = (Instant::now(), Duration::MAX);
    while start.elapsed() < SETTLING {
        least = least.min(round_trip(&endpoint, peer)?);
        std::thread::sleep(Duration::from_millis(2));
    }
    let (link, least) = (show::list(endpoint.link_to(peer)?), show::nanoseconds(least.as_nanos() as u64));
    findings.push(Check("host").finds(Status::Ok, format!("{host} answers by {link}, in {least} at best")));
    let before = stat::own_paths()?;
    findings.extend(links(host, &before, suspected));

    // Any other listener's program would find these messages among its own.
    if ping::window_of(&endpoint, peer, Duration::from_secs(1)).is_err() {
        findings.push(Check("bulk").finds(Status::Unknown, "it can be tried only against `emx ping --listen`"));
        return Ok(());
    }
    let (message, start, mut sent) = (vec![0; ping::SINK_SIZE], Instant::now(), 0);
    while sent < BULK_MESSAGES && start.elapsed() < BULK_TIME {
        let sending = endpoint.within(4 * TIMEOUT).send_sync(peer, ping::SINK_TAG, &message[..]);
        sending.context("small packets pass, but a large message does not")?;
        sent += 1;
    }
    let rate = show::megabits(((8 * sent * message.len()) as f64 / 1e6 / start.elapsed().as_secs_f64()) as u32);
    let after = stat::own_paths()?;
    let faults: Vec<Finding> =
        after.iter().filter_map(|path| bulk(before.iter().find(|old| old.route == path.route)?, path)).collect();
    if faults.is_empty() {
        findings.push(
            Check("bulk")
                .finds(Status::Ok, format!("large messages pass at full packet size ({rate} in a short test)")),
        );
    }
    findings.extend(faults);
    Ok(())
}

/// Any endpoint answers a get, if only to refuse it.
fn round_trip(endpoint: &Endpoint, peer: Peer) -> Result<Duration> {
    let start = Instant::now();
    match endpoint.remote(peer, 0).get(0, &mut [0; 0][..]) {
        Err(error) if error.kind() != ErrorKind::Denied => Err(error.into()),
        _ => Ok(start.elapsed()),
    }
}

/// Of each link on which the two ends have tried to meet.
fn links(host: &str, paths: &[Path], suspected: impl Fn() -> Finding) -> Vec<Finding> {
    let (check, is_up) = (Check("paths"), |path: &&Path| path.state == "up");
    let mut findings = vec![check.finds(Status::Ok, show::list(paths.iter().filter(is_up).map(|path| &path.route)))];
    let is_dead = |link: &str| {
        let tried = || paths.iter().filter(|path| path.link == link);
        tried().any(|path| path.state == "down") && !tried().any(|path| is_up(&path))
    };
    if is_dead("udp") {
        let finding = check
            .finds(Status::Problem, format!("UDP does not reach {host}: small messages are no faster than over TCP"));
        findings.extend([finding, suspected()]);
    } else if paths.iter().filter(is_up).any(|path| path.link == "udp") {
        findings.push(firewall::passed(host));
    }
    if is_dead("raw") {
        let text = format!(
            "raw frames do not reach {host}, so small messages take UDP; a switch or a cloud may drop EtherType 0x88b5"
        );
        findings.push(check.finds(Status::Advice, text));
    }
    findings
}

/// What went wrong on a path during bulk, if anything.
fn bulk(before: &Path, after: &Path) -> Option<Finding> {
    let (route, full, packet) = (&after.route, before.packet_bytes?, after.packet_bytes?);
    if packet < full {
        let headers = if route.contains('[') { 48 } else { 28 };
        let text = format!(
            "packets of {full} bytes vanish on {route}, and those of {packet} pass: the way has a smaller MTU than its ends"
        );
        let mend = format!(
            "sudo ip link set dev INTERFACE mtu {}    # on both hosts; or raise it on the switches",
            (packet + headers).max(1280)
        );
        return Some(Check("path-mtu").finds(Status::Advice, text).mend(mend));
    }
    if before.batches && !after.batches {
        let text = format!("batches of packets vanish on {route}, and single ones pass: an offload is broken");
        let mend = "sudo ethtool -K INTERFACE tx-udp-segmentation off";
        return Some(Check("bulk").finds(Status::Advice, text).mend(mend));
    }
    // A window that is finding its size loses a few packets on any network.
    let (lost, packets) = (after.resends.saturating_sub(before.resends), after.bytes_sent / packet.max(1));
    (lost > 20 && lost * 50 > packets).then(|| {
        let text = format!("{route} lost {lost} of about {packets} packets");
        Check("loss").finds(Status::Advice, text).mend("ip -s -s link    # on both hosts, for errors and drops")
    })
}
