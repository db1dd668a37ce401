//! A file that a command writes at its end, and tries before it starts its work.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub struct OutputFile(PathBuf);

impl OutputFile {
    /// Leaves the path as it was, so that work which fails costs no earlier result.
    pub fn new(path: &Path) -> Result<Self> {
        let file = Self(path.into());
        let tried = match fs::metadata(path) {
            // Closing a pipe would end its reader.
            Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
            Ok(_) => OpenOptions::new().append(true).open(path).map(drop),
            Err(_) => fs::File::create(path).and_then(|_| fs::remove_file(path.canonicalize()?)),
        };
        tried.with_context(|| file.failure()).map(|()| file)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn write(&self, text: &str) -> Result<()> {
        fs::write(&self.0, text).with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.0.display())
    }
}
