//! Programs from Debian's packages, as they are, through `emx run`.

use std::fs;
use std::path::Path;

use emx_mpi_tests::{Hosts, Kind, Mpi, installed, repository};

/// HPC Challenge checks all its results: the residuals of HPL, PTRANS and FFT, and RandomAccess's table.
#[test]
fn hpcc_is_right_between_two_hosts_with_loss() {
    let Some(mpi) = installed("/usr/bin/hpcc", "hpcc").and_then(|()| Mpi::find(Kind::DebianOpenMpi)) else { return };
    let Some(hosts) = Hosts::new(&["--loss", "0.1"]) else { return };
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("hpcc-{}", std::process::id()));
    fs::create_dir_all(&folder).unwrap();
    fs::copy(repository("bench/inputs/hpccinf.txt"), folder.join("hpccinf.txt")).unwrap();
    let ran = mpi.job_of(2, vec!["--wdir".into(), folder.clone().into(), "hpcc".into()]).run(Some(&hosts));
    let report = fs::read_to_string(folder.join("hpccoutf.txt")).unwrap_or_default();
    fs::remove_dir_all(folder).unwrap();

    for line in ["Success=1", "MPIRandomAccess_Errors=0", "MPIRandomAccess_LCG_Errors=0", "CommWorldProcs=2"] {
        ran.check(ran.succeeded && report.lines().any(|found| found == line), &format!("{line} is in\n{report}"));
    }
    ran.check(report.contains("PASSED") && !report.contains("FAILED"), "the residuals are small");
    ran.check(ran.stats().count() == 2 && ran.total("resends") > 0, "it went over emx, which lost frames");
    ran.check_no_other_tcp(hosts.tcp_segments());
}
