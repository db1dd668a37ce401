//! All that can be seen of a job before it starts: its command line, its script, and its MPIs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::hydra;
use super::launcher::Launcher;
use super::line::{Line, Program, find_program};
use super::mpi::{Kind, Mpi};
use super::script::Script;

/// So many words of a rank's command are tried as its program, which a script may have among its arguments.
const WORDS_TRIED: usize = 8;
/// So many of a script's launches are examined.
const LAUNCHES_TRIED: usize = 8;

pub struct Job {
    pub line: Line,
    /// The arguments in the file that Hydra reads besides.
    pub config: Option<Line>,
    /// The shell script that the command runs or submits.
    pub script: Option<Script>,
    /// Empty where no MPI can be seen.
    pub uses: Vec<Use>,
}

/// A part of the job, and its MPI.
pub struct Use {
    pub mpi: Mpi,
    /// The program that is linked to it, unless only a launcher or a Python suggests it.
    pub program: Option<PathBuf>,
    /// Where that part's command starts in [`Job::line`], if it is there.
    pub start: Option<usize>,
}

impl Job {
    pub fn examine(words: Vec<OsString>) -> Self {
        let line = Line::parse(words);
        let config = hydra::config(&line);
        let script = match (line.kind(), line.option(&["wrap"]).and_then(|wrap| wrap.value.as_ref())) {
            (Some(Launcher::Sbatch), Some(text)) => Some(Script::parse(&text.text)),
            (None | Some(Launcher::Sbatch), _) => {
                line.programs.first().and_then(|program| Script::of_command(&line.words[program.words.clone()]))
            }
            _ => None,
        };
        let unplaced = |found: Use| Use { start: None, ..found };
        let mut uses = if line.kind() == Some(Launcher::Sbatch) { Vec::new() } else { linked(&line) };
        uses.extend(config.iter().flat_map(linked).map(unplaced));
        if let Some(script) = &script {
            // Its arguments may name the program, but a launcher in it is what starts that.
            uses = uses.into_iter().map(unplaced).collect();
            for launch in script.launches.iter().take(LAUNCHES_TRIED) {
                let mut found = linked(launch);
                if found.is_empty() && uses.is_empty() && !script.may_change_path {
                    found.extend(of_launcher(launch));
                }
                uses.extend(found.into_iter().map(unplaced));
            }
        } else if uses.is_empty() {
            uses.extend(of_launcher(&line));
        }
        Self { line, config, script, uses }
    }

    pub fn mpis(&self) -> impl Iterator<Item = &Mpi> {
        self.uses.iter().map(|found| &found.mpi)
    }

    pub fn has(&self, kind: &Kind) -> bool {
        self.mpis().any(|mpi| mpi.kind == *kind)
    }

    /// Whether the job is sure to use only MPIs that pass `test`. A script may always start another.
    pub fn only_uses(&self, test: impl Fn(&Mpi) -> bool) -> bool {
        self.script.is_none() && !self.uses.is_empty() && self.mpis().all(test)
    }
}

/// The MPIs that the line's programs would load.
fn linked(line: &Line) -> Vec<Use> {
    let of_program = |program: &Program| {
        let mut files =
            line.words[program.words.clone()].iter().take(WORDS_TRIED).filter_map(|word| find_program(word));
        // A Python's arguments are not what a rank runs.
        files.find_map(|file| match is_python(&file) {
            true => Some(Mpi::of_python(&file).map(|mpi| Use { mpi, program: None, start: program.start })),
            false => Some(Some(Use { mpi: Mpi::of_program(&file)?, program: Some(file), start: program.start })),
        })?
    };
    line.programs.iter().filter_map(of_program).collect()
}

fn is_python(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"))
}

/// The launcher's own MPI. srun has none, so there it is that of the `mpiexec` on `PATH`.
fn of_launcher(line: &Line) -> Option<Use> {
    let launcher = line.launcher.as_ref()?;
    let path =
        if launcher.kind == Launcher::Srun { find_program("mpiexec".as_ref())? } else { launcher.path.clone()? };
    Some(Use { mpi: Mpi::of_launcher(Launcher::of(&path, Some(&path))?, &path)?, program: None, start: None })
}
