//! Keeps a job to the networks that it has named for TCP.

use std::ffi::CStr;
use std::net::IpAddr;

use emx_core::Settings;
use emx_core::settings::Interfaces;
use emx_link::interfaces::{self, Interface, Ip};

use crate::host::{Host, parameters};

/// Unless `EMX_INTERFACES` is set, `btl_tcp_if_include` or `btl_tcp_if_exclude` stands for it.
pub fn as_for_tcp(host: &Host, mut settings: Settings) -> Settings {
    let list = |name: &CStr| parameters::text(host.library, name).filter(|list| !list.is_empty());
    let chosen = list(c"btl_tcp_if_include").map(|list| (true, list));
    if let Some((includes, list)) = chosen.or_else(|| Some((false, list(c"btl_tcp_if_exclude")?)))
        && settings.interfaces == Interfaces::default()
        && let Ok(all) = interfaces::list_all()
    {
        let names = named(&list, all.iter().map(|(interface, _)| interface).filter(|it| includes || !it.loopback));
        let setting = format!("{}{}", if includes { "" } else { "^" }, names.join(","));
        settings.interfaces = Interfaces::parse(&setting).unwrap_or_default();
    }
    settings
}

/// The interfaces that a list names, by name or by subnet.
fn named<'a>(list: &str, all: impl Iterator<Item = &'a Interface>) -> Vec<&'a str> {
    let subnet = |item: &str| {
        let (address, prefix) = item.split_once('/')?;
        Some(Ip { address: address.parse::<IpAddr>().ok()?, prefix: prefix.parse().ok()? })
    };
    let names = |item: &str, interface: &Interface| match subnet(item) {
        Some(subnet) => interface.ips.iter().any(|ip| subnet.covers(ip.address)),
        None => item == interface.name,
    };
    all.filter(|interface| list.split(',').any(|item| names(item.trim(), interface))).map(|it| &*it.name).collect()
}
