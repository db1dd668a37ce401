//! Request and reply on emx, beside tokio over TCP and ZeroMQ, between two network namespaces. It needs root.
//!
//!     cargo bench -p emx-services -- [WORD...]
//!
//! Words choose what runs: the loads `one`, `many` and `bulk`; `spin` or `sleep`; and the stacks `emx`, `emx-udp`,
//! `tokio`, `tokio-batched` and `zeromq`. A number is how many runs each median is taken from.
//!
//! Each end is a process that is confined to one core, with all its threads.

mod over_emx;
mod over_tcp;
mod over_zeromq;
mod service;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use emx::Link;
use over_tcp::Writes;
use service::{Figures, Load};

const STACKS: [&str; 5] = ["emx", "emx-udp", "tokio", "tokio-batched", "zeromq"];
const POLICIES: [&str; 2] = ["spin", "sleep"];
/// Host b, as bench/hosts makes it.
const SERVER: &str = "198.18.0.2";
const SHAPED: [&str; 2] = ["--rate", "1gbit"];

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let link = |stack| if stack == "emx" { Link::Raw } else { Link::Udp };
    let writes = |stack| if stack == "tokio" { Writes::Each } else { Writes::Batched };
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", stack @ ("emx" | "emx-udp"), policy] => over_emx::serve(link(stack), policy == "spin"),
        ["serve", "zeromq", policy] => over_zeromq::serve(policy == "spin", SERVER),
        ["serve", stack, policy] => over_tcp::serve(writes(stack), policy == "spin", SERVER),
        ["measure", stack, policy, server, load] => {
            let (spins, load) = (policy == "spin", Load::ALL.into_iter().find(|one| one.name() == load).unwrap());
            let figures = match stack {
                "emx" | "emx-udp" => over_emx::measure(link(stack), spins, server, load),
                "zeromq" => over_zeromq::measure(spins, server, load),
                _ => over_tcp::measure(writes(stack), spins, server, load),
            };
            println!("{}", figures.map(|figure| figure.to_string()).join(" "));
        }
        ref words => compare(words),
    }
}

fn compare(words: &[&str]) {
    let loads = Load::ALL.map(Load::name);
    let is_known = |word: &&str| [&STACKS[..], &POLICIES, &loads].concat().contains(word);
    let runs = words.iter().find(|word| !is_known(word)).map_or(3, |word| word.parse().expect("a word that is known"));
    let chosen = |all: &[&'static str]| -> Vec<&str> {
        let none = !all.iter().any(|one| words.contains(one));
        all.iter().copied().filter(|one| none || words.contains(one)).collect()
    };
    let mut stacks = chosen(&STACKS);
    if !over_zeromq::is_installed() {
        println!("ZeroMQ is left out, since libzmq.so.5 is not installed.");
        stacks.retain(|&stack| stack != "zeromq");
    }
    for load in Load::ALL.into_iter().filter(|load| chosen(&loads).contains(&load.name())) {
        let hosts = Hosts::up(if load == Load::BesideBulk { &SHAPED } else { &[] });
        // Batches make no difference with one small call in flight.
        let stacks = stacks.iter().filter(|&&stack| stack != "tokio-batched" || load == Load::Many);
        for policy in chosen(&POLICIES) {
            // The stacks take turns, so that a slow spell of the machine falls on all alike.
            let mut results: Vec<_> = stacks.clone().map(|&stack| (stack, Vec::new())).collect();
            for _ in 0..runs {
                results.iter_mut().for_each(|(stack, all)| all.push(hosts.measure(stack, policy, load)));
            }
            print(load, policy, &results.into_iter().map(|(stack, all)| (stack, medians(all))).collect::<Vec<_>>());
        }
    }
}

fn medians(mut runs: Vec<Figures>) -> Figures {
    std::array::from_fn(|column| {
        runs.sort_by(|a, b| a[column].total_cmp(&b[column]));
        runs[runs.len() / 2][column]
    })
}

/// Beside each figure is how many times better the first row is.
fn print(load: Load, policy: &str, rows: &[(&str, Figures)]) {
    let title = ["One call in flight", "64 calls in flight", "One call beside bulk, on 1 Gbit/s"][load as usize];
    println!("\n{title}; both ends {policy}");
    let Some(&(_, first)) = rows.first() else { return };
    for &(stack, [p50, p99, rate, bulk, client, server]) in rows {
        let times = format!("p50 {p50:8.1} µs ({:5.2}×)   p99 {p99:8.1} µs ({:5.2}×)", p50 / first[0], p99 / first[1]);
        let figures = match load {
            Load::One => times,
            Load::Many => format!("{rate:9.0} calls/s ({:5.2}×)", first[2] / rate),
            Load::BesideBulk => format!("{times}   bulk {bulk:4.0} Mbit/s"),
        };
        println!("  {stack:14} {figures}   CPU {:3.0}% + {:3.0}%", 100.0 * client, 100.0 * server);
    }
}

/// Dropping it removes the hosts.
struct Hosts(String);

/// Dropping it ends the process.
struct Process(Child);

fn script() -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench/hosts"))
}

impl Hosts {
    fn up(options: &[&str]) -> Self {
        let hosts = Self(format!("emx-services-{}", std::process::id()));
        assert!(script().args(["up", &hosts.0]).args(options).status().unwrap().success(), "the hosts come up");
        hosts
    }

    /// Starts this program on a host and on its `nth` core, and gives the first line that it prints.
    fn start(&self, host: &str, nth: usize, arguments: &[&str]) -> (Process, String) {
        let mut command = script();
        command.args(["on", &self.0, host, "taskset", "-c", &core(nth).to_string()]);
        command.arg(std::env::current_exe().unwrap()).args(arguments).stdout(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());
        let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next();
        (process, line.unwrap_or_else(|| panic!("{arguments:?} failed")).unwrap())
    }

    fn measure(&self, stack: &str, policy: &str, load: Load) -> Figures {
        let (_server, address) = self.start("b", 1, &["serve", stack, policy]);
        let (_client, line) = self.start("a", 0, &["measure", stack, policy, &address, load.name()]);
        line.split(' ').map(|figure| figure.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
    }
}

fn core(nth: usize) -> usize {
    // SAFETY: a CPU set is plain bits, and is valid for the size given.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize)
            .filter(|&core| libc::CPU_ISSET(core, &set))
            .nth(nth)
            .expect("there are two cores")
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        _ = script().args(["down", &self.0]).status();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
