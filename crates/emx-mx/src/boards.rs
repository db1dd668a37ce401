//! Boards, NIC ids and host names.

use std::time::Duration;

use emx_core::Error;
use emx_core::names::{self, Board, Failure, Host, Identity, Mac};

use crate::abi::{MAX_HOSTNAME_LEN, OutBytes, Pointer, Text};
use crate::codes::Code;
use crate::fault::{Result, call, fault};
use crate::library::settings;

/// A host answers only once it has an open endpoint, so this allows for programs started together.
const LOOKUP_MAX: Duration = Duration::from_secs(10);

pub fn all() -> Result<Vec<Board>> {
    names::boards(&settings()?).map_err(|error| fault(Code::NO_DEV, format_args!("cannot list interfaces: {error}")))
}

pub fn board(number: u32) -> Result<Board> {
    let unknown = || format!("this host has no board {number}; `emx info` lists its interfaces");
    all()?.into_iter().nth(number as usize).ok_or_else(|| fault(Code::BOARD_UNKNOWN, unknown()))
}

pub fn host_with(nic: u64) -> Result<Host> {
    match nic >> 48 {
        0 => Ok(Host::nic(Mac::from_bits(nic))),
        _ => Err(fault(Code::NIC_NOT_FOUND, format_args!("{nic:#x} is no NIC id, which has 48 bits"))),
    }
}

fn identify(host: &Host, missing: Code) -> Result<Identity> {
    let settings = settings()?;
    let timeout = settings.peer_timeout.map_or(LOOKUP_MAX, |timeout| timeout.min(LOOKUP_MAX));
    names::identify(&settings, host, timeout).map_err(|error| match error {
        Error::Connect(Failure::Denied, _) => fault(Code::NO_PERM, error),
        _ => fault(missing, error),
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_board_number_to_nic_id(number: u32, nic: Pointer<u64>) -> Code {
    call("mx_board_number_to_nic_id", None, || {
        nic.required()?.set(board(number)?.nic.to_bits());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_nic_id_to_board_number(nic: u64, number: Pointer<u32>) -> Code {
    call("mx_nic_id_to_board_number", None, || {
        let found = all()?.iter().position(|board| board.nic.to_bits() == nic);
        let unknown = || fault(Code::BOARD_UNKNOWN, format_args!("no board of this host has the NIC id {nic:#x}"));
        number.required()?.set(found.ok_or_else(unknown)? as u32);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_hostname_to_nic_id(name: Text, nic: Pointer<u64>) -> Code {
    call("mx_hostname_to_nic_id", None, || {
        let name = name.get().ok_or_else(|| fault(Code::BAD_HOSTNAME_ARGS, "the name is NULL, or is not UTF-8"))?;
        let host = name.parse().map_err(|error| fault(Code::BAD_HOSTNAME_ARGS, format_args!("{name:?}: {error}")))?;
        nic.required()?.set(identify(&host, Code::HOST_NOT_FOUND)?.nic.to_bits());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_nic_id_to_hostname(nic: u64, name: OutBytes) -> Code {
    call("mx_nic_id_to_hostname", None, || {
        let Identity { host, board, .. } = identify(&host_with(nic)?, Code::NIC_NOT_FOUND)?;
        name.fill(MAX_HOSTNAME_LEN, format!("{host}:{board}\0").as_bytes())
    })
}
