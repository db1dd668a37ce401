//! One report on all the ranks of a job, for `emx run --report` and `emx report`.
//!
//! Each rank prints its record on standard error, which a launcher brings from every host with no shared file and no
//! port. `gather` picks the records out, `summary` adds them up, `advice` judges them, and `text` and `html` show that.

mod advice;
mod gather;
mod html;
mod summary;
#[cfg(test)]
mod tests;
mod text;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

pub use self::gather::Gatherer;
use self::summary::Summary;
use crate::output_file::OutputFile;
use crate::{child, show};

const PAGE: &str = "emx-report.html";

/// Where a report goes.
#[derive(clap::Args)]
#[group(id = "outputs")]
pub struct Outputs {
    /// Give the report as one line of JSON, on standard output or in FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
    json: Option<Option<PathBuf>>,
    /// Write the report's page here [default: emx-report.html]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  emx run --report sbatch job.sh
  emx report slurm-4711.out      once the job has ended")]
pub struct Args {
    #[command(flatten)]
    outputs: Outputs,
    /// The output of a job whose ranks had EMX_STATS=report, or - for standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
}

pub fn run(Args { outputs, logs }: Args) -> Result<ExitCode> {
    let (files, mut gatherer) = (outputs.open()?, Gatherer::default());
    for log in logs {
        read_log(&log, &mut gatherer).with_context(|| format!("cannot read {}", log.display()))?;
    }
    let summary = gatherer.summary().context("no rank's record is there; run the job with `emx run --report`")?;
    files.write(&summary, |text| show::print(text).map(drop)).map(|()| ExitCode::SUCCESS)
}

fn read_log(path: &Path, gatherer: &mut Gatherer) -> io::Result<()> {
    let mut log: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut buffer = vec![0; 64 << 10];
    while let len @ 1.. = log.read(&mut buffer)? {
        gatherer.read(&buffer[..len]);
    }
    gatherer.read(b"\n");
    Ok(())
}

/// Runs a job whose ranks print records, and then reports. The exit status is the job's.
pub fn on_job(command: Command, outputs: Outputs) -> Result<ExitCode> {
    let (files, mut gatherer) = (outputs.open()?, Gatherer::default());
    // The job must not fail for want of a reader.
    let pass_on = |bytes: &[u8]| _ = io::stderr().write_all(bytes);
    let ended = child::run(command, false, |bytes| pass_on(&gatherer.read(bytes)))?;
    pass_on(&gatherer.finish());
    let summary = gatherer.summary().context(
        "there is no report, since no rank's record came. A rank prints it on standard error in MPI_Finalize, if it \
         has loaded emx. If the job keeps that output in files, give them to `emx report`",
    );
    let written = summary.and_then(|summary| files.write(&summary, |text| Ok(write!(io::stderr(), "\n{text}")?)));
    if let Err(error) = written {
        pass_on(format!("emx: {}\n", show::escaped(&format!("{error:#}"))).as_bytes());
    }
    Ok(ended.code())
}

struct Files {
    json: Option<Option<OutputFile>>,
    page: OutputFile,
}

impl Outputs {
    pub fn is_given(&self) -> bool {
        self.json.is_some() || self.html.is_some()
    }

    fn open(self) -> Result<Files> {
        let json = self.json.map(|path| path.as_deref().map(OutputFile::new).transpose()).transpose()?;
        let page = OutputFile::new(&self.html.unwrap_or(PAGE.into())).context("choose another place with --html")?;
        Ok(Files { json, page })
    }
}

impl Files {
    fn write(&self, summary: &Summary, tell: impl FnOnce(&str) -> Result<()>) -> Result<()> {
        let page = self.page.write(&html::render(summary));
        if let Some(None) = self.json {
            return show::report(summary, true, text::render).and(page);
        }
        let place = page.as_ref().map(|()| format!("\nRank-to-rank traffic: {}\n", self.page.path().display()));
        tell(&show::escaped_lines(&(text::render(summary) + &place.unwrap_or_default())))?;
        self.json.iter().flatten().try_for_each(|file| file.write(&(serde_json::to_string(summary)? + "\n")))?;
        page
    }
}
