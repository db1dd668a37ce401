//! Real jobs, started in the many ways that users start them, and on the MPIs that are not built from source.

use std::path::Path;

use emx_mpi_tests::{Hosts, Kind, Mpi, Ran, Slurm, repository, tests_on};

tests_on!(mpich, Mpich: a_script_and_wrappers two_programs hydra_held_back under_slurm);
tests_on!(open_mpi, OpenMpi: a_script_and_wrappers two_programs);
tests_on!(debian_open_mpi, DebianOpenMpi: a_script_and_wrappers two_programs under_slurm);
tests_on!(pypi_mpich, PypiMpich: python_gets_the_same_results_as_over_tcp);
tests_on!(pypi_open_mpi, PypiOpenMpi: python_gets_the_same_results_as_over_tcp datatypes_and_windows);
tests_on!(intel, Intel: python_gets_the_same_results_as_over_tcp);
tests_on!(debian_mpich, DebianMpich: another_mpich_stands_in);

/// The script takes its launcher from its arguments, so `emx run` cannot see the MPI.
fn a_script_and_wrappers(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    let forward: &[&str] = if mpi.kind.is_open_mpi() { &["-x", "HOME"] } else { &["-env", "A", "1"] };
    let job = || mpi.job(2, "collectives").after(forward);
    job().wrapped(&["timeout", "60", "env", "-i", "PATH=/usr/bin:/bin", "HOME=/", "nice"]).passes(Some(&hosts));
    job().wrapped(&["bash", "-c", r#"exec "$0" "$@""#]).telling(&["cannot tell which MPI"]).passes(Some(&hosts));
    Some(())
}

fn two_programs(mpi: &Mpi) -> Option<()> {
    let program = mpi.compile("crates/emx-mpi-tests/c/mpi/collectives.c");
    let mut job = mpi.job_of(2, vec![program.clone().into(), ":".into(), "-n".into(), "2".into(), program.into()]);
    job.slots = 4;
    let ran = job.run(Some(&Hosts::new(&[])?));
    ran.check_passed(4);
    ran.check_used_emx(4);
    Some(())
}

fn hydra_held_back(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    mpi.job(2, "collectives").after(&["-envnone"]).passes(Some(&hosts));
    let by_function = ["bash", "-c", r#"module && exec "$0""#];
    mpi.job(2, "collectives")
        .through(&["env", "BASH_FUNC_module%%=() { true; }"])
        .after(&by_function)
        .passes(Some(&hosts));
    Some(())
}

fn under_slurm(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    let slurm = Slurm::new(&hosts)?;
    let program = mpi.compile("crates/emx-mpi-tests/c/mpi/collectives.c");
    let interface = if mpi.kind.is_open_mpi() { "pmix" } else { "pmi2" };
    let srun = |options: &str| format!("srun -N 2 --mpi={interface} {options} '{}'", program.display());
    let batch = |start: &str, line: &str| {
        std::fs::write(slurm.folder.join("job.sh"), format!("#!/bin/sh\n#SBATCH -N 2 -o out -e err\n{line}\n"))
            .unwrap();
        // `sbatch --wait` looks only every two seconds.
        let wait = "while [ \"$(squeue -h)\" ]; do sleep 0.1; done";
        slurm.run(&format!("{start} --export=NONE job.sh; {wait}; cat out; cat err >&2"))
    };
    let emx = emx_mpi_tests::built().emx.display();
    for ran in [
        slurm.run(&format!("emx run {}", srun(""))),
        slurm.run(&format!("emx run {}", srun("--export=NONE"))),
        batch("emx run sbatch", &srun("")),
        batch("sbatch", &format!("EMX_STATS=1 '{emx}' run {}", srun(""))),
    ] {
        ran.check_passed(2);
        ran.check_used_emx(2);
    }
    Some(())
}

fn python_gets_the_same_results_as_over_tcp(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    let command = [mpi.prefix.join("bin/python"), repository("crates/emx-mpi-tests/python/ring.py")];
    // As Intel's vars.sh does, without which that MPI finds no TCP.
    let providers = mpi.prefix.join("lib/libfabric").display().to_string();
    let job = || match mpi.job_of(2, command.iter().map(Into::into).collect()) {
        job if mpi.kind == Kind::Intel => job.with("FI_PROVIDER_PATH", &providers),
        job => job,
    };
    let over_emx = job().passes(Some(&hosts));
    over_emx.check(over_emx.total("bytes_received") > 12_000_000, "emx carried the data");
    let over_tcp = job().over_tcp().run(Some(&hosts));
    over_tcp.check_passed(2);
    let results = |ran: &Ran| ran.stdout.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(results(&over_emx), results(&over_tcp));
    Some(())
}

fn datatypes_and_windows(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    mpi.job(4, "datatypes").passes(Some(&hosts));
    mpi.job(2, "one_sided busy").passes(Some(&hosts));
    Some(())
}

fn another_mpich_stands_in(mpi: &Mpi) -> Option<()> {
    let (other, hosts) = (Mpi::find(Kind::PypiMpich)?, Hosts::new(&[])?);
    let job = || mpi.job(2, "collectives").with("HOME", "/nonexistent");
    let ran = job().with("PATH", "/usr/bin:/bin").run(Some(&hosts));
    ran.check_passed(2);
    ran.check_told(&["runs without emx", "ch4:ucx"]);
    ran.check(ran.stderr.contains("python3 -m pip install"), "it says what to install");

    let path = std::env::join_paths([Path::new("/usr/bin"), Path::new("/bin"), &other.prefix.join("bin")]).unwrap();
    job().with("PATH", path.to_str()?).telling(&["ch4:ucx", "in its place"]).passes(Some(&hosts));
    Some(())
}
