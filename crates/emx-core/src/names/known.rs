//! Where this process has found boards. A NIC id says nothing of that, and a broadcast stops at a router.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use emx_wire::Mac;

use super::Identity;
use super::sockets::Way;

/// More than any cluster has, and a few megabytes.
const KNOWN_MAX: usize = 1 << 16;

static KNOWN: Mutex<BTreeMap<[u8; 6], (Identity, Way)>> = Mutex::new(BTreeMap::new());

pub(super) fn remember(identity: &Identity, way: Way) {
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if known.len() >= KNOWN_MAX {
        known.pop_first();
    }
    known.insert(identity.nic.0, (identity.clone(), way));
}

pub(super) fn recall(nic: Mac) -> Option<(Identity, Way)> {
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner).get(&nic.0).cloned()
}
