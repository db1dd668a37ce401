//! The running test again, in a process of its own that inherits the namespace.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use emx::Address;

use super::CHILD;

/// Ends the process when dropped, so that a failed test leaves none.
pub struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

/// In a child, the part that it is to play.
pub fn role() -> Option<String> {
    std::env::var(CHILD).ok()
}

/// In a child, the next line from its parent.
pub fn hear() -> String {
    std::io::stdin().lines().next().unwrap().unwrap()
}

/// In a child, stops the process until its parent resumes it.
pub fn stop() {
    // SAFETY: the call takes no pointers.
    unsafe { libc::raise(libc::SIGSTOP) };
}

/// In a child, ends the process with no exit handlers run.
pub fn vanish() -> ! {
    // SAFETY: the call takes no pointers.
    unsafe { libc::_exit(0) }
}

impl Process {
    pub fn start(role: &str) -> Self {
        let mut command = emx_testkit::this_program();
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).env(CHILD, role);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn tell(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The next address that it prints on a line of its own.
    pub fn address(&mut self) -> Address {
        (&mut self.output).lines().find_map(|line| line.unwrap().parse().ok()).unwrap()
    }

    pub fn wait_until_stopped(&self) {
        let mut status = 0;
        // SAFETY: `status` is writable.
        unsafe { libc::waitpid(self.child.id() as _, &mut status, libc::WUNTRACED) };
        assert!(libc::WIFSTOPPED(status));
    }

    pub fn resume(&self) {
        // SAFETY: the call takes no pointers.
        unsafe { libc::kill(self.child.id() as _, libc::SIGCONT) };
    }

    pub fn succeeds(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
