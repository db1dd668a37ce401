//! A process with one endpoint, which does as its standard input says.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

const MARK: &str = "actor: ";

#[test]
#[ignore = "other tests run it, as a process of its own"]
fn act() {
    let endpoint = emx::Endpoint::open().unwrap();
    println!("\n{MARK}{} {}", std::process::id(), endpoint.address());
    let (mut peer, mut posted) = (None, Vec::new());
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let words: Vec<&str> = line.split(' ').collect();
        let (tag, buffer) = (|| words[1].parse::<u64>().unwrap(), || vec![7; words[2].parse().unwrap()]);
        match words[0] {
            "peer" => peer = Some(endpoint.add_peer(&words[1].parse().unwrap()).unwrap()),
            "send" => endpoint.send(peer.unwrap(), tag(), &buffer()[..]).unwrap(),
            "receive" => drop(endpoint.receive((peer.unwrap(), tag()), &mut buffer()[..]).unwrap()),
            "post_send" => posted.push(endpoint.post_send(peer.unwrap(), tag(), buffer())),
            "post_receive" => posted.push(endpoint.post_receive((peer.unwrap(), tag()), buffer())),
            "compute" => loop {
                std::hint::spin_loop();
            },
            other => panic!("no order {other}"),
        }
        println!(
            "{MARK}{}",
            peer.and_then(|peer| endpoint.link_to(peer).unwrap()).map_or("-".into(), |link| link.to_string())
        );
    }
}

/// Dropping it kills the process.
pub struct Actor {
    child: Child,
    replies: BufReader<ChildStdout>,
    pub pid: u32,
    pub address: String,
}

impl Actor {
    /// `command` must end in a program that runs another.
    pub fn start(command: &mut Command) -> Self {
        command.arg(std::env::current_exe().unwrap()).args(["--exact", "actor::act", "--ignored", "--nocapture"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut actor = Self { child, replies, pid: 0, address: String::new() };
        let first = actor.reply();
        let (pid, address) = first.split_once(' ').unwrap();
        (actor.pid, actor.address) = (pid.parse().unwrap(), address.into());
        actor
    }

    /// Two that have each other for their peer.
    pub fn pair(commands: [&mut Command; 2]) -> [Self; 2] {
        let [mut a, mut b] = commands.map(Self::start);
        a.does(&format!("peer {}", b.address));
        b.does(&format!("peer {}", a.address));
        [a, b]
    }

    /// The endpoint's id, which is little-endian in the address.
    pub fn id(&self) -> String {
        format!("{:016x}", u64::from_str_radix(&self.address[6..22], 16).unwrap().swap_bytes())
    }

    pub fn secret(&self) -> &str {
        &self.address[22..46]
    }

    /// Gives an order, and does not wait for it to be done.
    pub fn begins(&mut self, order: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    /// Returns the link to the peer afterwards.
    pub fn does(&mut self, order: &str) -> String {
        self.begins(order);
        self.reply()
    }

    pub fn reply(&mut self) -> String {
        let reply = (&mut self.replies).lines().find_map(|line| Some(line.unwrap().strip_prefix(MARK)?.to_owned()));
        reply.unwrap_or_else(|| panic!("the actor has ended: {}", self.end()))
    }

    /// A message of `len` bytes goes to `other`, whole. Returns the link that small ones then take.
    pub fn tells(&mut self, other: &mut Self, tag: u64, len: usize) -> String {
        other.begins(&format!("receive {tag} {len}"));
        let link = self.does(&format!("send {tag} {len}"));
        other.reply();
        link
    }

    pub fn signal(&self, signal: Signal) {
        let _ = Pid::from_raw(self.pid as i32).map(|pid| kill_process(pid, signal));
    }

    /// Lets it close its endpoint, and returns what it wrote on standard error.
    pub fn end(&mut self) -> String {
        let mut said = String::new();
        drop(self.child.stdin.take());
        self.child.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        self.child.wait().unwrap();
        said
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|ended| ended.is_none()) {
            self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
