//! `emx keygen`: makes the file for `EMX_KEY_FILE`.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  emx keygen ~/.emx-key
  EMX_KEY_FILE=~/.emx-key emx run mpiexec -n 4 ./app

Every host needs the same file, which only its owner may read.")]
pub struct Args {
    /// The file to make, which must not exist
    file: PathBuf,
}

pub fn run(Args { file }: Args) -> Result<ExitCode> {
    match emx_core::key_file::create(&file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists, and may be a key in use; remove it first, or name another file", file.display())
        }
        created => created.with_context(|| format!("cannot write {}", file.display()))?,
    }
    // Some file systems have no modes.
    emx_core::key_file::check(&file)?;
    eprintln!("emx: wrote a new key to {}; put it on every host, and name it in EMX_KEY_FILE", file.display());
    Ok(ExitCode::SUCCESS)
}
