//! MPICH ignores the result of `fi_cancel`, and must give the right answer all the same.

use emx_mpi_tests::{Hosts, Kind, Mpi, outer_cores};

#[test]
fn mpich_never_reports_a_matched_receive_from_any_source_cancelled() {
    let Some((mpi, hosts)) = Mpi::find(Kind::Mpich).and_then(|mpi| Some((mpi, Hosts::new(&[])?))) else { return };
    mpi.job(2, "cancel_matched 72").passes(Some(&hosts));
    let core = &format!("core:{}", outer_cores()[1]);
    mpi.job(2, "cancel_matched 18").with("EMX_PROGRESS", core).passes(Some(&hosts));
}
