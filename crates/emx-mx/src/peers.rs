//! Addresses: what C holds of a peer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use emx_core::PeerId;

use crate::abi::{ANY, Opaque, Place};
use crate::codes::Code;
use crate::endpoint::{Guard, Handle};
use crate::fault::{Result, call, ensure, fault};

/// What the calls that take no endpoint must know. It outlasts a peer that is opened anew under the
/// same name, since programs find their own record of that peer by the context.
struct Name {
    nic: u64,
    number: u32,
    context: AtomicUsize,
}

/// `mx_endpoint_addr_t`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Addr {
    /// Where the [`Name`] is, or 0.
    name: u64,
    /// The session, and below it the peer's id.
    party: u64,
}

impl Addr {
    #[inline]
    pub fn peer(self) -> PeerId {
        PeerId(self.party as u32)
    }

    fn name(&self) -> Result<&Name> {
        // SAFETY: the caller passed an address from an endpoint that is open, and so has the name.
        let name = unsafe { (self.name as *const Name).as_ref() };
        name.ok_or_else(|| fault(Code::BAD_ADDR_LIST, "the address has never been set"))
    }
}

#[derive(Default)]
pub struct Peers {
    by_id: Vec<Addr>,
    names: HashMap<(u64, u64), Arc<Name>>,
}

impl Peers {
    /// The peer that an address from C stands for.
    #[inline(always)]
    pub fn check(&self, addr: Addr) -> Result<PeerId> {
        let known = addr.name != 0 && self.by_id.get(addr.peer().0 as usize) == Some(&addr);
        ensure(known, Code::BAD_ADDR_LIST, "the address did not come from this endpoint").map(|()| addr.peer())
    }
}

#[inline(always)]
pub fn addr_of(guard: &mut Guard, peer: PeerId) -> Addr {
    match guard.state().peers.by_id.get(peer.0 as usize) {
        Some(&addr) if addr.name != 0 => addr,
        _ => meet(guard, peer),
    }
}

/// A peer that does not use MX may have no name.
#[cold]
fn meet(guard: &mut Guard, peer: PeerId) -> Addr {
    let id = guard.peer_address(peer).map_or(0, |address| address.id().0);
    let card = guard.peer_card(peer);
    let (nic, number) = card.map_or((0, ANY), |card| (card.nic.to_bits(), card.number.into()));
    let Peers { by_id, names } = &mut guard.state().peers;
    let key = (nic, if card.is_some() { number.into() } else { id });
    let name = names.entry(key).or_insert_with(|| Arc::new(Name { nic, number, context: AtomicUsize::new(0) }));
    let addr = Addr { name: Arc::as_ptr(name) as u64, party: id << 32 | u64::from(peer.0) };
    by_id.resize(by_id.len().max(peer.0 as usize + 1), Addr::default());
    by_id[peer.0 as usize] = addr;
    addr
}

#[unsafe(no_mangle)]
extern "C" fn mx_get_endpoint_addr(ep: Handle, addr: Place<Addr>) -> Code {
    ep.call("mx_get_endpoint_addr", |ep| addr.required().map(|addr| addr.set(ep.addr)))
}

fn decompose(addr: Addr, nic: Place<u64>, number: Place<u32>) -> Result {
    let name = addr.name()?;
    nic.set(name.nic);
    number.set(name.number);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn mx_decompose_endpoint_addr(addr: Addr, nic: Place<u64>, number: Place<u32>) -> Code {
    call("mx_decompose_endpoint_addr", None, || decompose(addr, nic, number))
}

#[unsafe(no_mangle)]
extern "C" fn mx_decompose_endpoint_addr2(
    addr: Addr,
    nic: Place<u64>,
    number: Place<u32>,
    session: Place<u32>,
) -> Code {
    call("mx_decompose_endpoint_addr2", None, || {
        decompose(addr, nic, number).map(|()| session.set((addr.party >> 32) as u32))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_set_endpoint_addr_context(addr: Addr, context: Opaque) -> Code {
    call("mx_set_endpoint_addr_context", None, || addr.name().map(|name| name.context.store(context.0, Release)))
}

#[unsafe(no_mangle)]
extern "C" fn mx_get_endpoint_addr_context(addr: Addr, context: Place<Opaque>) -> Code {
    call("mx_get_endpoint_addr_context", None, || {
        context.required()?.set(Opaque(addr.name()?.context.load(Acquire)));
        Ok(())
    })
}
