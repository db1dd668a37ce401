//! Connecting, disconnecting, and how long to bear with a silent peer.

use std::time::Duration;

use emx_core::PeerId;
use emx_core::names::Target;

use crate::abi::{Opaque, Pointer, Status, Timeout};
use crate::boards::host_with;
use crate::codes::{Code, StatusCode};
use crate::completion::{end, reap};
use crate::endpoint::{Guard, Handle, checked_number};
use crate::fault::{Result, fault};
use crate::peers::Addr;
use crate::requests::{self, Collector, Kind, Slot};

fn target(nic: u64, number: u32, service: u32, timeout: Option<Duration>) -> Result<Box<Target>> {
    Ok(Box::new(Target { host: host_with(nic)?, number: checked_number(number)?, service, timeout, patient: false }))
}

fn start(guard: &mut Guard, slot: Slot) {
    let requests = &guard.state().requests;
    if let Kind::Connect(target) = &requests[slot].kind {
        let (target, context) = (Target::clone(target), requests.context(slot));
        guard.connect(target, context);
    }
}

#[unsafe(no_mangle)]
extern "C" fn mx_connect(ep: Handle, nic: u64, number: u32, key: u32, timeout: Timeout, addr: Pointer<Addr>) -> Code {
    ep.block("mx_connect", |ep| {
        let addr = addr.required()?;
        let mut guard = ep.core.lock();
        let state = guard.state();
        let target = target(nic, number, key, timeout.get().or(state.connect_timeout))?;
        let slot = state.requests.add(Kind::Connect(target), Status::default(), Collector::Caller);
        start(&mut guard, slot);
        drop(guard);
        let ended = ep.wait_until(None, |guard, woken| {
            let requests = &mut guard.state().requests;
            let context = requests.context(slot);
            if requests[slot].done {
                return Ok(Some(requests.remove(slot)));
            }
            if woken && guard.cancel_connect(context) {
                guard.state().requests.remove(slot);
                return Err(fault(Code::TIMEOUT, "mx_wakeup ended the wait"));
            }
            Ok(None)
        })?;
        let (status, failure) = ended.ok_or_else(|| fault(Code::BAD_ENDPOINT, "the endpoint was closed meanwhile"))?;
        failure.map_or(Ok(()), Err).map(|()| addr.set(status.source))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_iconnect(
    ep: Handle,
    nic: u64,
    number: u32,
    key: u32,
    match_info: u64,
    context: Opaque,
    out: Pointer<requests::Handle>,
) -> Code {
    ep.call("mx_iconnect", |ep| {
        let mut guard = ep.core.lock();
        let state = guard.state();
        let beyond = checked_number(number).is_err();
        let target = target(nic, if beyond { 0 } else { number }, key, state.connect_timeout)?;
        let slot = state.requests.post(Kind::Connect(target), Status { match_info, context, ..Status::default() }, out);
        if beyond {
            // In MX it is the peer that says so, and therefore the request that fails.
            let reason = format_args!("{number} is no endpoint number: they end at 65535");
            end(&mut state.requests[slot], StatusCode::BAD_ENDPOINT, Code::BAD_ENDPOINT_ID, &reason);
            state.requests.complete(slot);
            guard.wake();
        } else {
            start(&mut guard, slot);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_disconnect(ep: Handle, addr: Addr) -> Code {
    ep.call("mx_disconnect", |ep| {
        let mut guard = ep.core.lock();
        let peer = guard.state().peers.check(addr)?;
        guard.abandon(peer);
        reap(&mut guard);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_set_request_timeout(ep: Handle, request: requests::Handle, timeout: Timeout) -> Code {
    ep.call("mx_set_request_timeout", |ep| {
        let (mut guard, timeout) = (ep.core.lock(), timeout.get());
        if request.is_null() {
            guard.state().connect_timeout = timeout;
            guard.engine(|engine| engine.set_peer_timeout(timeout));
            return Ok(());
        }
        let requests = &mut guard.state().requests;
        let slot = requests.find(request)?;
        let (context, request) = (requests.context(slot), &mut requests[slot]);
        match &mut request.kind {
            _ if request.done => {}
            Kind::Receive => {}
            Kind::Send => {
                let peer = request.status.source.peer();
                requests.timed.retain(|&(other, ..)| other != slot);
                requests.timed.push((slot, peer, timeout.unwrap_or(Duration::MAX)));
                limit_silence(&mut guard, peer);
            }
            Kind::Connect(target) => {
                target.timeout = timeout;
                if guard.cancel_connect(context) {
                    guard.state().requests.renew(slot);
                    start(&mut guard, slot);
                }
            }
        }
        Ok(())
    })
}

/// As in MX, a send that runs out of time takes the whole peer with it, so the shortest counts.
fn limit_silence(guard: &mut Guard, peer: PeerId) {
    let timed = guard.state().requests.timed.iter().filter(|&&(_, other, _)| other == peer);
    let shortest = timed.map(|&(.., timeout)| timeout).min();
    guard.limit_silence(peer, shortest);
}

/// Lifts the timeout of a request that has completed, if it had one.
#[cold]
pub fn end_timeout(guard: &mut Guard, slot: Slot) {
    let timed = &mut guard.state().requests.timed;
    if let Some(at) = timed.iter().position(|&(other, ..)| other == slot) {
        let (_, peer, _) = timed.swap_remove(at);
        limit_silence(guard, peer);
    }
}
