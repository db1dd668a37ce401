//! Takes a command line apart: wrappers such as `time`, a launcher, its options, and the programs that it starts.
//!
//! What follows a program belongs to that program, and is never taken for an option or a variable.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::launcher::{Arity, Launcher};

/// Programs that run the command among their arguments.
const WRAPPERS: &str = "chrt command env exec ionice nice nohup numactl perf prlimit salloc setarch setpriv setsid \
    stdbuf strace taskset time timeout valgrind";

/// The file that would be run for `name`. Launchers also look in the working folder.
pub fn find_program(name: &OsStr) -> Option<PathBuf> {
    which::which(name).or_else(|_| which::which(Path::new(".").join(name))).ok()
}

pub struct Line {
    pub words: Vec<OsString>,
    pub launcher: Option<Found>,
    /// The launcher's options.
    pub options: Vec<Flag>,
    /// The variables that wrappers and options set.
    pub assignments: Vec<Assignment>,
    /// One for each part between colons. Without a launcher, the command itself.
    pub programs: Vec<Program>,
}

pub struct Found {
    pub kind: Launcher,
    pub at: usize,
    pub path: Option<PathBuf>,
}

pub struct Flag {
    /// Without its dashes.
    pub name: String,
    /// The first, if it has any.
    pub value: Option<Value>,
}

/// The end of a word, or all of it.
pub struct Value {
    pub at: usize,
    pub text: String,
}

pub struct Assignment {
    pub name: String,
    pub value: Value,
}

pub struct Program {
    /// Where its command starts, wrappers included. `None` if that is in doubt.
    pub start: Option<usize>,
    /// The word that names it, after any wrappers, and the end of its arguments.
    pub words: std::ops::Range<usize>,
}

impl Line {
    pub fn parse(words: Vec<OsString>) -> Self {
        let mut line = Self { words, launcher: None, options: vec![], assignments: vec![], programs: vec![] };
        let (at, end) = (line.skip_wrappers(0, line.words.len()), line.words.len());
        let Some(name) = line.words.get(at) else { return line };
        let path = find_program(name);
        let Some(kind) = Launcher::of(name.as_ref(), path.as_deref()) else {
            line.programs.push(Program { start: Some(0), words: at..end });
            return line;
        };
        line.launcher = Some(Found { kind, at, path });
        line.parse_parts(kind, at + 1);
        line
    }

    /// Takes `words` as the arguments of a launcher, as those in a file are.
    pub fn of_arguments(kind: Launcher, words: Vec<OsString>) -> Self {
        let mut line = Self { words, launcher: None, options: vec![], assignments: vec![], programs: vec![] };
        line.parse_parts(kind, 0);
        line
    }

    pub fn kind(&self) -> Option<Launcher> {
        self.launcher.as_ref().map(|launcher| launcher.kind)
    }

    /// The last option with one of these names.
    pub fn option(&self, names: &[&str]) -> Option<&Flag> {
        self.options.iter().rfind(|option| names.contains(&&*option.name))
    }

    fn word(&self, at: usize) -> String {
        self.words.get(at).map(|word| word.to_string_lossy().into()).unwrap_or_default()
    }

    fn parse_parts(&mut self, kind: Launcher, mut at: usize) {
        while at < self.words.len() {
            let end = (at..self.words.len()).find(|&at| self.words[at] == ":").unwrap_or(self.words.len());
            let mut is_sure = true;
            while at < end && self.word(at).starts_with('-') {
                let next = self.word(at + 1);
                let values = match kind.arity(&self.word(at), &next) {
                    Arity::Known(values) => values,
                    Arity::Guessed if next.starts_with('-') => 0,
                    Arity::Guessed if find_program(next.as_ref()).is_none() => 1,
                    Arity::Guessed => {
                        is_sure = false;
                        0
                    }
                };
                self.add_option(kind, at, values.min(end - at - 1));
                at += 1 + values;
            }
            if at < end {
                let start = Some(at).filter(|&at| is_sure && find_program(&self.words[at]).is_some());
                let words = self.skip_wrappers(at, end)..end;
                self.programs.push(Program { start, words });
            }
            at = end + 1;
        }
    }

    fn add_option(&mut self, kind: Launcher, at: usize, values: usize) {
        let word = self.word(at);
        let (name, value) = match word.trim_start_matches('-').split_once('=') {
            Some((name, text)) => (name, Some(Value { at, text: text.into() })),
            None => (word.trim_start_matches('-'), (values > 0).then(|| Value { at: at + 1, text: self.word(at + 1) })),
        };
        let prefix = match name {
            "mca" | "gmca" | "omca" | "gomca" => Some("OMPI_MCA_"),
            "pmixmca" | "gpmixmca" => Some("PMIX_MCA_"),
            "env" | "genv" => Some(""),
            _ => None,
        };
        if let (Some(prefix), 2) = (prefix, values) {
            let value = Value { at: at + 2, text: self.word(at + 2) };
            self.assignments.push(Assignment { name: format!("{prefix}{}", self.word(at + 1)), value });
        } else if values == 1 && !kind.is_slurm() && matches!(name, "env" | "genv" | "x") {
            self.add_assignment(at + 1);
        }
        self.options.push(Flag { name: name.into(), value });
    }

    /// Whether the word is `NAME=VALUE`, in which case it is noted.
    fn add_assignment(&mut self, at: usize) -> bool {
        let word = self.word(at);
        let Some((name, text)) = word.split_once('=') else { return false };
        let is_name = name.chars().all(|letter| letter == '_' || letter.is_ascii_alphanumeric());
        if is_name {
            self.assignments.push(Assignment { name: name.into(), value: Value { at, text: text.into() } });
        }
        is_name
    }

    /// Passes over wrappers, with their arguments, to the first word that names another program.
    fn skip_wrappers(&mut self, start: usize, end: usize) -> usize {
        let mut is_wrapped = false;
        for at in start..end {
            let word = PathBuf::from(&self.words[at]);
            if WRAPPERS.split(' ').any(|wrapper| word.ends_with(wrapper)) {
                is_wrapped = true;
            } else if !self.add_assignment(at) {
                // In `perf stat` and `salloc -p test`, the program is still to come.
                let is_argument = self.words[at] == "stat" || self.words[at] == "test";
                let is_program = !is_argument && find_program(word.as_ref()).is_some();
                if !is_wrapped || is_program || Launcher::of(&word, None).is_some() {
                    return at;
                }
            }
        }
        end
    }
}
