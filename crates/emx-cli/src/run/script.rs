//! Reads a job script for the launchers that it calls. What it works out at run time cannot be seen.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use super::launcher::Launcher;
use super::line::{Line, find_program};

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
/// No more of a file is read.
const SIZE_MAX: u64 = 256 << 10;
/// Commands after which `mpiexec` may be another MPI's.
const CHANGE_PATH: [&str; 8] = ["module", "ml", "source", ".", "conda", "mamba", "micromamba", "spack"];
/// Words that may stand before a command.
const KEYWORDS: [&str; 9] = ["if", "then", "else", "elif", "while", "until", "do", "!", "{"];
const SEPARATORS: [&str; 5] = [";", "&&", "||", "|", "&"];

#[derive(Default)]
pub struct Script {
    /// Its commands that call a launcher.
    pub launches: Vec<Line>,
    /// The variables that it exports or assigns, with their values as they are written.
    pub assignments: Vec<(String, String)>,
    /// The files that it reads into its shell.
    pub sourced: Vec<String>,
    pub may_change_path: bool,
    /// The options in its `#SBATCH` lines.
    pub directives: Vec<OsString>,
}

/// The start of a file, if that is text.
pub fn read_text(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    // Reading a pipe would take its contents from the job.
    std::fs::File::open(path.is_file().then_some(path)?).ok()?.take(SIZE_MAX).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into())
}

fn is_shell(word: impl AsRef<Path>) -> bool {
    SHELLS.iter().any(|shell| word.as_ref().ends_with(shell))
}

impl Script {
    /// The script that a command runs: `./job.sh`, `bash job.sh` or `sh -c TEXT`.
    pub fn of_command(words: &[OsString]) -> Option<Self> {
        let (name, arguments) = words.split_first()?;
        if !is_shell(name) {
            let text = read_text(&find_program(name).unwrap_or_else(|| name.into()))?;
            let interpreter = text.lines().next()?.strip_prefix("#!");
            return interpreter.is_none_or(|line| line.split_whitespace().any(is_shell)).then(|| Self::parse(&text));
        }
        let at = arguments.iter().position(|word| !word.to_string_lossy().starts_with('-'))?;
        let is_inline = arguments[..at].iter().any(|option| option.to_string_lossy().ends_with('c'));
        let text = if is_inline { arguments[at].to_string_lossy().into() } else { read_text(arguments[at].as_ref())? };
        Some(Self::parse(&text))
    }

    pub fn parse(text: &str) -> Self {
        let mut script = Self::default();
        for line in text.replace("\\\n", " ").lines() {
            if let Some(options) = line.strip_prefix("#SBATCH") {
                script.directives.extend(shlex::split(options).into_iter().flatten().map(OsString::from));
            }
            let words = shlex::split(line).unwrap_or_default();
            for command in words.split_inclusive(|word| word.ends_with(';') || SEPARATORS.contains(&&**word)) {
                let words = command.iter().map(|word| word.trim_end_matches(';'));
                let words = words.filter(|word| !word.is_empty() && !SEPARATORS.contains(word));
                script.add(&words.skip_while(|word| KEYWORDS.contains(word)).collect::<Vec<_>>());
            }
        }
        script
    }

    fn add(&mut self, command: &[&str]) {
        let Some(first) = command.first() else { return };
        self.may_change_path |= CHANGE_PATH.contains(first);
        if let ["source" | ".", file, ..] = command {
            self.sourced.push((*file).into());
        }
        let assigned = command.iter().skip_while(|&&word| word == "export").map_while(|word| word.split_once('='));
        for (name, value) in assigned {
            self.may_change_path |= name == "PATH";
            self.assignments.push((name.into(), value.into()));
        }
        if command.iter().any(|word| Launcher::of(word.as_ref(), None).is_some()) {
            let line = Line::parse(command.iter().map(OsString::from).collect());
            self.launches.extend(line.launcher.is_some().then_some(line));
        }
    }
}
