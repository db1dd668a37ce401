//! Prints what clusters show.

use std::alloc::System;

use cap::Cap;
use emx_proto::tuning;
use emx_sim::cluster::Cluster;
use emx_sim::cluster::cases::Case;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

pub fn show(case: &Case) {
    let (mut cluster, program) = (Cluster::new(case.spec), (case.program)(&case.spec));
    cluster.introduce_all_to(0);
    println!("{:24} first: {}", case.name, cluster.run(&program));
    println!("{:24} again: {}", "", cluster.run(&program));
    let engine = cluster.into_engine(0);
    let with = HEAP.allocated();
    drop(engine);
    println!("{:24} rank 0 holds {} KiB", "", (with - HEAP.allocated()) >> 10);
}

/// Tells how the times of `cases` change with each value of `names`, on top of `factors`.
pub fn sweep(cases: &[Case], names: &[&str], factors: &[(&str, f64)]) {
    let times =
        || -> Vec<f64> { cases.iter().map(|case| case.run().iter().map(|it| it.took.as_secs_f64()).sum()).collect() };
    let usual = times();
    for (&name, factor) in names.iter().flat_map(|name| [(name, 0.25), (name, 4.0)]) {
        let given = factors.iter().find(|(other, _)| *other == name).map_or(1.0, |&(_, factor)| factor);
        tuning::scale(&[&[(name, given * factor)], factors].concat());
        let mut ratios: Vec<_> = times().iter().zip(&usual).map(|(time, usual)| time / usual).zip(cases).collect();
        ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mean = (ratios.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let [best, worst] = [0, ratios.len() - 1].map(|at| format!("{:.2} ({})", ratios[at].0, ratios[at].1.name));
        println!("{name:20} x{factor:<4} time {mean:.3}, from {best} to {worst}");
    }
}
