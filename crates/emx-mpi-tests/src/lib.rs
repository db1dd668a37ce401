//! What the tests of the provider share: building, running, and skipping what cannot run here.
//!
//! `TEST_MPICH` and `TEST_OPENMPI` name the prefixes of the two MPIs. Failing that, they are looked
//! for on `PATH`. Debian's MPIs are used where Debian puts them. `TEST_PYPI` names a folder with a virtual
//! environment for each of PyPI's MPIs, under its package's name.

mod build;
mod job;
mod mpi;
mod slurm;

use std::path::Path;

pub use build::{Built, built, compile};
use emx_testkit::alone;
pub use emx_testkit::{Hosts, LAUNCHER_SEGMENTS, Ran, bounded, repository, skip};
pub use job::Job;
pub use mpi::{Kind, Mpi};
pub use slurm::Slurm;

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

/// The first and the last core that this process may use.
pub fn outer_cores() -> [String; 2] {
    let cores = emx_testkit::cores();
    [cores[0], cores[cores.len() - 1]].map(|core| core.to_string())
}
