//! How the two ends make sure that they are the same user's.
//!
//! Each sends a [`Challenge`]. One that finds the other's socket on its own host goes by that socket's uid, and one
//! that does not asks for proof of the key. The leader proves first, so a stranger gets no proof from a listener.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use emx_core::{Key, key_file, user_key};
use procfs::net::TcpNetEntry;
use serde::{Deserialize, Serialize};

use super::control::{Control, plain};

type Proof = Option<[u8; 32]>;

#[derive(Serialize, Deserialize)]
struct Challenge {
    nonce: [u8; 16],
    wants_proof: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Leader,
    Follower,
}

impl Role {
    /// So that an end's own proof cannot be sent back to it.
    fn purpose(self) -> &'static str {
        if self == Self::Leader { "perf leader" } else { "perf follower" }
    }
}

/// The key is that in `key_file`, or else the user's. Either end's refusal is an error at both.
pub fn check(control: &mut Control, role: Role, key_file: Option<&Path>) -> Result<()> {
    let challenge = challenge(control);
    let own = tell(control, challenge)?;
    let other: Challenge = control.answer()??;
    let (nonces, other_role) = match role {
        Role::Leader => ([own.nonce, other.nonce], Role::Follower),
        Role::Follower => ([other.nonce, own.nonce], Role::Leader),
    };
    let prove =
        || other.wants_proof.then(|| Ok(key(key_file)?.prove(role.purpose(), nonces.as_flattened()))).transpose();
    let verify = |proof: Proof| {
        let holds =
            |key: Key| proof.is_some_and(|proof| key.verify(other_role.purpose(), nonces.as_flattened(), &proof));
        let file = key_file.map_or(user_key::PLACE, |_| "the file of EMX_KEY_FILE");
        ensure!(
            !own.wants_proof || holds(key(key_file)?),
            "the two hosts have different keys; copy {file} from one to the other"
        );
        Ok(())
    };
    if role == Role::Leader {
        tell(control, prove())?;
        verify(control.answer()??)
    } else {
        let verified = verify(control.answer()??);
        tell(control, verified.and_then(|()| prove())).map(drop)
    }
}

/// Sends `outcome` to the other end, whether or not it is an error.
fn tell<T: Serialize>(control: &mut Control, outcome: Result<T>) -> Result<T> {
    let sent = control.reply(outcome.as_ref());
    outcome.and_then(|value| sent.map(|()| value))
}

fn challenge(control: &Control) -> Result<Challenge> {
    let (own, other) = (rustix::process::geteuid().as_raw(), user_at_other_end(control));
    if let Some(other) = other.filter(|&other| other != own) {
        return Err(anyhow!("one end runs as uid {own} and the other as uid {other}; run both as the same user"));
    }
    let mut nonce = [0; 16];
    emx_link::interfaces::random(&mut nonce).context("cannot make a challenge")?;
    Ok(Challenge { nonce, wants_proof: other.is_none() })
}

/// `None` unless the other end's socket is open in this network namespace. One that has been closed has no inode, and
/// is listed as root's.
fn user_at_other_end(control: &Control) -> Option<u32> {
    let is_it = |socket: &TcpNetEntry| {
        (plain(socket.local_address), plain(socket.remote_address)) == (control.remote, control.local)
            && socket.inode != 0
    };
    let mut sockets = procfs::net::tcp().into_iter().chain(procfs::net::tcp6()).flatten();
    sockets.find(is_it).map(|socket| socket.uid)
}

fn key(key_file: Option<&Path>) -> Result<Key> {
    Ok(match key_file {
        Some(path) => key_file::read(path)?,
        None => user_key::load()?.key,
    })
}
