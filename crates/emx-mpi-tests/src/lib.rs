//! What the tests of the provider share: building, running, and skipping what cannot run here.
//!
//! `TEST_MPICH` and `TEST_OPENMPI` name the prefixes of the two MPIs. Failing that, they are looked
//! for on `PATH`. Debian's MPIs are used where Debian puts them. `TEST_PYPI` names a folder with a virtual
//! environment for each of PyPI's MPIs, under its package's name.

mod build;
mod cores;
mod hosts;
mod job;
mod mpi;
mod process;
mod slurm;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use build::{Built, built, compile};
pub use cores::outer_cores;
pub use hosts::Hosts;
pub use job::Job;
pub use mpi::{Kind, Mpi};
pub use process::{Ran, bounded};
pub use slurm::Slurm;

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Says that the running test is skipped. In CI that is a failure.
pub fn skip<T>(why: &str) -> Option<T> {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "CI may skip nothing, but {why}");
    let thread = std::thread::current();
    // Not `eprintln!`, which the test harness hides.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", thread.name().unwrap_or("a test"));
    None
}

/// `None` where the test must be skipped, for want of a file from a Debian package.
pub fn installed(file: &str, package: &str) -> Option<()> {
    if Path::new(file).exists() { Some(()) } else { skip(&format!("there is no {file}, from Debian's {package}")) }
}

/// Makes a module with a test of each function for one MPI. The functions give `None` when they skip.
#[macro_export]
macro_rules! tests_on {
    ($module:ident, $kind:ident: $($test:ident)+) => {
        mod $module {$(
            #[test]
            fn $test() {
                $crate::Mpi::find($crate::Kind::$kind).and_then(|mpi| super::$test(&mpi));
            }
        )+}
    };
}

/// Held while a job runs. Ranks spin, so jobs side by side would only slow each other down.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
