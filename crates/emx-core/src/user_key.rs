//! The key by which a user's processes on different hosts know each other: `~/.emx/user-key`.
//!
//! It has the form of a key file. Unlike the key of `EMX_KEY_FILE`, it encrypts no message.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use emx_link::{interfaces, local};
use emx_proto::Key;

use crate::key_file::{self, Fault};

/// Where the key is, for messages about another host.
pub const PLACE: &str = "~/.emx/user-key";

/// The user's key.
#[derive(Clone, Debug)]
pub struct UserKey {
    /// The file that it is from.
    pub path: PathBuf,
    /// The key. [`Key::prove`] shows that one has it.
    pub key: Key,
}

/// Why the user has no key. It never shows what the file holds.
#[derive(Debug, thiserror::Error)]
pub enum UserKeyError {
    /// Neither `HOME` nor the user database names a home folder.
    #[error("there is no home folder for the user's key, {PLACE}; set HOME")]
    NoHome,
    /// The file cannot be made, or is of no use.
    #[error("the user's key {0:?} {1}")]
    File(PathBuf, String),
}

/// Reads the user's key, and makes it first if there is none. Any number of processes, on any hosts that share the
/// home folder, can do so at once and get the same key.
pub fn load() -> Result<UserKey, UserKeyError> {
    load_under(&std::env::home_dir().filter(|home| home.is_absolute()).ok_or(UserKeyError::NoHome)?)
}

fn load_under(home: &Path) -> Result<UserKey, UserKeyError> {
    let path = home.join(".emx/user-key");
    let unfit = |why: String| UserKeyError::File(path.clone(), why);
    if !path.exists() {
        make(home, &path)
            .map_err(|error| unfit(format!("cannot be made: {error}; set HOME to a folder of this user's")))?;
    }
    // Root can read a key that another user has put there.
    if let Some(owner) = owner(&path).ok().filter(|&owner| owner != local::effective_user()) {
        return Err(unfit(format!("belongs to uid {owner}; set HOME to a folder of this user's")));
    }
    match key_file::try_read(&path) {
        Ok(key) => Ok(UserKey { path, key }),
        Err(Fault::Unreadable(error)) => Err(unfit(format!("cannot be read: {error}"))),
        Err(Fault::Malformed) => Err(unfit("does not hold a key; copy it again, or remove it for a new one".into())),
        Err(fault) => Err(unfit(fault.to_string())),
    }
}

fn owner(path: &Path) -> io::Result<u32> {
    Ok(fs::metadata(path)?.uid())
}

/// The key is written whole under another name and then linked, which is atomic on NFS too and replaces nothing.
fn make(home: &Path, path: &Path) -> io::Result<()> {
    // Under `sudo -E`, root would leave a key that the folder's owner cannot read.
    if ![0, local::effective_user()].contains(&owner(home)?) {
        return Err(io::Error::other("the home folder is another user's"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(home))?;
    let mut unique = [0; 8];
    interfaces::random(&mut unique)?;
    let draft = path.with_extension(format!("{:016x}", u64::from_ne_bytes(unique)));
    key_file::create(&draft)?;
    let linked = fs::hard_link(&draft, path);
    let _ = fs::remove_file(&draft);
    // Another process was first, or NFS has repeated this one's request.
    linked.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::sync::Barrier;

    use super::*;
    use crate::key_file::tests::Folder;

    #[test]
    fn all_who_make_it_at_once_get_the_same_key_and_leave_one_private_file() {
        let (home, start) = (Folder::new("race"), Barrier::new(8));
        let load = || {
            start.wait();
            load_under(&home.0).unwrap().key
        };
        let keys = std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(load)).map(|it| it.join().unwrap()));
        let UserKey { path, key } = load_under(&home.0).unwrap();
        assert!(keys.iter().all(|other| *other == key));
        let folder = path.parent().unwrap();
        assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
        assert_eq!([folder, &path].map(|path| fs::metadata(path).unwrap().mode() & 0o777), [0o700, 0o600]);
        assert_ne!(load_under(&Folder::new("other").0).unwrap().key, key);
    }

    #[test]
    fn a_key_of_no_use_is_named_and_never_replaced() {
        let home = Folder::new("unfit");
        let (path, error) = (load_under(&home.0).unwrap().path, || load_under(&home.0).unwrap_err().to_string());
        fs::write(&path, "emx-key:12").unwrap();
        assert!(error().contains("/.emx/user-key\" does not hold a key"), "{}", error());
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(error().contains("mode 0644"), "{}", error());
        assert!(load_under(&home.0.join("absent")).unwrap_err().to_string().contains("cannot be made"));
        if local::effective_user() == 0 {
            std::os::unix::fs::chown(&path, Some(54_321), None).unwrap();
            assert!(error().contains("belongs to uid 54321"), "{}", error());
            fs::remove_file(&path).unwrap();
            std::os::unix::fs::chown(&home.0, Some(54_321), None).unwrap();
            assert!(error().contains("another user's") && !path.exists(), "{}", error());
        }
    }
}
