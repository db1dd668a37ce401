//! Which of its ways to libfabric Open MPI is to take.
//!
//! In version 4 the fastest, pml/cm, is not right for every program. A persistent send of a
//! contiguous type with an offset sends the wrong bytes (before 4.1.6), and a matched receive never
//! acknowledges a synchronous send. Its osc/rdma locks itself out of a dynamic window.

use std::ffi::OsString;
use std::path::Path;

use super::mpi::{Launcher, Linked, find_program, real};
use super::variables::assignments;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// pml/cm for messages, and btl/ofi for windows. Other MPIs ignore the choice.
    Version5,
    /// pml/cm, with windows made of messages. That also saves the second that btl/ofi sleeps as it closes.
    Version4,
    /// pml/ob1 over btl/ofi, for a program that may meet the faults of pml/cm.
    Version4Ob1,
}

impl Route {
    pub fn choose(launcher: Launcher, command: &Path, arguments: &[OsString], linked: &[Linked]) -> Self {
        let is_version_4 = match (linked.first(), launcher) {
            (Some(program), _) => program.has("libopen-rte."),
            (None, Launcher::Hydra | Launcher::OpenMpi) => is_orterun(command),
            (None, Launcher::Slurm | Launcher::None) => {
                find_program("mpirun".as_ref()).is_some_and(|at| is_orterun(&at))
            }
        };
        let asks_for_cm = || assignments(arguments).iter().any(|(name, value)| name == "OMPI_MCA_pml" && value == "cm");
        if !is_version_4 {
            Self::Version5
        } else if asks_for_cm() || !linked.is_empty() && linked.iter().all(is_safe_with_cm) {
            Self::Version4
        } else {
            Self::Version4Ob1
        }
    }
}

fn is_orterun(launcher: &Path) -> bool {
    real(launcher).ends_with("orterun")
}

fn is_safe_with_cm(program: &Linked) -> bool {
    program.symbols().is_some_and(|symbols| {
        let calls = |names: &[&str]| names.iter().any(|name| symbols.contains(name));
        let persistent = calls(&["mpi_send_init", "mpi_ssend_init", "mpi_rsend_init"]);
        !(persistent || calls(&["mpi_mrecv", "mpi_imrecv"]) && calls(&["mpi_ssend", "mpi_issend"]))
    })
}
