//! Stock MPIs over emx with a dedicated packet core.

use emx_mpi_tests::{Kind, Mpi, Ran, bounded, outer_cores, skip};

fn programs_pass(kind: Kind) -> Option<()> {
    let (mpi, [_, last]) = (Mpi::find(kind)?, outer_cores());
    let core = &format!("core:{last}");
    mpi.job(2, "point_to_point").with("EMX_PROGRESS", core).passes(None);
    // Far more than both ends together may hold.
    mpi.job(2, "flood 2000 3000").with("EMX_PROGRESS", core).with("EMX_UNEXPECTED_MAX", "1048576").passes(None);

    let ran = mpi.job(2, "flood 1 1").with("EMX_PROGRESS", "core:60000").run(None);
    ran.check(!ran.succeeded, "the job fails");
    ran.check_told(&["EMX_PROGRESS", "core 60000"]);
    Some(())
}

fn ranks_take_their_cores_and_touch_no_socket(kind: Kind) -> Option<()> {
    let (mpi, [first, last]) = (Mpi::find(kind)?, outer_cores());
    if !Ran::new(bounded("strace").args(["-e", "none", "true"])).succeeded {
        return skip("it needs strace");
    }
    let cores = &format!("core:{last},{first}");
    let mut job =
        mpi.job(2, &format!("packet_core {last} {first}")).with("EMX_PROGRESS", cores).with("EMX_LINKS", "udp");
    // Without `-f`, it follows only the application's thread.
    let file = format!("{}/trace-{}-{kind:?}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let traced = r#"exec strace -e trace=%network,%file,splice,vmsplice -o "$0-${PMI_RANK:-$PMIX_RANK}" "$@""#;
    job.command.splice(..0, ["sh", "-c", traced, &file].map(Into::into));
    let ran = job.passes(None);
    for file in [0, 1].map(|rank| format!("{file}-{rank}")) {
        let trace = std::fs::read_to_string(&file).expect("strace wrote it");
        std::fs::remove_file(file).expect("it was just read");
        let mut calls = trace.lines().skip_while(|call| !call.contains("/traffic begins"));
        let next = calls.nth(1).unwrap_or_default();
        ran.check(next.contains("/traffic ends"), &format!("nothing comes between the marks, such as {next}"));
    }
    Some(())
}

#[test]
fn mpich() {
    programs_pass(Kind::Mpich);
    ranks_take_their_cores_and_touch_no_socket(Kind::Mpich);
}

#[test]
fn open_mpi() {
    programs_pass(Kind::OpenMpi);
    ranks_take_their_cores_and_touch_no_socket(Kind::OpenMpi);
}
