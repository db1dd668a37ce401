//! The changes to a job's environment and command line that put it on emx.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result};

use super::line::{Line, Value};
use super::variables::{Variable, inherited};

#[derive(Default)]
pub struct Plan {
    /// The variables to export.
    pub exported: Vec<(String, String)>,
    /// Variables that only the launcher reads.
    pub for_launcher: Vec<(String, String)>,
    /// A word's place on the command line, and the word to put there.
    replaced: Vec<(usize, OsString)>,
    /// A word's place, and the words to put before it.
    inserted: Vec<(usize, Vec<OsString>)>,
}

impl Plan {
    /// Merges the variables into the environment, and into the command line where that sets them too.
    pub fn new(variables: &[Variable], line: &Line) -> Self {
        let mut plan = Self::default();
        for variable in variables {
            let own = inherited(&variable.name);
            if let Some(value) = (variable.merge)(own.as_deref()) {
                if let Some(own) = own.filter(|own| *own != value) {
                    variable.tell(&value, "the environment's", &own);
                }
                plan.exported.push((variable.name.clone(), value));
            }
            for own in line.assignments.iter().filter(|it| it.name == variable.name).map(|it| &it.value) {
                if let Some(value) = variable.mend(&own.text) {
                    variable.tell(&value, "the command's", &own.text);
                    plan.set_value(line, own, &value);
                }
            }
        }
        plan
    }

    pub fn replace(&mut self, at: usize, word: OsString) {
        self.replaced.push((at, word));
    }

    /// Replaces a value, and keeps any `NAME=` before it.
    pub fn set_value(&mut self, line: &Line, old: &Value, new: &str) {
        let word = line.words[old.at].to_string_lossy();
        self.replace(old.at, format!("{}{new}", word.strip_suffix(&old.text).unwrap_or_default()).into());
    }

    pub fn insert(&mut self, at: usize, words: impl IntoIterator<Item = impl Into<OsString>>) {
        self.inserted.push((at, words.into_iter().map(Into::into).collect()));
    }

    /// The job with its changes.
    pub fn command(&self, line: &Line) -> Result<Command> {
        let words = self.words(line);
        let (name, arguments) = words.split_first().context("no command to run")?;
        let mut command = Command::new(name);
        command.args(arguments).envs(self.exported.iter().chain(&self.for_launcher).cloned());
        Ok(command)
    }

    fn words(&self, line: &Line) -> Vec<OsString> {
        let mut words = Vec::new();
        for (at, word) in line.words.iter().enumerate() {
            words.extend(self.inserted.iter().filter(|it| it.0 == at).flat_map(|it| it.1.iter().cloned()));
            words.push(self.replaced.iter().find(|it| it.0 == at).map_or(word, |it| &it.1).clone());
        }
        words
    }
}
