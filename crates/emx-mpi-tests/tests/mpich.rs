//! What the provider does for MPICH alone.

use emx_mpi_tests::{Hosts, Kind, Mpi, Ran, outer_cores};

/// MPICH ignores the result of `fi_cancel`, and must give the right answer all the same.
#[test]
fn mpich_never_reports_a_matched_receive_from_any_source_cancelled() {
    let Some((mpi, hosts)) = Mpi::find(Kind::Mpich).and_then(|mpi| Some((mpi, Hosts::new(&[])?))) else { return };
    mpi.job(2, "cancel_matched 72").passes(Some(&hosts));
    let core = &format!("core:{}", outer_cores()[1]);
    mpi.job(2, "cancel_matched 18").with("EMX_PROGRESS", core).passes(Some(&hosts));
}

#[test]
fn mpich_finds_no_message_after_its_last_call_behind_a_packet_core() {
    let Some((mpi, hosts)) = Mpi::find(Kind::Mpich).and_then(|mpi| Some((mpi, Hosts::new(&[])?))) else { return };
    mpi.job(4, "loose_ends last").with("EMX_PROGRESS", &format!("core:{}", outer_cores()[1])).passes(Some(&hosts));
}

#[test]
fn under_mpich_a_long_send_ends_without_its_receive_as_over_tcp() {
    let Some((mpi, hosts)) = Mpi::find(Kind::Mpich).and_then(|mpi| Some((mpi, Hosts::new(&[])?))) else { return };
    for command in ["buffering 262144", "buffering 20000000", "loose_ends early"] {
        mpi.job(2, command).passes(Some(&hosts));
    }
    mpi.job(2, "buffering 3000000").with("EMX_PROGRESS", &format!("core:{}", outer_cores()[1])).passes(Some(&hosts));
}

#[test]
fn no_inject_is_longer_than_mpichs_eager_threshold() {
    let Some((mpi, hosts)) = Mpi::find(Kind::Mpich).and_then(|mpi| Some((mpi, Hosts::new(&[])?))) else { return };
    mpi.job(2, "exchange 4 20000").with("MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD", "16384").passes(Some(&hosts));
}

#[test]
fn mpich_leaves_its_yields_after_a_poll_to_the_endpoint() {
    let Some(mpi) = Mpi::find(Kind::Mpich) else { return };
    let job = |wait| mpi.job(2, "yields").with("EMX_WAIT", wait).with("MPIR_CVAR_CH4_NETMOD", "ofi");
    let prints = |ran: Ran, words| ran.check(ran.stdout.contains(words), words);
    prints(job("spin").passes(None), "short 0, long 0");
    prints(job("auto").passes(None), "long 1");
    // The program does see MPICH's own.
    prints(job("spin").over_tcp().run(None), "short 1, long 1");
}
