//! `mx_get_info`.

use emx_core::{Counters, EAGER_MAX};

use crate::abi::{Array, MAX_STR_LEN, OutBytes};
use crate::boards;
use crate::codes::Code;
use crate::endpoint::{self, Endpoint, Handle, NUMBERS};
use crate::fault::{Result, call, fault};

/// A message of this size always travels within its envelope.
const INLINE_MAX: u32 = 1024;
const NET_ETHER: u32 = 1;
const SPEED_OPEN_MX: u32 = 2;

#[unsafe(no_mangle)]
extern "C" fn mx_get_info(ep: Handle, key: u32, given: Array<u8>, given_len: u32, out: OutBytes, size: u32) -> Code {
    let ep = ep.get();
    call("mx_get_info", ep.and_then(|ep| ep.on_error), || {
        let board = || match ep {
            Some(ep) => ep.record.board.into(),
            None => match given.get(given_len) {
                Some(&[a, b, c, d, ..]) => u32::from_ne_bytes([a, b, c, d]),
                // Open-MX also takes the number as one byte.
                Some(&[number]) => number.into(),
                _ => 0,
            },
        };
        out.fill(size as usize, &answer(ep, key, board, size as usize)?)
    })
}

fn answer(ep: Option<&Endpoint>, key: u32, board: impl Fn() -> u32, room: usize) -> Result<Vec<u8>> {
    // A string that does not fit is cut short.
    let string = |text: &str| Ok(text.bytes().take(room.saturating_sub(1)).chain([0]).collect());
    let labels = || Counters::default().named().map(|(name, _)| name);
    let number = match key {
        1 => boards::all()?.len() as u32,
        2 => {
            let nics = boards::all()?.into_iter().map(|board| board.nic.to_bits());
            return Ok(nics.chain([0]).flat_map(u64::to_ne_bytes).collect());
        }
        3 => NUMBERS,
        // Only memory limits the count of requests.
        4 => u32::MAX,
        5 => labels().count() as u32,
        6 => return Ok(labels().flat_map(|label| label.bytes().chain([0; MAX_STR_LEN]).take(MAX_STR_LEN)).collect()),
        7 => return Ok(counters(ep, board())?.into_iter().flat_map(u32::to_ne_bytes).collect()),
        8 => return string(concat!("emx ", env!("CARGO_PKG_VERSION"))),
        9 => return string(&boards::board(board())?.name),
        10 => return string(&format!("{:012x}", boards::board(board())?.nic.to_bits())),
        // A board is one interface.
        11 => 1,
        12 => INLINE_MAX,
        13 => EAGER_MAX as u32,
        14 => numa_node(&boards::board(board())?.name).unwrap_or(u32::MAX),
        15 => NET_ETHER,
        16 => SPEED_OPEN_MX,
        _ => return Err(fault(Code::BAD_INFO_KEY, format_args!("no information has the key {key}"))),
    };
    Ok(number.to_ne_bytes().into())
}

/// The endpoint's, or else the sums for those that this process has open on the board. They wrap.
fn counters(ep: Option<&Endpoint>, board: u32) -> Result<Vec<u32>> {
    let mut sums = vec![0u32; Counters::default().named().count()];
    let mut add = |ep: &Endpoint| {
        for (sum, (_, value)) in sums.iter_mut().zip(ep.core.lock().counters().named()) {
            *sum = sum.wrapping_add(value as u32);
        }
    };
    match ep {
        Some(ep) => add(ep),
        None => {
            boards::board(board)?;
            endpoint::all().iter().filter(|ep| u32::from(ep.record.board) == board).for_each(|ep| add(ep));
        }
    }
    Ok(sums)
}

fn numa_node(interface: &str) -> Option<u32> {
    std::fs::read_to_string(format!("/sys/class/net/{interface}/device/numa_node")).ok()?.trim().parse().ok()
}
