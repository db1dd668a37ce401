//! The calls that look for completed requests and for messages, and that give up requests.

use crate::abi::{Pointer, Status, Timeout, length};
use crate::codes::{Code, StatusCode};
use crate::completion::reap;
use crate::endpoint::{Endpoint, Guard, Handle, selector};
use crate::fault::{Fault, Result, ensure, fault};
use crate::peers::addr_of;
use crate::requests::{self, Collector, Kind};
use crate::unexpected;

type Request = Pointer<requests::Handle>;
type Collected = (Status, Option<Box<Fault>>);

#[inline(always)]
fn this(guard: &mut Guard, handle: Request) -> Result<Option<Collected>> {
    let requests = &mut guard.state().requests;
    let slot = requests.find(handle.handle())?;
    Ok(requests[slot].done.then(|| {
        handle.set(requests::Handle::NULL);
        requests.remove(slot)
    }))
}

#[inline(always)]
fn any(guard: &mut Guard, match_info: u64, mask: u64) -> Result<Option<Collected>> {
    selector(match_info, mask)?;
    let requests = &mut guard.state().requests;
    Ok(requests.oldest(match_info, mask).map(|slot| requests.remove(slot)))
}

fn oldest(guard: &mut Guard) -> Result<Option<requests::Handle>> {
    let requests = &guard.state().requests;
    Ok(requests.oldest(0, 0).map(|slot| requests.handle(slot)))
}

fn message(guard: &mut Guard, match_info: u64, mask: u64) -> Result<Option<Status>> {
    Ok(unexpected::probe(guard, &selector(match_info, mask)?).map(|envelope| {
        let (source, len) = (addr_of(guard, envelope.source), length(envelope.len));
        Status { source, match_info: envelope.label.tag, msg_length: len, xfer_length: len, ..Status::default() }
    }))
}

fn buffered(guard: &mut Guard, handle: Request) -> Result<Option<()>> {
    let requests = &guard.state().requests;
    let request = &requests[requests.find(handle.handle())?];
    ensure(matches!(request.kind, Kind::Send), Code::BAD_REQUEST, "the request is not a send")?;
    Ok((request.done || request.copy.is_some()).then_some(()))
}

#[inline(always)]
fn give<T: Copy>(found: Option<T>, out: Pointer<T>, result: Pointer<u32>) {
    result.set(found.is_some().into());
    if let Some(found) = found {
        out.set(found);
    }
}

/// A request that failed is no failure of the call that collects it. The handler is told, and may return `MX_SUCCESS` for it.
#[inline(always)]
fn hand_over(ep: &Endpoint, found: Option<Collected>, out: Pointer<Status>, result: Pointer<u32>) {
    let judged = found.map(|(status, fault)| match fault {
        Some(fault) if fault.report("an MX request failed", ep.on_error) == Code::SUCCESS => {
            Status { code: StatusCode::SUCCESS, ..status }
        }
        _ => status,
    });
    give(judged, out, result);
}

#[unsafe(no_mangle)]
extern "C" fn mx_test(ep: Handle, request: Request, status: Pointer<Status>, result: Pointer<u32>) -> Code {
    ep.call("mx_test", |ep| ep.poll(|guard| this(guard, request)).map(|found| hand_over(ep, found, status, result)))
}

#[unsafe(no_mangle)]
extern "C" fn mx_wait(
    ep: Handle,
    request: Request,
    timeout: Timeout,
    status: Pointer<Status>,
    result: Pointer<u32>,
) -> Code {
    ep.block("mx_wait", |ep| {
        let found = ep.wait(timeout, |guard| match this(guard, request)? {
            None => unexpected::check_not_held(guard, request.handle()).map(|()| None),
            found => Ok(found),
        });
        found.map(|found| hand_over(ep, found, status, result))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_test_any(
    ep: Handle,
    match_info: u64,
    mask: u64,
    status: Pointer<Status>,
    result: Pointer<u32>,
) -> Code {
    ep.call("mx_test_any", |ep| {
        ep.poll(|guard| any(guard, match_info, mask)).map(|found| hand_over(ep, found, status, result))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_wait_any(
    ep: Handle,
    timeout: Timeout,
    match_info: u64,
    mask: u64,
    status: Pointer<Status>,
    result: Pointer<u32>,
) -> Code {
    ep.block("mx_wait_any", |ep| {
        ep.wait(timeout, |guard| any(guard, match_info, mask)).map(|found| hand_over(ep, found, status, result))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_ipeek(ep: Handle, request: Request, result: Pointer<u32>) -> Code {
    ep.call("mx_ipeek", |ep| ep.poll(oldest).map(|found| give(found, request, result)))
}

#[unsafe(no_mangle)]
extern "C" fn mx_peek(ep: Handle, timeout: Timeout, request: Request, result: Pointer<u32>) -> Code {
    ep.block("mx_peek", |ep| ep.wait(timeout, oldest).map(|found| give(found, request, result)))
}

#[unsafe(no_mangle)]
extern "C" fn mx_iprobe(ep: Handle, match_info: u64, mask: u64, status: Pointer<Status>, result: Pointer<u32>) -> Code {
    ep.call("mx_iprobe", |ep| {
        ep.poll(|guard| message(guard, match_info, mask)).map(|found| give(found, status, result))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_probe(
    ep: Handle,
    timeout: Timeout,
    match_info: u64,
    mask: u64,
    status: Pointer<Status>,
    result: Pointer<u32>,
) -> Code {
    ep.block("mx_probe", |ep| {
        ep.wait(timeout, |guard| message(guard, match_info, mask)).map(|found| give(found, status, result))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_ibuffered(ep: Handle, request: Request, result: Pointer<u32>) -> Code {
    ep.call("mx_ibuffered", |ep| {
        ep.poll(|guard| buffered(guard, request)).map(|free| result.set(free.is_some().into()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_buffered(ep: Handle, request: Request, timeout: Timeout, result: Pointer<u32>) -> Code {
    ep.block("mx_buffered", |ep| {
        ep.wait(timeout, |guard| buffered(guard, request)).map(|free| result.set(free.is_some().into()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_cancel(ep: Handle, handle: Request, result: Pointer<u32>) -> Code {
    ep.call("mx_cancel", |ep| {
        let mut guard = ep.core.lock();
        let requests = &guard.state().requests;
        let slot = requests.find(handle.handle())?;
        let (request, context) = (&requests[slot], requests.context(slot));
        let cancelled = match request.kind {
            Kind::Send => return Err(fault(Code::BAD_REQUEST, "a send cannot be cancelled")),
            _ if request.done => false,
            Kind::Receive => guard.state().unexpected.drop_held(slot) || guard.cancel_receive(context),
            Kind::Connect(_) => guard.cancel_connect(context),
        };
        if cancelled {
            guard.state().requests.remove(slot);
            handle.set(requests::Handle::NULL);
        }
        reap(&mut guard);
        result.set(cancelled.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_forget(ep: Handle, handle: Request) -> Code {
    ep.call("mx_forget", |ep| {
        let mut guard = ep.core.lock();
        let requests = &mut guard.state().requests;
        let slot = requests.find(handle.handle())?;
        match requests[slot].done {
            true => requests.discard(slot),
            false => requests[slot].collector = Collector::Nobody,
        }
        handle.set(requests::Handle::NULL);
        Ok(())
    })
}
