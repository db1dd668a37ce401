//! Which of its ways to libfabric Open MPI is to take.
//!
//! In version 4 the fastest, pml/cm, is not right for every program. A persistent send of a
//! contiguous type with an offset sends the wrong bytes (before 4.1.6), and a matched receive never
//! acknowledges a synchronous send. Its osc/rdma locks itself out of a dynamic window. In version 5,
//! only pml/ob1 has fault tolerance (ULFM).

use std::ffi::OsString;
use std::path::Path;

use super::mpi::{Launcher, Linked, find_program, real};
use super::variables::assignments;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// pml/cm for messages, and btl/ofi for windows. Other MPIs ignore the choice.
    Version5,
    /// pml/ob1 over btl/ofi, for fault tolerance.
    Version5Ob1,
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
        let assignments = assignments(arguments);
        let asks_for = |pml: &str| assignments.iter().any(|(name, value)| name == "OMPI_MCA_pml" && value == pml);
        let needs_ob1 = || match is_version_4 {
            true => linked.is_empty() || !linked.iter().all(is_safe_with_cm),
            false => asks_for_fault_tolerance(arguments) || linked.iter().any(revokes),
        };
        match (is_version_4, asks_for("ob1") || !asks_for("cm") && needs_ob1()) {
            (false, false) => Self::Version5,
            (false, true) => Self::Version5Ob1,
            (true, false) => Self::Version4,
            (true, true) => Self::Version4Ob1,
        }
    }
}

fn is_orterun(launcher: &Path) -> bool {
    real(launcher).ends_with("orterun")
}

fn asks_for_fault_tolerance(arguments: &[OsString]) -> bool {
    let words = arguments.iter().filter_map(|word| word.to_str()).flat_map(|word| word.split('='));
    words.skip_while(|&word| word != "--with-ft").nth(1).is_some_and(|kind| matches!(kind, "ulfm" | "mpi"))
}

fn revokes(program: &Linked) -> bool {
    program.has("libopen-pal.") && program.symbols().is_some_and(|symbols| symbols.contains("mpix_comm_revoke"))
}

fn is_safe_with_cm(program: &Linked) -> bool {
    program.symbols().is_some_and(|symbols| {
        let calls = |names: &[&str]| names.iter().any(|name| symbols.contains(name));
        let persistent = calls(&["mpi_send_init", "mpi_ssend_init", "mpi_rsend_init"]);
        !(persistent || calls(&["mpi_mrecv", "mpi_imrecv"]) && calls(&["mpi_ssend", "mpi_issend"]))
    })
}
