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

use emx::Link;
use emx_testkit::bench::{Table, median};
use emx_testkit::{Background, Hosts};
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
        let Some(hosts) = Hosts::new(if load == Load::BesideBulk { &SHAPED } else { &[] }) else { return };
        // Batches make no difference with one small call in flight.
        let stacks = stacks.iter().filter(|&&stack| stack != "tokio-batched" || load == Load::Many);
        for policy in chosen(&POLICIES) {
            // The stacks take turns, so that a slow spell of the machine falls on all alike.
            let mut results: Vec<_> = stacks.clone().map(|&stack| (stack, Vec::new())).collect();
            for _ in 0..runs {
                results.iter_mut().for_each(|(stack, all)| all.push(measure(&hosts, stack, policy, load)));
            }
            print(load, policy, &results.into_iter().map(|(stack, all)| (stack, medians(all))).collect::<Vec<_>>());
        }
    }
}

fn medians(runs: Vec<Figures>) -> Figures {
    std::array::from_fn(|column| median(runs.iter().map(|run| run[column])))
}

/// Beside a figure is how many times better the first row is.
fn print(load: Load, policy: &str, rows: &[(&str, Figures)]) {
    let title = ["One call in flight", "64 calls in flight", "One call beside bulk, 1 Gbit/s"][load as usize];
    let columns = ["p50, µs", "×", "p99, µs", "×", "calls/s", "×", "bulk, Mbit/s", "client CPU, %", "server CPU, %"];
    let table = Table::new(&format!("{title}; {policy}"), &columns);
    for &(stack, [p50, p99, rate, bulk, client, server]) in rows {
        let [p50_times, p99_times, rate_times] = [p50 / rows[0].1[0], p99 / rows[0].1[1], rows[0].1[2] / rate];
        table.row(stack, &[p50, p50_times, p99, p99_times, rate, rate_times, bulk, 100.0 * client, 100.0 * server]);
    }
}

fn measure(hosts: &Hosts, stack: &str, policy: &str, load: Load) -> Figures {
    let start = |host, nth: usize, arguments: &[&str]| {
        let mut command = hosts.on(host);
        command.args(["taskset", "-c", &emx_testkit::cores()[nth].to_string()]);
        Background::start(command.arg(std::env::current_exe().unwrap()).args(arguments))
    };
    let (_server, address) = start("b", 1, &["serve", stack, policy]);
    let (_client, line) = start("a", 0, &["measure", stack, policy, &address, load.name()]);
    line.split(' ').map(|figure| figure.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}
