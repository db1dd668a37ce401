//! Where this process has found boards. A NIC id says nothing of that, and a broadcast stops at a router.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use emx_wire::Mac;

use super::Identity;
use super::way::Way;

/// More than any cluster has, and a few megabytes.
const CACHED_MAX: usize = 1 << 16;

#[derive(Clone)]
pub(super) struct CachedBoard {
    pub identity: Identity,
    pub way: Way,
    /// Whether the user chose that way, by a host's name or address.
    pub is_chosen: bool,
}

static CACHE: Mutex<BTreeMap<[u8; 6], CachedBoard>> = Mutex::new(BTreeMap::new());

pub(super) fn insert(board: CachedBoard) {
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if cache.len() >= CACHED_MAX {
        cache.pop_first();
    }
    cache.insert(board.identity.nic.0, board);
}

pub(super) fn get(nic: Mac) -> Option<CachedBoard> {
    CACHE.lock().unwrap_or_else(PoisonError::into_inner).get(&nic.0).cloned()
}
