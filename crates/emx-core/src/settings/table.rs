//! The one declaration of every setting, and the help text that is made from it.

use super::{Interfaces, Networks, Settings, UNEXPECTED_MIN, cores, values};

/// The texts are Markdown. Help and errors drop the backquotes.
pub(super) struct Setting {
    pub name: &'static str,
    /// One line, for `emx --help`.
    pub summary: &'static str,
    /// Completes "it must be".
    pub allowed: &'static str,
    /// A value that means the same as none.
    pub default: &'static str,
    /// The rest of its section in `docs/settings.md`, which a test writes.
    #[cfg_attr(not(test), expect(dead_code))]
    pub detail: &'static str,
    pub apply: fn(&mut Settings, &str) -> Option<()>,
}

pub(super) const TABLE: &[Setting] = &[
    Setting {
        name: "EMX_LINKS",
        summary: "The links that an endpoint may use",
        allowed: "a list of `udp`, `tcp`, `raw` and `shm`, which has `udp` if it has `tcp`",
        default: "udp,tcp,raw,shm",
        detail: "\
Among the links that both ends allow, emx chooses by itself: shared memory (`shm`) inside a host, raw
Ethernet frames (`raw`) for small messages where the process has `CAP_NET_RAW` and the frames arrive, `tcp`
for large ones on a clean network and for all where UDP is blocked, and `udp` for the rest.
`EMX_LINKS=udp,tcp` shows what a user without privileges gets between hosts.",
        apply: |settings, text| values::links(text).map(|links| settings.links = links),
    },
    Setting {
        name: "EMX_INTERFACES",
        summary: "The network interfaces that an endpoint may use",
        allowed: "a list of interface names, in which `*` stands for any text and `^` starts the names to exclude",
        default: "*",
        detail: "\
Peers on the same host are reached by loopback, whatever the list says. A list that matches none of the
host's interfaces fails the open. A routed address on `lo`, as with BGP unnumbered, is offered to peers if the list
allows both `lo` and an interface with a gateway.

| Value | Uses |
|---|---|
| `eth0,eth1` | those two |
| `^docker*,virbr*` | all but those |
| `en*,^eno1` | those that start with `en`, except `eno1` |
| `lo` | nothing that leaves the host |",
        apply: |settings, text| Interfaces::parse(text).map(|interfaces| settings.interfaces = interfaces),
    },
    Setting {
        name: "EMX_PORTS",
        summary: "The ports that an endpoint may take, for UDP and TCP",
        allowed: "a port from 1 to 65535, a range such as `61000-61255`, or `any`",
        default: "any",
        detail: "\
Set it to a range that the firewall lets in. Each endpoint takes one port, so the range needs at least as
many ports as a host has endpoints. Keep it clear of the ports of [names](names.md).",
        apply: |settings, text| values::ports(text).map(|ports| settings.ports = ports),
    },
    Setting {
        name: "EMX_PEER_TIMEOUT",
        summary: "Seconds until a silent peer is given up",
        allowed: "`auto`, a number of seconds such as `30` or `0.5`, or `0` to wait for ever",
        default: "auto",
        detail: "\
When a peer that is waited for stays silent this long, its operations fail with an error that names it. A
peer that computes is not silent, because a thread of its endpoint answers for it. A stopped process is.

With `auto`, a silent peer is named on standard error after 30 s. It is given up after 15 minutes, as by TCP,
and never while its process is known to exist. A connect by name gives up after 30 s.",
        apply: |settings, text| {
            settings.patient = text.eq_ignore_ascii_case("auto");
            values::timeout(if settings.patient { "30" } else { text }).map(|timeout| settings.peer_timeout = timeout)
        },
    },
    Setting {
        name: "EMX_WAIT",
        summary: "What a blocked call does while nothing happens",
        allowed: "`spin`, `sleep` or `auto`",
        default: "auto",
        detail: "\
`spin` polls, which gives the lowest latency and needs a core to itself. `sleep` sleeps in the kernel, which
adds a wake-up to each wait. `auto` polls briefly, yields if its core is shared, and then sleeps.",
        apply: |settings, text| values::wait(text).map(|wait| settings.wait = wait),
    },
    Setting {
        name: "EMX_PROGRESS",
        summary: "Which thread does the packet work",
        allowed: "`caller`, a core such as `core:3`, or cores for a host's ranks such as `core:3,12-14`",
        default: "caller",
        detail: "\
With `caller`, a call does its own packet work. With `core:N`, a thread that is pinned to core `N` does it
for all endpoints of the process, and keeps that core busy. The MPI ranks of a host take the cores of a list
in turn. See [A dedicated packet core](packet-core.md).",
        apply: |settings, text| cores::parse(text).map(|cores| settings.cores = cores),
    },
    Setting {
        name: "EMX_UNEXPECTED_MAX",
        summary: "The most memory held for messages that have no receive yet",
        allowed: "a number of bytes, with `K`, `M` or `G` for powers of 1024, and at least `1M`",
        default: "64M",
        detail: "\
The limit is for a whole endpoint, and counts the messages' bodies. Beyond it, a body stays with its sender
until a receive matches the message. The same limit applies to the copies that a sender keeps of messages
that it has reported sent.",
        apply: |settings, text| {
            values::bytes(text).filter(|bytes| *bytes >= UNEXPECTED_MIN).map(|bytes| settings.unexpected_max = bytes)
        },
    },
    Setting {
        name: "EMX_KEY_FILE",
        summary: "The key that authenticates and encrypts all network traffic",
        allowed: "the path of a file that `emx keygen` made, or `none`",
        default: "none",
        detail: "\
Every endpoint of a job needs the same key, and a peer with another key or with none gets an error. A file
that is missing, malformed or open to other users fails the open, and so does an empty value. Letter case
matters in the path.
[Security](security.md) says what a key protects against.",
        apply: |settings, text| {
            settings.key_file = (!text.eq_ignore_ascii_case("none")).then(|| text.into());
            Some(())
        },
    },
    Setting {
        name: "EMX_ALLOW",
        summary: "Whom an endpoint meets by name, besides its own user",
        allowed: "`user`, or a list of `host`, `subnet`, `any` and networks such as `10.2.0.0/16,fd00::/8`",
        default: "user",
        detail: "\
By default, a listener admits only its own user, and a caller connects only to its own user's listeners. Each item adds
everybody in one place, unchecked, so both ends need it: `host` is this host, and `subnet` is this host and its subnets.

With a key file, callers must have the key wherever they are. A list then keeps out those who are neither on this host
nor in it. Peers that were given the endpoint's address, as MPI ranks are, are not affected. See
[Security](security.md#listeners).",
        apply: |settings, text| Networks::parse(text).map(|networks| settings.allow = networks),
    },
    Setting {
        name: "EMX_STATS",
        summary: "Whether an endpoint prints its counters when it closes",
        allowed: "`on` or `off` (also `1`, `yes`, `true` and `0`, `no`, `false`), or `report`",
        default: "off",
        detail: "\
With `on`, each endpoint prints one line on standard error: the links that carried its data, and what was resent
or dropped. With `report`, which `emx run --report` sets, it prints a record for [a report](report.md).

```text
emx: stats host=node1 pid=4711 rank=0 messages_sent=12 ...
```",
        apply: |settings, text| {
            settings.report = text.eq_ignore_ascii_case("report");
            values::switch(if settings.report { "off" } else { text }).map(|stats| settings.stats = stats)
        },
    },
    Setting {
        name: "EMX_LOG",
        summary: "How much an endpoint tells on standard error",
        allowed: "`warn` (also `off` or `0`), `info` (also `on` or `1`) or `debug`",
        default: "warn",
        detail: "\
| Level | Adds |
|---|---|
| `warn` | Faults, such as a lost peer. They are always told |
| `info` | What the endpoint opened, and the peers and paths that come and go |
| `debug` | Hellos, losses and dropped packets, up to 200 lines a second |

A line of `info` or `debug` has the time in UTC, the host, the process and the endpoint's id. No level has a line for
each message, nor any payload or secret.",
        apply: |settings, text| values::log(text).map(|log| settings.log = log),
    },
];

/// The names of all the variables.
pub fn names() -> impl Iterator<Item = &'static str> {
    TABLE.iter().map(|setting| setting.name)
}

/// Each variable's name, with its help in one line.
pub fn descriptions() -> impl Iterator<Item = (&'static str, String)> {
    TABLE.iter().map(|Setting { name, summary, allowed, default, .. }| {
        (*name, format!("{summary}. Takes {} (default: {default})", allowed.replace('`', "")))
    })
}

/// The settings' part of `emx --help`.
pub fn help() -> String {
    let mut help = String::from("Settings, as environment variables:");
    for Setting { name, summary, allowed, default, .. } in TABLE {
        let values = wrap(&format!("Takes {}.", allowed.replace('`', "")), 76).join(&format!("\n{:22}", ""));
        help += &format!("\n  {name:20}{summary} [default: {default}]\n{:22}{values}", "");
    }
    help
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + 1 + word.len() <= width => line.extend([" ", word]),
            _ => lines.push(word.into()),
        }
    }
    lines
}
