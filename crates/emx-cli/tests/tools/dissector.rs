//! The Wireshark dissector, in tshark.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use emx_testkit::{Hosts, Ran, bounded, repository, skip};

use crate::actor::Actor;
use crate::{eventually, on};

fn tshark() -> Command {
    let mut tshark = bounded("tshark");
    tshark.arg("-X").arg(format!("lua_script:{}", repository("wireshark/emx.lua").display()));
    tshark
}

/// Frames in a file, which goes when this is dropped.
struct Capture(PathBuf);

impl Capture {
    fn new(name: &str) -> Option<Self> {
        if !bounded("sh").args(["-c", "command -v tshark && command -v dumpcap"]).output().unwrap().status.success() {
            return skip("the dissector needs tshark");
        }
        Some(Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}.pcap", std::process::id()))))
    }

    /// Captures on host `b`, until the hosts are dropped.
    fn start(&self, hosts: &Hosts) -> Child {
        let mut dumpcap = on(hosts, "b");
        dumpcap.args(["dumpcap", "-q", "-i", "eth0", "-B", "16", "-P", "-w", "-"]).stderr(Stdio::piped());
        let mut dumpcap = dumpcap.stdout(std::fs::File::create(&self.0).unwrap()).spawn().unwrap();
        let mut said = BufReader::new(dumpcap.stderr.as_mut().unwrap()).lines();
        assert!(said.any(|line| line.unwrap().starts_with("File:")), "dumpcap does not start");
        dumpcap
    }

    /// Waits until the file has all that has crossed so far.
    fn settle(&self, hosts: &Hosts) {
        let mark = "the end of the capture";
        Ran::new(on(hosts, "a").args(["bash", "-c", &format!("echo {mark} >/dev/udp/198.18.0.2/9")]));
        eventually(|| String::from_utf8_lossy(&std::fs::read(&self.0).unwrap()).contains(mark), |ended| *ended);
    }

