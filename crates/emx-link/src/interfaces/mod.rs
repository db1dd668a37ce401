//! This host as its peers see it: its interfaces and its identity. Also the kernel's random bytes.

mod netlink;

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use self::netlink::{Netlink, attribute, field};
use crate::sys::{check, context};

/// A network interface that is up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Its name, such as `eth0`.
    pub name: String,
    /// The kernel's index for it.
    pub index: u32,
    /// The most bytes that a frame may carry after its link header.
    pub mtu: u32,
    /// Its address, if it carries Ethernet frames. Loopback does, and its address is all zeros.
    pub mac: Option<[u8; 6]>,
    /// Its usable addresses: none that is IPv6 link-local or still tentative.
    pub ips: Vec<Ip>,
    /// Whether it leads only to this host.
    pub loopback: bool,
    /// Whether it has a carrier.
    pub running: bool,
    /// Whether a bond, bridge or the like takes its frames.
    pub enslaved: bool,
}

/// One of an interface's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ip {
    /// The address.
    pub address: IpAddr,
    /// How many of its leading bits name the subnet.
    pub prefix: u8,
}

/// The sizes of `ifinfomsg` and `ifaddrmsg`, which come before a message's attributes.
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;

/// Lists the interfaces that are up in the calling thread's network namespace, by index.
///
/// It asks netlink, because /sys shows the namespace of whoever mounted it.
pub fn list() -> io::Result<Vec<Interface>> {
    ask_kernel().map_err(context("cannot list the network interfaces"))
}

fn ask_kernel() -> io::Result<Vec<Interface>> {
    let mut netlink = Netlink::open()?;
    let mut interfaces = netlink.dump(libc::RTM_GETLINK, LINK_HEADER, parse_link)?;
    interfaces.sort_by_key(|interface| interface.index);
    for (index, ip) in netlink.dump(libc::RTM_GETADDR, ADDRESS_HEADER, parse_address)? {
        if let Ok(at) = interfaces.binary_search_by_key(&index, |interface| interface.index) {
            interfaces[at].ips.push(ip);
        }
    }
    Ok(interfaces)
}

fn parse_link(message: &[u8]) -> Option<Interface> {
    let hardware = u16::from_ne_bytes(field(message, 2)?);
    let flags = i32::from_ne_bytes(field(message, 8)?);
    if flags & libc::IFF_UP == 0 {
        return None;
    }
    let get = |kind| attribute(message.get(LINK_HEADER..)?, kind);
    let name = get(libc::IFLA_IFNAME)?.split(|&byte| byte == 0).next()?;
    let ethernet = matches!(hardware, libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK);
    // A VRF is a master too, but it only picks a routing table.
    let master = get(libc::IFLA_LINKINFO).and_then(|info| attribute(info, libc::IFLA_INFO_SLAVE_KIND));
    Some(Interface {
        name: String::from_utf8_lossy(name).into_owned(),
        index: u32::from_ne_bytes(field(message, 4)?),
        mtu: u32::from_ne_bytes(field(get(libc::IFLA_MTU)?, 0)?),
        mac: get(libc::IFLA_ADDRESS).filter(|_| ethernet).and_then(|mac| mac.try_into().ok()),
        ips: Vec::new(),
        loopback: flags & libc::IFF_LOOPBACK != 0,
        running: flags & libc::IFF_RUNNING != 0,
        enslaved: get(libc::IFLA_MASTER).is_some() && master != Some(b"vrf\0"),
    })
}

fn parse_address(message: &[u8]) -> Option<(u32, Ip)> {
    let [family, prefix, flags, _scope] = field(message, 0)?;
    let get = |kind| attribute(message.get(ADDRESS_HEADER..)?, kind);
    // On a point-to-point interface, IFA_ADDRESS is the other end's.
    let bytes = get(libc::IFA_LOCAL).or_else(|| get(libc::IFA_ADDRESS))?;
    let address = match i32::from(family) {
        libc::AF_INET => IpAddr::from(field::<4>(bytes, 0)?),
        libc::AF_INET6 => IpAddr::from(field::<16>(bytes, 0)?),
        _ => return None,
    };
    let link_local = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    let unproven = u32::from(flags) & (libc::IFA_F_TENTATIVE | libc::IFA_F_DADFAILED) != 0;
    (!link_local && !unproven).then_some((u32::from_ne_bytes(field(message, 4)?), Ip { address, prefix }))
}

/// A number that is the same for all threads in one network namespace of one running kernel.
///
/// Without /proc it is a hash of the host name. Either way two hosts may share it by chance, so it
/// tells where loopback and shared memory are worth a try, and proves nothing.
pub fn host_id() -> u32 {
    let mut identity = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name());
    if let Ok(namespace) = fs::metadata("/proc/thread-self/ns/net") {
        identity.extend(namespace.ino().to_le_bytes());
    }
    // FNV-1a: unlike the standard library's hash, it is the same in every build.
    identity.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

fn host_name() -> Vec<u8> {
    let mut name = vec![0; 256];
    // SAFETY: the buffer is writable for the length given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    name
}

/// Fills `bytes` from the kernel's random source, which is fit for secrets.
pub fn random(mut bytes: &mut [u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // SAFETY: the buffer is writable for the length given.
        match check(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) }) {
            Ok(filled) => bytes = &mut bytes[filled as usize..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // Some sandboxes forbid the call.
            Err(_) => {
                let read = File::open("/dev/urandom").and_then(|mut source| source.read_exact(bytes));
                return read.map_err(context("cannot get random bytes from getrandom or /dev/urandom"));
            }
        }
    }
    Ok(())
}
