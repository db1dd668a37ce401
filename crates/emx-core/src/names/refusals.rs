//! What a seeker tells its user of a listener that turns it away.

use emx_wire::lookup::Rebuff;

use super::sockets::Sockets;
use super::way::Way;
use crate::user_key::PLACE;

const SHARE: &str = "set EMX_ALLOW at both ends, or give both the same EMX_KEY_FILE";
const SAME_KEY: &str = "EMX_KEY_FILE must name the same key at both ends";

/// The rest of a sentence that begins with the listener.
pub(super) fn explain(why: Rebuff, way: Way, sockets: &Sockets) -> String {
    match why {
        Rebuff::KeyWanted => format!("has a key file, and this endpoint has none; {SAME_KEY}"),
        Rebuff::NoKey => format!("has no key file, and this endpoint has one; {SAME_KEY}"),
        Rebuff::OtherKey => format!("has another key file; {SAME_KEY}"),
        Rebuff::Distant => "takes no callers from this network; see EMX_ALLOW and EMX_INTERFACES there".into(),
        Rebuff::NoUserKey => format!("could not load its user's key, {PLACE}, and says why on its standard error"),
        Rebuff::Stranger | Rebuff::OtherUser if way == Way::Local => {
            format!("is another user's; to meet other users of this host, {SHARE}")
        }
        Rebuff::Stranger | Rebuff::OtherUser => {
            format!("is not known to be this user's: {}; if it is another user's, {SHARE}", how_to_share_key(sockets))
        }
    }
}

pub(super) fn how_to_share_key(sockets: &Sockets) -> String {
    match sockets.user_key() {
        Ok(user) => format!(
            "where the two hosts share no home folder, copy {PLACE} from there to {:?} here, as with `scp -p`",
            user.path
        ),
        Err(error) => error.to_string(),
    }
}

/// Whether the two ends differ over the key file, and not over who may call.
pub(super) fn is_about_key_files(why: Rebuff) -> bool {
    matches!(why, Rebuff::KeyWanted | Rebuff::NoKey | Rebuff::OtherKey)
}

pub(super) fn other_version(version: u8) -> String {
    let own = emx_wire::VERSION;
    format!("speaks wire version {version}, and this emx speaks version {own}; run the same emx on every host")
}
