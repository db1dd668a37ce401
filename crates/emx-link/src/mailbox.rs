//! How `emx stat` asks a process about its endpoints: a pipe to ring, and a file in memory to read.
//!
//! Neither has a name, and both are reached through `/proc/PID/fd`. So the kernel lets in only the
//! same user, network namespaces do not matter, and nothing outlasts the process.

use std::ffi::CString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::sys::{check, context};

/// Begins the file's name, which goes on with the process, and the descriptor and inode of the pipe.
const NAME: &str = "emx-stat1:";
/// A reader takes no more, which is room for some hundred thousand peers.
const TEXT_MAX: u64 = 256 << 20;
const QUESTION: u8 = b'?';

/// The side of the process that is asked.
#[derive(Debug)]
pub struct Mailbox {
    bell: File,
    ringer: File,
    file: File,
}

impl Mailbox {
    /// A mailbox with no text.
    pub fn open() -> io::Result<Self> {
        let failed = context("cannot open the mailbox for `emx stat`");
        let mut ends = [0; 2];
        // SAFETY: `ends` is writable for two descriptors, which are new, so nothing else owns them.
        let [bell, ringer] = unsafe {
            check(libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK)).map_err(&failed)?;
            ends.map(|end| File::from_raw_fd(end))
        };
        let name =
            CString::new(format!("{NAME}{}:{}:{}", std::process::id(), ringer.as_raw_fd(), ringer.metadata()?.ino()))?;
        Ok(Self { bell, ringer, file: crate::sys::memfd(&name, 0).map_err(&failed)? })
    }

    /// Ends a [`Mailbox::wait`], without asking anything.
    pub fn nudge(&self) {
        // A pipe that is full ends the wait as well.
        let _ = (&self.ringer).write(&[0]);
    }

    /// Sleeps until there has been a nudge or a question. Returns whether there was a question.
    pub fn wait(&self) -> io::Result<bool> {
        let mut rings = [0; 256];
        loop {
            crate::wait::sleep(&[std::os::fd::AsFd::as_fd(&self.bell)], None);
            match (&self.bell).read(&mut rings) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(len) => return Ok(rings[..len].contains(&QUESTION)),
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Replaces the text. `serial` is new each time, and above 0. The caller blocks `SIGXFSZ`.
    pub fn post(&self, serial: u64, text: &str) -> io::Result<()> {
        // The serial comes last, and reads as 0 until then.
        self.file.set_len(0)?;
        self.file.write_all_at(text.as_bytes(), size_of::<u64>() as u64)?;
        self.file.write_all_at(&serial.to_ne_bytes(), 0)
    }
}

/// Another process's mailbox.
#[derive(Debug)]
pub struct Caller {
    ringer: File,
    file: File,
}

impl Caller {
    /// The mailboxes of a process: one for each copy of emx in it, as a rule. `own_pid` is the id that
    /// it knows itself by, which leaves out those that it has from a parent.
    pub fn all_of(pid: u32, own_pid: u32) -> io::Result<Vec<Self>> {
        let folder = PathBuf::from(format!("/proc/{pid}/fd"));
        let (name, mut found) = (format!("/memfd:{NAME}{own_pid}:"), Vec::new());
        for path in fs::read_dir(&folder)?.flatten().map(|entry| entry.path()) {
            match fs::read_link(&path).and_then(|target| Self::at(&folder, &name, &path, &target)) {
                Ok(caller) => found.push(caller),
                // The process may close any descriptor at any time.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(found)
    }

    fn at(folder: &Path, name: &str, path: &Path, target: &Path) -> io::Result<Self> {
        let pipe = || {
            let (fd, inode) = target.to_str()?.strip_prefix(name)?.split_once(':')?;
            Some((fd.parse::<u32>().ok()?, inode.trim_end_matches(" (deleted)").parse::<u64>().ok()?))
        };
        let (fd, inode) = pipe().ok_or(io::ErrorKind::NotFound)?;
        let pipe = PathBuf::from(format!("pipe:[{inode}]"));
        Ok(Self {
            file: reopen(path, target, OpenOptions::new().read(true))?,
            ringer: reopen(&folder.join(fd.to_string()), &pipe, OpenOptions::new().write(true))?,
        })
    }

    /// Asks for a new text. It never blocks.
    pub fn ask(&self) {
        let _ = (&self.ringer).write(&[QUESTION]);
    }

    /// Changes with the text. It is 0 while there is none.
    pub fn serial(&self) -> u64 {
        let mut serial = [0; size_of::<u64>()];
        self.file.read_exact_at(&mut serial, 0).map_or(0, |()| u64::from_ne_bytes(serial))
    }

    /// The text and its serial, unless it is being replaced.
    pub fn read(&self) -> Option<(u64, Vec<u8>)> {
        let serial = Some(self.serial()).filter(|&serial| serial > 0)?;
        let len = self.file.metadata().ok()?.len().checked_sub(size_of::<u64>() as u64)?;
        let mut text = vec![0; len.min(TEXT_MAX) as usize];
        self.file.read_exact_at(&mut text, size_of::<u64>() as u64).ok()?;
        (self.serial() == serial).then_some((serial, text))
    }
}

/// Opens a descriptor of another process, if it leads to `target`. Its number may have gone to one
/// of the application's files meanwhile, which must not be so much as opened.
fn reopen(path: &Path, target: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let pinned = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)?;
    let own = format!("/proc/self/fd/{}", pinned.as_raw_fd());
    if fs::read_link(&own)? != target {
        return Err(io::ErrorKind::NotFound.into());
    }
    match options.custom_flags(libc::O_NONBLOCK).open(own) {
        // A pipe whose reader has gone.
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Err(io::ErrorKind::NotFound.into()),
        opened => opened,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_heard_and_a_text_is_read_whole_or_not_at_all() {
        let mailbox = Mailbox::open().unwrap();
        let pid = std::process::id();
        assert!(Caller::all_of(pid, pid + 1).unwrap().is_empty());
        let [caller] = &Caller::all_of(pid, pid).unwrap()[..] else { panic!("not one mailbox") };
        assert_eq!(caller.read(), None);
        mailbox.nudge();
        assert!(!mailbox.wait().unwrap());
        // Far more than the pipe holds, as when a stopped process is watched for long.
        (0..100_000).for_each(|_| caller.ask());
        assert!(mailbox.wait().unwrap());

        let text = |serial: u64| serial.to_string().repeat(1000 + serial as usize % 7 * 3000);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (1..=500).for_each(|serial| mailbox.post(serial, &text(serial)).unwrap()));
            while !writer.is_finished() {
                assert!(caller.read().is_none_or(|(serial, read)| read == text(serial).as_bytes()));
            }
        });
        assert_eq!(caller.read(), Some((500, text(500).into())));
    }
}
