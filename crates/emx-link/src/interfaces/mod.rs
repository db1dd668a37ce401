//! This host as its peers see it: its interfaces and its identity. Also the kernel's random bytes.

pub mod netlink;

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use self::netlink::{Netlink, attribute, field};
use crate::raw::gate::OUTER_PREFIX;
use crate::sys::{check, context};

/// A network interface that is up, or that has an address for when it is.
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
    /// Its usable addresses: none that is still tentative.
    pub ips: Vec<Ip>,
    /// The networks that it leads to through a gateway. The default route has a prefix of 0.
    pub routes: Vec<Ip>,
    /// Whether it leads only to this host.
    pub loopback: bool,
    /// Whether it is up and has a carrier.
    pub running: bool,
    /// Whether a bond, bridge or the like takes its frames.
    pub enslaved: bool,
    /// Whether it is hardware, or a bond, VLAN or the like, which stand on hardware.
    pub physical: bool,
}

/// One of an interface's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ip {
    /// The address.
    pub address: IpAddr,
    /// How many of its leading bits name the subnet.
    pub prefix: u8,
}

impl Ip {
    /// Whether `other` is on the subnet.
    pub fn covers(&self, other: IpAddr) -> bool {
        match (self.address, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros() >= self.prefix.into()
            }
            (IpAddr::V6(own), IpAddr::V6(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros() >= self.prefix.into()
            }
            _ => false,
        }
    }
}

/// The kinds of interface that stand on hardware. Hardware itself has no kind.
const ON_HARDWARE: [&[u8]; 6] = [b"bond\0", b"team\0", b"vlan\0", b"macvlan\0", b"ipvlan\0", b"ipoib\0"];

/// The sizes of `ifinfomsg`, `ifaddrmsg` and `rtmsg`, which come before a message's attributes.
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const ROUTE_HEADER: usize = 12;

/// Lists the interfaces of the network namespace that it was opened in, and hears of changes to
/// them, which make its descriptor readable.
///
/// It asks netlink, because /sys shows the namespace of whoever mounted it.
pub struct Watch(Netlink);

impl Watch {
    /// For the calling thread's namespace.
    pub fn open() -> io::Result<Self> {
        let netlink = Netlink::open().map_err(context("cannot open a socket to list the network interfaces"))?;
        // Some sandboxes give no notices.
        let _ = netlink.subscribe();
        Ok(Self(netlink))
    }

    /// The interfaces, by index, but for those that the [gate](crate::raw::gate) has made.
    pub fn list(&mut self) -> io::Result<Vec<Interface>> {
        let mut all = self.list_with_cells()?;
        all.retain(|interface| !interface.name.starts_with(OUTER_PREFIX));
        Ok(all)
    }

    /// As [`Watch::list`], with those too.
    pub fn list_with_cells(&mut self) -> io::Result<Vec<Interface>> {
        let links = self.links()?.into_iter();
        Ok(links.filter_map(|(interface, up)| (up || !interface.ips.is_empty()).then_some(interface)).collect())
    }

    fn links(&mut self) -> io::Result<Vec<(Interface, bool)>> {
        ask_kernel(&mut self.0).map_err(context("cannot list the network interfaces"))
    }

