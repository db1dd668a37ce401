//! Addresses: what C holds of a peer.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use emx_core::PeerId;
use rustc_hash::FxHashMap;

use crate::abi::{ANY, Opaque, Pointer};
use crate::codes::Code;
use crate::endpoint::{Guard, Handle};
use crate::fault::{Result, call, ensure, fault};

/// A smaller table is not worth sweeping.
const SWEEP_MIN: usize = 64;

/// What the calls that take no endpoint must know. C keeps pointers to it, so it lasts as long as the endpoint.
///
/// A peer that is opened anew under the same name gets the same one, since programs find their own record of that peer
/// by the context. A peer that does not listen has no name, and its record is used again once it has been forgotten.
struct Name {
    nic: u64,
    number: u32,
    context: AtomicUsize,
    /// For a peer with no name, its [`Addr::session`].
    holder: AtomicU64,
}

/// `mx_endpoint_addr_t`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Addr {
    /// Where the [`Name`] is, or 0.
    name: u64,
    /// The low half of the peer's endpoint id, and below it the `PeerId`.
    session: u64,
}

impl Addr {
    #[inline]
    pub fn peer(self) -> PeerId {
        PeerId(self.session as u32)
    }

    fn name(&self) -> Result<&Name> {
        // SAFETY: the caller passed an address from an endpoint that is open, and so has the name.
        let name = unsafe { (self.name as *const Name).as_ref() };
        name.ok_or_else(|| fault(Code::BAD_ADDR_LIST, "the address has never been set"))
    }

    /// `None` once the record has gone to another peer.
    fn context(&self) -> Result<Option<&AtomicUsize>> {
        let name = self.name()?;
        Ok((name.number != ANY || name.holder.load(Acquire) == self.session).then_some(&name.context))
    }
}

#[derive(Default)]
pub struct Peers {
    by_id: FxHashMap<PeerId, (Addr, Arc<Name>)>,
    /// At this size, the peers that the engine has forgotten leave `by_id`.
    sweep_at: usize,
    /// By NIC id and number.
    names: FxHashMap<(u64, u32), Arc<Name>>,
    /// The records of forgotten peers that had no name.
    spare: Vec<Arc<Name>>,
}

impl Peers {
    /// The peer that an address from C stands for. The engine refuses a send to one that it has forgotten.
    #[inline(always)]
    pub fn check(&self, addr: Addr) -> Result<PeerId> {
        let known = self.by_id.get(&addr.peer()).map_or_else(|| self.has_record(addr), |(own, _)| *own == addr);
        ensure(known, Code::BAD_ADDR_LIST, "the address did not come from this endpoint").map(|()| addr.peer())
    }

    #[cold]
    fn has_record(&self, addr: Addr) -> bool {
        let mut records = self.names.values().chain(&self.spare).chain(self.by_id.values().map(|(_, name)| name));
        records.any(|name| Arc::as_ptr(name) as u64 == addr.name)
    }
}

#[inline(always)]
pub fn addr_of(guard: &mut Guard, peer: PeerId) -> Addr {
    match guard.state().peers.by_id.get(&peer) {
        Some(&(addr, _)) => addr,
        None => add(guard, peer),
    }
}

#[cold]
fn add(guard: &mut Guard, peer: PeerId) -> Addr {
    sweep(guard);
    let session = guard.peer_address(peer).map_or(0, |address| address.id().0) << 32 | u64::from(peer.0);
    let key =
        guard.peer_name(peer).and_then(|(_, record)| record).map(|record| (record.nic.to_bits(), record.number.into()));
    let new = |(nic, number)| Arc::new(Name { nic, number, context: 0.into(), holder: 0.into() });
    let Peers { by_id, names, spare, .. } = &mut guard.state().peers;
    let name = match key {
        Some(key) => names.entry(key).or_insert_with(|| new(key)).clone(),
        None => {
            let name = spare.pop().unwrap_or_else(|| new((0, ANY)));
            name.holder.store(session, Release);
            name.context.store(0, Release);
            name
        }
    };
    let addr = Addr { name: Arc::as_ptr(&name) as u64, session };
    by_id.insert(peer, (addr, name));
    addr
}

fn sweep(guard: &mut Guard) {
    let peers = &mut guard.state().peers;
    if peers.by_id.len() < peers.sweep_at {
        return;
    }
    let mut by_id = std::mem::take(&mut peers.by_id);
    let gone: Vec<_> = by_id.extract_if(|&peer, _| guard.peer_address(peer).is_none()).collect();
    let peers = &mut guard.state().peers;
    peers.spare.extend(gone.into_iter().map(|(_, (_, name))| name).filter(|name| name.number == ANY));
    peers.sweep_at = SWEEP_MIN.max(2 * by_id.len());
    by_id.shrink_to(peers.sweep_at);
    peers.by_id = by_id;
}

#[unsafe(no_mangle)]
extern "C" fn mx_get_endpoint_addr(ep: Handle, addr: Pointer<Addr>) -> Code {
    ep.call("mx_get_endpoint_addr", |ep| addr.required().map(|addr| addr.set(ep.addr)))
}

fn decompose(addr: Addr, nic: Pointer<u64>, number: Pointer<u32>) -> Result {
    let name = addr.name()?;
    nic.set(name.nic);
    number.set(name.number);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn mx_decompose_endpoint_addr(addr: Addr, nic: Pointer<u64>, number: Pointer<u32>) -> Code {
    call("mx_decompose_endpoint_addr", None, || decompose(addr, nic, number))
}

#[unsafe(no_mangle)]
extern "C" fn mx_decompose_endpoint_addr2(
    addr: Addr,
    nic: Pointer<u64>,
    number: Pointer<u32>,
    session: Pointer<u32>,
) -> Code {
    call("mx_decompose_endpoint_addr2", None, || {
        decompose(addr, nic, number).map(|()| session.set((addr.session >> 32) as u32))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_set_endpoint_addr_context(addr: Addr, context: Opaque) -> Code {
    call("mx_set_endpoint_addr_context", None, || {
        addr.context()?.inspect(|own| own.store(context.0, Release));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_get_endpoint_addr_context(addr: Addr, context: Pointer<Opaque>) -> Code {
    call("mx_get_endpoint_addr_context", None, || {
        context.required()?.set(Opaque(addr.context()?.map_or(0, |own| own.load(Acquire))));
        Ok(())
    })
}