    /// For each frame that `filter` picks, each of `fields`. The second pass is how Wireshark's window sees them.
    fn read(&self, filter: &str, fields: &[&str]) -> Vec<Vec<String>> {
        let mut tshark = tshark();
        tshark.args(["-n", "-2", "-Y", filter, "-T", "fields", "-r"]).arg(&self.0);
        let ran = Ran::new(tshark.args(fields.iter().flat_map(|field| ["-e", field])));
        ran.check(!ran.stderr.contains("Lua") && !ran.stdout.is_empty(), "the dissector loads, and finds packets");
        ran.stdout.lines().map(|line| line.split('\t').map(String::from).collect()).collect()
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

#[test]
fn every_frame_of_real_traffic_is_understood() {
    let Some(capture) = Capture::new("real") else { return };
    let Some(hosts) = Hosts::new(&[]) else { return };
    let key = capture.0.with_extension("key");
    emx_core::key_file::create(&key).unwrap();
    let mut dumpcap = capture.start(&hosts);
    let talk = |setting: &str| {
        let settings = [setting, "EMX_LINKS=udp,raw"];
        let [mut a, mut b] = Actor::pair([on(&hosts, "a").args(settings), on(&hosts, "b").args(settings)]);
        eventually(|| a.tells(&mut b, 1, 8), |link| link == "raw");
        a.tells(&mut b, 0xabc, 5);
        a.tells(&mut b, 0xdef, 300_000);
        a.end();
    };
    talk("EMX_LOG=warn");
    // From here on, batches are cut into frames, and most of a train's have no header.
    hosts.on_both("ethtool -K eth0 gso off tx-udp-segmentation off");
    talk("EMX_LOG=warn");
    talk(&format!("EMX_KEY_FILE={}", key.display()));
    std::fs::remove_file(key).unwrap();
    capture.settle(&hosts);
    drop(hosts);
    dumpcap.wait().unwrap();

    let filter = "(udp && !icmp && udp.dstport != 9) || eth.type == 0x88b5";
    let fields = [
        "_ws.col.Protocol",
        "_ws.col.Info",
        "_ws.expert.message",
        "eth.type",
        "emx.train.length",
        "emx.payload_length",
    ];
    let frames = capture.read(filter, &fields);
    frames
        .iter()
        .for_each(|frame| assert!(frame[0] == "EMX" && ["", "Packets are missing"].contains(&&*frame[2]), "{frame:?}"));
    for words in [
        "Hello",
        "Welcome",
        "Challenge",
        "Response",
        "Inline tag 0xabc 5 bytes",
        "Announce tag 0xdef 300000 bytes",
        "Pull message",
        "Train continued",
        "Credit",
        "Closed",
        "Keyed hello",
        "Sealed urgent",
    ] {
        assert!(frames.iter().any(|frame| frame[1].contains(words)), "no frame has {words}");
    }
    assert!(frames.iter().any(|frame| frame[3] == "0x88b5" && frame[1].contains("tag 0xabc")));
    let lengths = frames.iter().flat_map(|frame| &frame[4..]).flat_map(|lengths| lengths.split(','));
    assert!(lengths.filter_map(|length| length.parse::<u64>().ok()).sum::<u64>() >= 600_000);
}

/// The packets that a short talk does not have, as emx writes them, each with what is to be made of it.
fn rare_packets() -> Vec<(Vec<u8>, &'static str)> {
    use emx_wire::*;

    fn packet(write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
        let mut bytes = [0; 1200];
        let mut out = Writer::new(&mut bytes);
        write(&mut out);
        finish(&mut out, Check::Crc32c);
        out.written().to_vec()
    }
    // A frame after it shows that its length was read rightly.
    fn frame(write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
        packet(|out| {
            begin(out, Token(5), None);
            write(out);
            Frame::put_close(out);
        })
    }
    let request = |action, len| {
        frame(|out| {
            let request = Request { number: 1, action, key: 2, offset: 3, len };
            request.write(out);
            out.reserve(request.payload_len().unwrap());
        })
    };
    let (number, label) = (MessageNumber(9), Label { space: Space::Active, tag: 0, data: Some(1) });
    let offer = Some(Offer { at: 1, pass_at: 2, pass: 3 });
    let announce = Announce { number, label, len: 70, first: 0, pull: true, packed: true, receipt: true, offer };
    let ack = Ack { path: 1, largest: 40, window: 9, marks: 0, reordered: true, crowded: true };
    let locators = [Locator::Ip("2001:db8::1".parse().unwrap()), Locator::Mac(Mac([2; 6]))];
    let ports = locators.map(|locator| Port { rail: 0, mtu: 1500, locator });
    let atomic = |op| Action::Atomic { op, datatype: Datatype::U64, fetches: true };
    let record = lookup::NameRecord { nic: Mac([2; 6]), board: 1, number: 63 };
    let seek = |who, number| {
        lookup::Lookup::Seek(lookup::Seek { who, board: None, number, request: None, has_ip: [true; 2] }).write(1)
    };
    let verdict = lookup::Verdict::Granted([2; _]);
    let answer = lookup::Lookup::Answer(lookup::Answer { host: "node7".into(), record, verdict });
    vec![
        (seek(lookup::Who::Named("node7".into()), Some(63)), "Seek listener 63 on node7"),
        (seek(lookup::Who::Nic(record.nic), None), "Seek any listener on 02:02:02:02:02:02"),
        (answer.write(1), "Answer from listener 63 on node7: Granted"),
        (lookup::Lookup::SealedAnswer(vec![1; 40]).write(1), "Sealed answer"),
        (lookup::Lookup::Reject(63, lookup::Reject::OtherKey).write(1), "Reject The key files differ"),
        (refusal(EndpointId(1)).to_vec(), "Refusal"),
        (packet(|out| Quote(1).vacant(out)), "Vacant"),
        (lookup::Lookup::UserSeek(vec![1; 240]).write(1), "User's seek"),
        (
            packet(|out| Step::Mismatch(Token(1), Mismatch::OtherKey).write(out, |_| [0; 16])),
            "Key mismatch The keys differ",
        ),
        (frame(|out| ack.write(out, [Gap { start: 3, len: 2 }; 2].into_iter())), "Plain Ack 40 with gaps, Close"),
        (frame(|out| Frame::put_inline(out, number, &label, 0)), "Plain Inline tag 0x0 0 bytes, Close"),
        (frame(|out| Frame::put_announce(out, &announce)), "Plain Announce pack 70 bytes, Close"),
        (frame(|out| Frame::put_body(out, Place { number, offset: 1 }, 0)), "Plain Body 0 bytes, Close"),
        (frame(|out| Frame::put_withdraw(out, number)), "Plain Withdraw message 9, Close"),
        (frame(|out| Frame::put_taken(out, number)), "Plain Taken message 9, Close"),
        (frame(|out| Frame::put_ports(out, 1, &ports)), "Plain Ports, Close"),
        (frame(Frame::put_translated), "Plain Translated, Close"),
        (request(Action::Put(Some(1)), 1024), "Plain Request Put 1024 bytes, Close"),
        (request(Action::Put(None), 1025), "Plain Request Put 1025 bytes, Close"),
        (request(Action::Get, 8), "Plain Request Get 8 bytes, Close"),
        (request(atomic(AtomicOp::Read), 16), "Plain Request Fetching atomic 16 bytes, Close"),
        (request(atomic(AtomicOp::SwapIfEqual), 16), "Plain Request Fetching atomic 16 bytes, Close"),
        (
            frame(|out| Reply { number: 1, denial: Some(Denial::Range) }.write(out, 0)),
            "Plain Reply Out of range, Close",
        ),
        (frame(|out| out.put(&[31])), "Plain [malformed]"),
        (frame(|out| Frame::put_inline(out, number, &label, 100)), "Plain [malformed]"),
    ]
}

#[test]
fn rare_packets_are_understood_and_damage_breaks_nothing() {
    let Some(capture) = Capture::new("rare") else { return };
    let (rare, mut rng) = (rare_packets(), fastrand::Rng::with_seed(6));
    let damaged = (0..2000).map(|nth| {
        let mut packet = rare[nth % rare.len()].0.clone();
        let at = rng.usize(1..packet.len().min(80));
        packet[at] = rng.u8(..);
        packet.truncate(if nth % 7 == 0 { at } else { usize::MAX });
        packet
    });
    let mut file = [0xa1b2_c3d4u32, 4 << 16 | 2, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
    for packet in rare.iter().map(|(packet, _)| packet.clone()).chain(damaged) {
        let frame = [&[2; 12][..], &[0x88, 0xb5], &[0; 8], &packet].concat();
        file.extend([0, 0, frame.len() as u32, frame.len() as u32].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    std::fs::write(&capture.0, file).unwrap();
    let frames = capture.read("eth", &["_ws.col.Info", "_ws.expert.message"]);
    rare.iter().zip(&frames).for_each(|((_, summary), frame)| assert_eq!(frame[0], *summary));
    frames.iter().for_each(|frame| assert!(!frame[1].to_lowercase().contains("lua"), "{frame:?}"));
}

#[test]
fn every_kind_and_frame_in_the_docs_is_in_the_dissector() {
    let read = |path| std::fs::read_to_string(repository(path)).unwrap();
    let (docs, dissector) = (read("docs/wire-protocol.md"), read("wireshark/emx.lua"));
    for (head, call) in [("| Kind | Name |", "kind"), ("| Type | Name |", "frame")] {
        let rows =
            docs.split(head).skip(1).flat_map(|table| table.lines().skip(2).take_while(|row| row.starts_with('|')));
        // Briefs are only in shared memory.
        let numbers =
            rows.filter(|row| !row.contains("| Brief |")).flat_map(|row| row.split('|').nth(1).unwrap().split(','));
        let numbers: BTreeSet<u8> = numbers.filter_map(|number| number.trim().parse().ok()).collect();
        assert!(numbers.len() > 5, "the docs have no table of {call}s");
        numbers
            .iter()
            .for_each(|number| assert!(dissector.contains(&format!("\n{call}({number}, ")), "{call} {number}"));
    }
}