    /// Whether any may have changed since the last call.
    pub fn changed(&mut self) -> bool {
        self.0.take_notices()
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The interfaces of the calling thread's network namespace, by index.
pub fn list() -> io::Result<Vec<Interface>> {
    Watch::open()?.list()
}

/// As [`list`], with those too that are down and have no address, and with whether each is up.
pub fn list_all() -> io::Result<Vec<(Interface, bool)>> {
    let mut all = Watch::open()?.links()?;
    all.retain(|(interface, _)| !interface.name.starts_with(OUTER_PREFIX));
    Ok(all)
}

fn ask_kernel(netlink: &mut Netlink) -> io::Result<Vec<(Interface, bool)>> {
    let mut links = netlink.dump(libc::RTM_GETLINK, LINK_HEADER, parse_link)?;
    links.sort_by_key(|(interface, _)| interface.index);
    let find =
        |links: &[(Interface, bool)], index| links.binary_search_by_key(&index, |(interface, _)| interface.index);
    for (index, ip) in netlink.dump(libc::RTM_GETADDR, ADDRESS_HEADER, parse_address)? {
        if let Ok(at) = find(&links, index) {
            links[at].0.ips.push(ip);
        }
    }
    // Routes only refine the choice of interface.
    for (index, network) in netlink.dump(libc::RTM_GETROUTE, ROUTE_HEADER, parse_route).unwrap_or_default().concat() {
        if let Ok(at) = find(&links, index) {
            links[at].0.routes.push(network);
        }
    }
    Ok(links)
}

/// The interface, and whether it is up.
fn parse_link(message: &[u8]) -> Option<(Interface, bool)> {
    let hardware = u16::from_ne_bytes(field(message, 2)?);
    let flags = i32::from_ne_bytes(field(message, 8)?);
    let get = |kind| attribute(message.get(LINK_HEADER..)?, kind);
    let name = get(libc::IFLA_IFNAME)?.split(|&byte| byte == 0).next()?;
    let ethernet = matches!(hardware, libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK);
    // A VRF is a master too, but it only picks a routing table.
    let master = get(libc::IFLA_LINKINFO).and_then(|info| attribute(info, libc::IFLA_INFO_SLAVE_KIND));
    let kind = get(libc::IFLA_LINKINFO).and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
    let interface = Interface {
        name: String::from_utf8_lossy(name).into_owned(),
        index: u32::from_ne_bytes(field(message, 4)?),
        mtu: u32::from_ne_bytes(field(get(libc::IFLA_MTU)?, 0)?),
        mac: get(libc::IFLA_ADDRESS).filter(|_| ethernet).and_then(|mac| mac.try_into().ok()),
        ips: Vec::new(),
        routes: Vec::new(),
        loopback: flags & libc::IFF_LOOPBACK != 0,
        running: flags & libc::IFF_RUNNING != 0,
        enslaved: get(libc::IFLA_MASTER).is_some() && master != Some(b"vrf\0"),
        physical: kind.is_none_or(|kind| ON_HARDWARE.contains(&kind)),
    };
    Some((interface, flags & libc::IFF_UP != 0))
}

fn parse_ip(family: u8, bytes: &[u8]) -> Option<IpAddr> {
    match i32::from(family) {
        libc::AF_INET => field::<4>(bytes, 0).map(IpAddr::from),
        libc::AF_INET6 => field::<16>(bytes, 0).map(IpAddr::from),
        _ => None,
    }
}

/// The network, with each interface that has a gateway to it.
fn parse_route(message: &[u8]) -> Option<Vec<(u32, Ip)>> {
    /// A gateway of the other family, as BGP unnumbered makes them.
    const RTA_VIA: u16 = 18;
    let [family, prefix, _, _, table, _, _, kind] = field(message, 0)?;
    let get = |kind| attribute(message.get(ROUTE_HEADER..)?, kind);
    let address = parse_ip(family, get(libc::RTA_DST).unwrap_or(&[0; 16]))?;
    let single = get(libc::RTA_GATEWAY).or(get(RTA_VIA)).and_then(|_| field(get(libc::RTA_OIF)?, 0));
    // Each `rtnexthop` begins with its length, and has its interface at byte 4.
    let hops = std::iter::successors(get(libc::RTA_MULTIPATH), |hop| {
        hop.get(usize::from(u16::from_ne_bytes(field(hop, 0)?)).max(8).next_multiple_of(4)..)
    });
    let interfaces = single.into_iter().chain(hops.filter_map(|hop| field(hop, 4))).map(u32::from_ne_bytes);
    (table == libc::RT_TABLE_MAIN && kind == libc::RTN_UNICAST)
        .then(|| interfaces.map(|index| (index, Ip { address, prefix })).collect())
}

fn parse_address(message: &[u8]) -> Option<(u32, Ip)> {
    let [family, prefix, flags, _scope] = field(message, 0)?;
    let get = |kind| attribute(message.get(ADDRESS_HEADER..)?, kind);
    // On a point-to-point interface, IFA_ADDRESS is the other end's.
    let bytes = get(libc::IFA_LOCAL).or_else(|| get(libc::IFA_ADDRESS))?;
    let address = parse_ip(family, bytes)?;
    let unproven = u32::from(flags) & (libc::IFA_F_TENTATIVE | libc::IFA_F_DADFAILED) != 0;
    (!unproven).then_some((u32::from_ne_bytes(field(message, 4)?), Ip { address, prefix }))
}

/// A number that is the same for all threads in one network namespace of one running kernel.
///
/// Without /proc it is a hash of the host name. Either way two hosts may share it by chance, so it
/// tells where loopback and shared memory are worth a try, and proves nothing.
pub fn host_id() -> u32 {
    let mut identity = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name().into());
    if let Ok(namespace) = fs::metadata("/proc/thread-self/ns/net") {
        identity.extend(namespace.ino().to_le_bytes());
    }
    // FNV-1a: unlike the standard library's hash, it is the same in every build.
    identity.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// The name that the host gives itself.
pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is writable for the length given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Fills `bytes` from the kernel's random source, which is fit for secrets.
pub fn random(mut bytes: &mut [u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // SAFETY: the buffer is writable for the length given. glibc has a function for this call only from 2.25.
        match check(unsafe { libc::syscall(libc::SYS_getrandom, bytes.as_mut_ptr(), bytes.len(), 0) }) {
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
