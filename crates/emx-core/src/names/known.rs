//! Where this process has found boards. A NIC id says nothing of that, and a broadcast stops at a router.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use emx_wire::Mac;

use super::Identity;
use super::way::Way;

/// More than any cluster has, and a few megabytes.
const KNOWN_MAX: usize = 1 << 16;

#[derive(Clone)]
pub(super) struct Known {
    pub identity: Identity,
    pub way: Way,
    /// Whether the user chose that way, by a host's name or address.
    pub is_chosen: bool,
}

static KNOWN: Mutex<BTreeMap<[u8; 6], Known>> = Mutex::new(BTreeMap::new());

pub(super) fn remember(board: Known) {
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if known.len() >= KNOWN_MAX {
        known.pop_first();
    }
    known.insert(board.identity.nic.0, board);
}

pub(super) fn recall(nic: Mac) -> Option<Known> {
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner).get(&nic.0).cloned()
}
