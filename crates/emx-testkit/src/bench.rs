//! The harness of the Rust benchmarks: their arguments, their statistics and their tables.

use std::time::{Duration, Instant};

const BATCHES: usize = 9;
const NAME_WIDTH: usize = 44;

/// The words after `cargo bench --`. `None` where it is `cargo test` that runs the program.
pub fn words() -> Option<Vec<String>> {
    let (flags, words): (Vec<_>, _) = std::env::args().skip(1).partition(|word| word == "--bench");
    (!flags.is_empty()).then_some(words)
}

/// The least of the values that `percent` of them do not exceed, or NaN if there are none.
pub fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// The 50th [`percentile`].
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 50)
}

/// Nanoseconds a call, in the median of several batches of so many `calls`.
pub fn time(calls: usize, mut call: impl FnMut()) -> f64 {
    median((0..BATCHES).map(|_| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed().as_nanos() as f64 / calls as f64
    }))
}

/// The CPU time of all this process's threads, in the kernel too.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Results as a Markdown table, the form that docs/performance.md has them in. Each row is printed as it comes.
pub struct Table(Vec<usize>);

impl Table {
    /// Prints the head. A column's name ends with its unit.
    pub fn new(title: &str, columns: &[&str]) -> Self {
        let widths: Vec<usize> = columns.iter().map(|column| column.chars().count().max(8)).collect();
        let heads: String = columns.iter().map(|column| format!(" {column:>8} |")).collect();
        let rules: String = widths.iter().map(|width| format!("{}:|", "-".repeat(width + 1))).collect();
        println!("\n| {title:NAME_WIDTH$} |{heads}\n|{}|{rules}", "-".repeat(NAME_WIDTH + 2));
        Self(widths)
    }

    /// Prints a value for each column, to at least three digits. NaN leaves its cell empty.
    pub fn row(&self, name: &str, values: &[f64]) {
        assert_eq!(values.len(), self.0.len(), "{name}");
        let cell = |(value, &width): (&f64, &usize)| {
            let decimals =
                [100.0, 10.0, 1.0].iter().filter(|&&limit| value.abs() < limit && value.fract() != 0.0).count();
            if value.is_nan() { format!(" {:width$} |", "") } else { format!(" {value:width$.decimals$} |") }
        };
        println!("| {name:NAME_WIDTH$} |{}", values.iter().zip(&self.0).map(cell).collect::<String>());
    }
}
