//! Turns the engine's completions into the statuses of requests.

use emx_core::names::Failure;
use emx_core::{Completion, Error, Outcome};

use crate::abi::length;
use crate::codes::{Code, StatusCode};
use crate::connect::end_timeout;
use crate::endpoint::Guard;
use crate::fault::fault;
use crate::peers::addr_of;
use crate::requests::{Kind, Request};

#[inline(always)]
pub fn reap(guard: &mut Guard) {
    while let Some(completion) = guard.next_completion() {
        complete(guard, completion);
    }
}

fn complete(guard: &mut Guard, Completion { context, buffer, outcome }: Completion) {
    let Some(slot) = guard.state().requests.owner(context) else { return };
    match outcome {
        Outcome::Received(envelope) => {
            let source = addr_of(guard, envelope.source);
            let request = &mut guard.state().requests[slot];
            let (status, len) = (&mut request.status, length(envelope.len));
            (status.source, status.match_info) = (source, envelope.label.tag);
            (status.msg_length, status.xfer_length) = (len, len);
            if envelope.len > buffer.size() as u64 {
                truncate(request, buffer.size() as u64);
            }
        }
        Outcome::Sent => {
            let request = &mut guard.state().requests[slot];
            if buffer.size() < request.status.msg_length as usize {
                truncate(request, buffer.size() as u64);
            }
        }
        Outcome::Connected(peer) => guard.state().requests[slot].status.source = addr_of(guard, peer),
        Outcome::Failed(error) => fail(&mut guard.state().requests[slot], &error),
        _ => {}
    }
    if !guard.state().requests.timed.is_empty() {
        end_timeout(guard, slot);
    }
    guard.state().requests.complete(slot);
}

#[cold]
fn truncate(request: &mut Request, taken: u64) {
    let status = &mut request.status;
    (status.code, status.xfer_length) = (StatusCode::TRUNCATED, length(taken));
    let (len, bits) = (status.msg_length, status.match_info);
    let reason = format_args!("a message of {len} bytes, with the match bits {bits:#x}, was truncated to {taken}");
    request.fault = Some(fault(Code::FAILURE, reason));
}

#[cold]
pub fn fail(request: &mut Request, error: &Error) {
    let (status_code, code) = match error {
        Error::Connect(Failure::WrongKey, _) => (StatusCode::BAD_KEY, Code::BAD_CONNECTION_KEY),
        Error::Connect(Failure::HostNotFound, _) => (StatusCode::ENDPOINT_UNKNOWN, Code::NIC_NOT_FOUND),
        Error::Connect(Failure::TimedOut, _) => (StatusCode::ENDPOINT_UNREACHABLE, Code::TIMEOUT),
        Error::Connect(Failure::NoSuchEndpoint, _) | Error::PeerClosed(_) => {
            (StatusCode::ENDPOINT_CLOSED, Code::CONNECTION_FAILED)
        }
        Error::Connect(Failure::Denied, _) | Error::Incompatible(_) => (StatusCode::REJECTED, Code::CONNECTION_FAILED),
        Error::Unreachable(_) => (StatusCode::ENDPOINT_UNREACHABLE, Code::CONNECTION_FAILED),
        // Nothing else cancels a send.
        Error::Cancelled if matches!(request.kind, Kind::Send) => {
            let reason = "the peer was disconnected before it took the message";
            return end(request, StatusCode::ENDPOINT_UNREACHABLE, Code::CONNECTION_FAILED, &reason);
        }
        _ => (StatusCode::ABORTED, Code::FAILURE),
    };
    end(request, status_code, code, error);
}

pub fn end(request: &mut Request, status_code: StatusCode, code: Code, reason: &dyn std::fmt::Display) {
    (request.status.code, request.status.xfer_length, request.fault) = (status_code, 0, Some(fault(code, reason)));
}
