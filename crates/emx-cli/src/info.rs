//! `emx info`: this host's interfaces, and the links that emx can use on each.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use emx_core::Settings;
use emx_link::device::{self, Device, Feature};
use emx_link::interfaces::{self, Interface};
use emx_link::{raw, shm};
use serde::Serialize;

use crate::show;

/// The offloads that matter to emx, and the kernel's features that each can be.
pub const OFFLOADS: [(&str, &[&str]); 6] = [
    ("gro", &["rx-gro"]),
    ("gso", &["tx-generic-segmentation"]),
    ("rx_checksum", &["rx-checksum"]),
    ("scatter_gather", &["tx-scatter-gather"]),
    ("tx_checksum", &["tx-checksum-ip-generic", "tx-checksum-ipv4"]),
    ("udp_segmentation", &["tx-udp-segmentation"]),
];

#[derive(clap::Args)]
#[command(after_help = "\
It sends nothing, and heeds EMX_LINKS and EMX_INTERFACES.

Exit status: 0 if some link can be used; 1 if none can, or a setting is not valid; 2 for bad arguments.")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub struct Host {
    version: &'static str,
    host: String,
    pub kernel: String,
    pub udp_gso: bool,
    pub udp_gro: bool,
    pub interfaces: Vec<Described>,
}

#[derive(Serialize)]
pub struct Described {
    pub name: String,
    state: &'static str,
    pub driver: Option<String>,
    speed_mbps: Option<u32>,
    pub mtu: u32,
    pub mac: Option<String>,
    addresses: Vec<String>,
    offloads: BTreeMap<&'static str, bool>,
    links: BTreeMap<&'static str, Verdict>,
    #[serde(skip)]
    pub interface: Interface,
    #[serde(skip)]
    pub features: Vec<Feature>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Verdict {
    usable: bool,
    /// Why not.
    reason: Option<String>,
}

/// Why this process cannot have the raw link and shared memory, and the addresses that UDP would use.
struct Means {
    raw: Option<String>,
    shm: Option<String>,
    ips: Vec<IpAddr>,
}

impl Described {
    /// Whether emx may reach other hosts through it.
    pub fn leads_out(&self) -> bool {
        !self.interface.loopback && self.is_usable()
    }

    fn is_usable(&self) -> bool {
        self.links.values().any(|link| link.usable)
    }
}

impl Host {
    pub fn survey(settings: &Settings) -> Result<Self> {
        let mut id = [0; 8];
        interfaces::random(&mut id)?;
        let means = Means {
            raw: raw::permitted().err().map(|error| error.to_string()),
            shm: shm::open(u64::from_ne_bytes(id)).err().map(|error| error.to_string()),
            ips: emx_core::offered_ips(interfaces::list()?, settings),
        };
        let described = interfaces::list_all()?.into_iter().map(|(each, up)| describe(each, up, settings, &means));
        let (udp_gso, udp_gro) = device::udp_batches()?;
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            host: interfaces::host_name(),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            udp_gso,
            udp_gro,
            interfaces: described.collect::<Result<_>>()?,
        })
    }
}

fn describe(interface: Interface, up: bool, settings: &Settings, means: &Means) -> Result<Described> {
    let device = Device::named(&interface.name)?;
    let features = device.features().unwrap_or_default();
    let offload = |(name, forms): (&'static str, &[&str])| {
        let forms = features.iter().filter(|feature| forms.contains(&&*feature.name));
        Some((name, forms.map(|feature| feature.on).max()?))
    };
    Ok(Described {
        name: interface.name.clone(),
        state: match (up, interface.running) {
            (false, _) => "down",
            (true, false) => "no carrier",
            (true, true) => "up",
        },
        driver: device.driver(),
        speed_mbps: device.speed(),
        mtu: interface.mtu,
        mac: interface.mac.filter(|_| !interface.loopback).map(|mac| mac.map(|byte| format!("{byte:02x}")).join(":")),
        addresses: interface.ips.iter().map(|ip| format!("{}/{}", ip.address, ip.prefix)).collect(),
        offloads: OFFLOADS.into_iter().filter_map(offload).collect(),
        links: ["raw", "shm", "tcp", "udp"].map(|link| (link, judge(link, &interface, up, settings, means))).into(),
        interface,
        features,
    })
}

fn judge(link: &str, interface: &Interface, up: bool, settings: &Settings, means: &Means) -> Verdict {
    let Interface { loopback, ref ips, .. } = *interface;
    let reason = match link {
        "shm" if !loopback => Some("it serves only within a host"),
        _ if !settings.links.names().any(|allowed| allowed == link) => Some("EMX_LINKS leaves it out"),
        "shm" => means.shm.as_deref(),
        _ if !loopback && !settings.interfaces.allows(&interface.name) => {
            Some("EMX_INTERFACES leaves the interface out")
        }
        _ if interface.enslaved => Some("a bond or bridge takes the interface's frames"),
        _ if !up => Some("the interface is down"),
        _ if !interface.running => Some("the interface has no carrier"),
        "raw" if interface.mac.is_none() => Some("the interface is not Ethernet"),
        "raw" => means.raw.as_deref(),
        _ if ips.is_empty() => Some("the interface has no IP address"),
        _ if loopback || ips.iter().any(|ip| means.ips.contains(&ip.address)) => None,
        _ => Some("the interface has only a link-local address, and others have better"),
    };
    Verdict { usable: reason.is_none(), reason: reason.map(String::from) }
}

fn text(host: &Host) -> String {
    let has = |has| if has { "yes" } else { "no" };
    let Host { version, host: name, kernel, .. } = host;
    let (gso, gro) = (has(host.udp_gso), has(host.udp_gro));
    let mut text = format!("emx {version} on {name}, Linux {kernel} (UDP GSO: {gso}, UDP GRO: {gro})\n");
    for each in &host.interfaces {
        let speed = each.speed_mbps.map_or("speed unknown".into(), show::megabits);
        let driver = each.driver.as_ref().map(|driver| format!(", driver {driver}")).unwrap_or_default();
        text += &format!("\n{}: {}, {speed}, MTU {}{driver}\n", each.name, each.state, each.mtu);
        text += &format!("  addresses     {}\n", show::list(each.addresses.iter().chain(&each.mac)));
        for (label, on) in [("offloads on ", true), ("offloads off", false)] {
            let names = each.offloads.iter().filter(|(_, is_on)| **is_on == on).map(|(name, _)| name);
            text += &format!("  {label}  {}\n", show::list(names));
        }
        for (link, verdict) in each.links.iter().rev() {
            text +=
                &format!("  {link:14}{}\n", verdict.reason.as_ref().map_or("yes".into(), |why| format!("no: {why}")));
        }
    }
    text
}

pub fn run(Args { json }: Args) -> Result<ExitCode> {
    let settings = Settings::from_env()?;
    let host = Host::survey(&settings)?;
    show::report(&host, json, text)?;
    settings.interfaces.check()?;
    ensure!(host.interfaces.iter().any(Described::is_usable), "no link can be used on any interface");
    Ok(ExitCode::SUCCESS)
}
