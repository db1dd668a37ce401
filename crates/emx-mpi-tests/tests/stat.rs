//! `emx stat` on a job of each MPI that is stuck.

use std::path::Path;

use emx_mpi_tests::{Hosts, Kind, Mpi, Ran, bounded, built};

fn shows_who_waits_for_whom(kind: Kind) -> Option<()> {
    let (mpi, hosts) = (Mpi::find(kind)?, Hosts::new(&[])?);
    let release = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("unstuck-{kind:?}-{}", std::process::id()));
    let mut job = mpi.job(2, "stuck");
    job.command.push(release.clone().into());
    let waits = |text: &str, [who, whom]: [u8; 2]| {
        let tells = |line: &str| {
            let (first, second) = line.split_once(" waits for ").unwrap_or_default();
            first.contains(&format!("rank {who} (stuck")) && second.contains(&format!("rank {whom} (stuck"))
        };
        text.lines().any(|line| tells(line) && line.contains("2a"))
    };
    let shows = |text: &str| waits(text, [0, 1]) && waits(text, [1, 0]) && text.contains("deadlocked");
    let text = std::thread::scope(|scope| {
        let running = scope.spawn(|| job.run(Some(&hosts)));
        let mut text = String::new();
        while !shows(&text) && !running.is_finished() {
            std::thread::sleep(std::time::Duration::from_millis(100));
            text = Ran::new(bounded(&built().emx).arg("stat")).stdout;
        }
        std::fs::write(&release, "").unwrap();
        let ran = running.join().unwrap();
        ran.check(ran.succeeded, "the job goes on unharmed");
        text
    });
    std::fs::remove_file(release).unwrap();
    println!("{text}");
    assert!(shows(&text));
    Some(())
}

#[test]
fn mpich() {
    shows_who_waits_for_whom(Kind::Mpich);
}

#[test]
fn open_mpi() {
    shows_who_waits_for_whom(Kind::OpenMpi);
}
