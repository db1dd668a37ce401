//! `emx doctor`: finds what would stop or slow emx, and prints the commands that would mend it.
//!
//! It changes nothing.

mod card;
mod firewall;
mod kernel;
mod remote;
mod software;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::{info, show};

#[derive(clap::Args)]
#[command(after_help = "\
Run it as the user who runs the jobs, with their EMX_* settings. It changes nothing.
With HOST it also tries the way there, through any firewall: first run `emx ping --listen` on HOST.

Exit status: 0 if emx can work, even if it could be faster; 1 if there is a problem; 2 for bad arguments.")]
pub struct Args {
    #[command(flatten)]
    remote: remote::Args,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// It cannot be found out here, or by this user.
    Unknown,
    /// emx works, but could be faster, or may fail in some jobs.
    Advice,
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    text: String,
    /// Commands for a shell.
    mend: Vec<String>,
}

/// A check, by its name.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn finds(self, status: Status, text: impl Into<String>) -> Finding {
        Finding { check: self.0, status, text: text.into(), mend: Vec::new() }
    }
}

impl Finding {
    fn mend(mut self, command: impl Into<String>) -> Self {
        self.mend.push(command.into());
        self
    }
}

#[derive(Serialize)]
struct Diagnosis {
    ok: bool,
    checks: Vec<Finding>,
}

pub fn run(Args { remote, json }: Args) -> Result<ExitCode> {
    let (settings, mut checks) = software::settings();
    let (host, root) = (info::Host::survey(&settings)?, Path::new("/"));
    checks.extend([software::endpoint(&settings), kernel::privileges(), kernel::batches(&host)]);
    checks.extend([kernel::buffers(root), kernel::neighbours(root, &kernel::subnets(&host))]);
    checks.push(kernel::conntrack(root, std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64)));
    checks.extend(card::all(root, &host));
    checks.extend(software::mpis());
    checks.extend(remote::check(&remote, &settings, &host));
    let diagnosis = Diagnosis { ok: checks.iter().all(|each| each.status != Status::Problem), checks };
    show::report(&diagnosis, json, text)?;
    Ok(if diagnosis.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn text(Diagnosis { checks, .. }: &Diagnosis) -> String {
    let mut text = String::new();
    for Finding { check, status, text: found, mend } in checks {
        text += &format!("{:9}{check:12}{found}\n", format!("{status:?}").to_lowercase());
        text.extend(mend.iter().map(|command| format!("{:23}{command}\n", "")));
    }
    let total = |status| checks.iter().filter(|each| each.status == status).count() as u64;
    let (problems, advice) =
        (show::count(total(Status::Problem), "problem"), show::count(total(Status::Advice), "piece"));
    text + &format!("\n{problems}, and {advice} of advice. Nothing was changed.\n")
}

/// A file of `/proc` or `/sys`, below `root`, which tests move.
fn read(root: &Path, path: &str) -> Option<String> {
    std::fs::read_to_string(root.join(path)).ok().map(|text| text.trim().into())
}

/// As one word for a shell. An interface's name may hold almost anything.
fn quoted(word: &str) -> String {
    // Only a NUL cannot be quoted, and no name has one.
    shlex::try_quote(word).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    /// A made-up `/proc` and `/sys`, removed when dropped.
    pub struct Tree(pub PathBuf);

    impl Tree {
        pub fn of(files: &[(&str, &str)]) -> Self {
            let name = format!("emx-doctor-{}-{:?}", std::process::id(), std::thread::current().id());
            let tree = Self(std::env::temp_dir().join(name));
            for (path, text) in files {
                let path = tree.0.join(path);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, format!("{text}\n")).unwrap();
            }
            tree
        }
    }

    impl Drop for Tree {
        fn drop(&mut self) {
            let _ = std::fs::remove_dir_all(&self.0);
        }
    }

    #[test]
    fn a_name_stays_one_word_in_a_command() {
        assert_eq!(["eth0.7", "a;b", "it's", ""].map(super::quoted), ["eth0.7", "'a;b'", r#""it's""#, "''"]);
    }
}
