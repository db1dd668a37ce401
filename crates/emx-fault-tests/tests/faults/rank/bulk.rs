//! Many messages, and a very large one.

use emx::{Endpoint, Peer};

use super::{Outcome, TAG, done, pattern, system, verify};

const FLOOD: u64 = 1_000_000;
/// The huge message has this many pieces, one more than 4 GiB has.
const PIECES: usize = 4097;
const PIECE: usize = 1 << 20;

/// All are small enough to be reported sent at once.
fn series_len(nth: usize) -> usize {
    [0, 8, 1000, 30_000][nth % 4]
}

pub fn send_series(endpoint: &Endpoint, peer: Peer, count: usize) -> Outcome {
    done((0..count).try_for_each(|nth| endpoint.send(peer, TAG, pattern(series_len(nth))))?)
}

pub fn receive_series(endpoint: &Endpoint, peer: Peer, count: usize) -> Outcome {
    for nth in 0..count {
        let (result, buffer) = endpoint.post_receive(peer, vec![0; 30_000]).wait();
        verify(&buffer[..result?.len()], series_len(nth))?;
    }
    done(())
}

/// Exchanges `len` bytes with every peer at once.
pub fn all_to_all(endpoint: &Endpoint, peers: &[Peer], len: usize) -> Outcome {
    let receives: Vec<_> = peers.iter().map(|&peer| endpoint.post_receive((peer, TAG), vec![0; len])).collect();
    let sends: Vec<_> = peers.iter().map(|&peer| endpoint.post_send(peer, TAG, pattern(len))).collect();
    for (result, buffer) in receives.into_iter().map(|receive| receive.wait()) {
        verify(&buffer[..result?.len()], len)?;
    }
    done(sends.into_iter().try_for_each(|send| send.wait().0.map(drop))?)
}

fn flood_len(tag: u64) -> usize {
    if tag % 25 == 1 { 32 << 10 } else { 8 }
}

pub fn send_flood(endpoint: &Endpoint, peer: Peer) -> Outcome {
    let sends: Vec<_> = (0..=FLOOD).map(|tag| endpoint.post_send(peer, tag, pattern(flood_len(tag)))).collect();
    done(sends.into_iter().try_for_each(|send| send.wait().0.map(drop))?)
}

/// Takes the last message first.
pub fn receive_flood(endpoint: &Endpoint, peer: Peer) -> Outcome {
    endpoint.receive((peer, FLOOD), &mut [0; 8])?;
    for first in (0..FLOOD).step_by(1000) {
        let receives: Vec<_> =
            (first..first + 1000).map(|tag| endpoint.post_receive(tag, vec![0; flood_len(tag)])).collect();
        for (result, buffer) in receives.into_iter().map(|receive| receive.wait()) {
            verify(&buffer[..result?.len()], buffer.len())?;
        }
    }
    done(())
}

/// The first piece, all those in the middle, and the last, which an offset of 32 bits would put
/// in the first one's place.
fn huge_pieces() -> [&'static [u8]; 3] {
    [0, 1, 2].map(|nth| &pattern(3 * PIECE)[nth * PIECE..][..PIECE])
}

pub fn send_huge(endpoint: &Endpoint, peer: Peer) -> Outcome {
    let [first, middle, last] = huge_pieces();
    let mut pieces = vec![middle; PIECES];
    (pieces[0], pieces[PIECES - 1]) = (first, last);
    done(endpoint.send(peer, TAG, pieces)?)
}

pub fn receive_huge(endpoint: &Endpoint, peer: Peer) -> Outcome {
    let buffer = system::folded_memory(PIECES, PIECE)?;
    let len = endpoint.receive((peer, TAG), &mut *buffer)?.len();
    let whole = len == buffer.len() && [0, 1, PIECES - 1].map(|nth| &buffer[nth * PIECE..][..PIECE]) == huge_pieces();
    if whole { done(()) } else { Err("the wrong bytes arrived".into()) }
}
