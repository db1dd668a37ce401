//! Progress, on standard error. It is drawn between trials, so it takes no time from them.

use std::io::{IsTerminal, Write, stderr};

const WIDTH: usize = 24;
const CLEAR: &str = "\r\x1b[K";

pub struct Progress {
    command: &'static str,
    done: usize,
    steps: usize,
    terminal: bool,
}

impl Progress {
    pub fn new(command: &'static str, steps: usize) -> Self {
        Self { command, done: 0, steps, terminal: stderr().is_terminal() }
    }

    /// Says what starts now.
    pub fn step(&mut self, what: &str) {
        let bar = "=".repeat(WIDTH * self.done / self.steps);
        self.done += 1;
        let line = if self.terminal {
            format!("{CLEAR}{} [{bar:WIDTH$}] {what}", self.command)
        } else {
            format!("{}: {}/{} {what}\n", self.command, self.done, self.steps)
        };
        _ = stderr().write_all(line.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal {
            _ = stderr().write_all(CLEAR.as_bytes());
        }
    }
}
