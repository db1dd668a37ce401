//! The changes that the gate makes to a network namespace, as routing netlink's requests.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use emx_link::interfaces::netlink::Netlink;
use emx_link::raw::Traffic;

const VETH_INFO_PEER: u16 = 1;
const IFLA_INET6_ADDR_GEN_MODE: u16 = 8;
const IN6_ADDR_GEN_MODE_NONE: u8 = 1;
const TCA_BPF_FD: u16 = 6;
const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_FLAGS: u16 = 8;
const TCA_BPF_FLAG_ACT_DIRECT: u32 = 1;
/// The `clsact` queueing discipline, which only runs filters, and its two sides.
const CLSACT: u32 = 0xffff_fff1;
const INGRESS: u32 = 0xffff_fff2;
const EGRESS: u32 = 0xffff_fff3;

/// Which frames of an interface a program is run on.
#[derive(Clone, Copy)]
pub enum Hook {
    AllArriving,
    AllLeaving,
    /// The kernel skips the program for other protocols.
    Arriving(Traffic),
}

impl Hook {
    /// The head of a request about the filter. Its priority is its EtherType: late, and easy to know.
    fn head(self, interface: u32, handle: u32) -> Vec<u8> {
        let (side, protocol) = match self {
            Self::AllArriving => (INGRESS, libc::ETH_P_ALL as u16),
            Self::AllLeaving => (EGRESS, libc::ETH_P_ALL as u16),
            Self::Arriving(traffic) => (INGRESS, traffic as u16),
        };
        words(&[0, interface, handle, side, u32::from(protocol) << 16 | u32::from(protocol.to_be())])
    }
}

/// Changes the network namespace that it was opened in.
pub struct Setup(Netlink);

impl Setup {
    pub fn open() -> io::Result<Self> {
        Netlink::open().map(Self)
    }

    /// Makes a veth pair, down, with its other end in the namespace `other`.
    pub fn add_pair(&mut self, index: u32, name: &str, other: BorrowedFd<'_>) -> io::Result<()> {
        let name = attribute(libc::IFLA_IFNAME, &[name.as_bytes(), &[0]]);
        let there = attribute(libc::IFLA_NET_NS_FD, &[&other.as_raw_fd().to_ne_bytes()]);
        let peer = attribute(VETH_INFO_PEER, &[&link(0, 0), &name, &there]);
        let (kind, data) = (attribute(libc::IFLA_INFO_KIND, &[b"veth"]), attribute(libc::IFLA_INFO_DATA, &[&peer]));
        let body = [link(index, 0), name, attribute(libc::IFLA_LINKINFO, &[&kind, &data])];
        self.0.change(libc::RTM_NEWLINK, libc::NLM_F_CREATE | libc::NLM_F_EXCL, &body.concat())
    }

    /// Brings an interface up, with no address.
    pub fn raise(&mut self, index: u32) -> io::Result<()> {
        let mode = attribute(IFLA_INET6_ADDR_GEN_MODE, &[&[IN6_ADDR_GEN_MODE_NONE]]);
        let no_address = attribute(libc::IFLA_AF_SPEC, &[&attribute(libc::AF_INET6 as u16, &[&mode])]);
        // This fails where the kernel has no IPv6.
        let _ = self.0.change(libc::RTM_SETLINK, 0, &[link(index, 0), no_address].concat());
        self.0.change(libc::RTM_SETLINK, 0, &link(index, libc::IFF_UP as u32))
    }

    /// Removes an interface, if it is still there.
    pub fn remove(&mut self, index: u32) {
        let _ = self.0.change(libc::RTM_DELLINK, 0, &link(index, 0));
    }

    /// Has a program run on an interface's frames. That outlasts this process.
    pub fn attach(&mut self, interface: u32, hook: Hook, program: BorrowedFd<'_>) -> io::Result<()> {
        let clsact = [words(&[0, interface, CLSACT & !0xffff, CLSACT, 0]), attribute(libc::TCA_KIND, &[b"clsact\0"])];
        match self.0.change(libc::RTM_NEWQDISC, libc::NLM_F_CREATE | libc::NLM_F_EXCL, &clsact.concat()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            added => added?,
        }
        let options: [&[u8]; 3] = [
            &attribute(TCA_BPF_FD, &[&program.as_raw_fd().to_ne_bytes()]),
            &attribute(TCA_BPF_NAME, &[b"emx\0"]),
            &attribute(TCA_BPF_FLAGS, &[&TCA_BPF_FLAG_ACT_DIRECT.to_ne_bytes()]),
        ];
        let body = [hook.head(interface, 1), bpf_kind(), attribute(libc::TCA_OPTIONS, &options)];
        self.0.change(libc::RTM_NEWTFILTER, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, &body.concat())
    }

    /// Takes a program off, if it is there. The `clsact` stays, since others may have filters on it.
    pub fn detach(&mut self, interface: u32, hook: Hook) {
        let _ = self.0.change(libc::RTM_DELTFILTER, 0, &[hook.head(interface, 0), bpf_kind()].concat());
    }
}

fn bpf_kind() -> Vec<u8> {
    attribute(libc::TCA_KIND, &[b"bpf\0"])
}

/// An `ifinfomsg` that turns `flags` on.
fn link(index: u32, flags: u32) -> Vec<u8> {
    words(&[0, index, flags, flags])
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn attribute(kind: u16, value: &[&[u8]]) -> Vec<u8> {
    let value = value.concat();
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), &value[..]].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
