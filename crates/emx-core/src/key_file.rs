//! The file that `EMX_KEY_FILE` names.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use emx_proto::Key;

/// Far more than a key and any white space around it.
const SIZE_MAX: u64 = 4096;

/// Why there is no key to be had from a file. It never shows what the file holds.
#[derive(Debug, thiserror::Error)]
#[error("EMX_KEY_FILE={path:?} {fault}")]
pub struct KeyFileError {
    path: PathBuf,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("cannot be read: {0}; make it with `emx keygen`, and copy it to every host")]
    Unreadable(#[from] io::Error),
    #[error("is not a regular file")]
    Irregular,
    #[error("is open to other users (mode {0:04o}); `chmod 600` it, or make a new key if they may have read it")]
    Exposed(u32),
    #[error("does not hold a key, which is \"emx-key:\" and 64 hexadecimal digits; make one with `emx keygen`")]
    Malformed,
}

/// Writes a new key to a file that does not exist yet, for its owner alone.
pub fn create(path: &Path) -> io::Result<()> {
    let mut bytes = [0; Key::LEN];
    emx_link::interfaces::random(&mut bytes)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let written = writeln!(file, "{}", Key::new(bytes).reveal()).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = fs::remove_file(path))
}

/// Checks the file as an open would.
pub fn check(path: &Path) -> Result<(), KeyFileError> {
    read(path).map(drop)
}

/// The key that the file holds.
pub fn read(path: &Path) -> Result<Key, KeyFileError> {
    try_read(path).map_err(|fault| KeyFileError { path: path.into(), fault })
}

pub(crate) fn try_read(path: &Path) -> Result<Key, Fault> {
    // Opening a pipe would otherwise wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    let mode = metadata.permissions().mode() & 0o7777;
    if !metadata.is_file() {
        return Err(Fault::Irregular);
    } else if mode & 0o077 != 0 {
        return Err(Fault::Exposed(mode));
    }
    let mut bytes = Vec::new();
    file.take(SIZE_MAX + 1).read_to_end(&mut bytes)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Key::parse(&text).filter(|_| bytes.len() as u64 <= SIZE_MAX).ok_or(Fault::Malformed)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub struct Folder(pub PathBuf);

    impl Folder {
        pub fn new(name: &str) -> Self {
            let path = std::env::temp_dir().join(format!("emx-key-{name}-{}", std::process::id()));
            fs::create_dir(&path).unwrap();
            Self(path)
        }

        fn with(&self, contents: &[u8], mode: u32) -> Result<Key, String> {
            let path = self.0.join("key");
            let _ = fs::remove_file(&path);
            fs::write(&path, contents).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            read(&path).map_err(|error| error.to_string())
        }
    }

    impl Drop for Folder {
        fn drop(&mut self) {
            let _ = fs::remove_dir_all(&self.0);
        }
    }

    /// The text is as release 0.1.0 wrote it, and must open for ever.
    #[test]
    fn a_key_file_of_the_first_release_opens() {
        let file = b"emx-key:00070e151c232a31383f464d545b626970777e858c939aa1a8afb6bdc4cbd2d9\n";
        assert_eq!(Folder::new("first").with(file, 0o600), Ok(Key::new(std::array::from_fn(|at| 7 * at as u8))));
    }

    #[test]
    fn a_key_is_read_however_an_editor_saved_it() {
        let (folder, key) = (Folder::new("good"), Key::new([0xab; Key::LEN]));
        let saved = format!("\u{feff} {}\r\n", key.reveal());
        let wide = |unit: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(unit).collect();
        for contents in [saved.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(folder.with(&contents, 0o400), Ok(key.clone()));
        }
    }

    #[test]
    fn each_fault_of_a_file_is_named_and_the_key_is_not() {
        let (folder, text) = (Folder::new("bad"), Key::new([0xab; Key::LEN]).reveal());
        for mode in [0o640, 0o604, 0o620] {
            assert!(folder.with(text.as_bytes(), mode).unwrap_err().contains(&format!("mode 0{mode:o}")));
        }
        let hidden_tail = format!("{text}{:5000}", "") + "more";
        for contents in [&b""[..], b"\xff", &text.as_bytes()[..70], hidden_tail.as_bytes()] {
            let error = folder.with(contents, 0o600).unwrap_err();
            assert!(error.contains("does not hold a key") && !error.contains("abab"), "{error}");
        }
        let pipe = folder.0.join("pipe");
        assert!(read(&pipe).unwrap_err().to_string().contains("cannot be read: No such file"));
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        for path in [&pipe, &folder.0] {
            assert!(read(path).unwrap_err().to_string().contains("not a regular file"));
        }
    }
}
