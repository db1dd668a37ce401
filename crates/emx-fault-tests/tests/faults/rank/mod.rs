//! A rank: this program again, on one of the hosts. It reads an order a line, and answers each.

mod bulk;
mod system;
mod traffic;

use std::error::Error;
use std::sync::LazyLock;

use emx::{Endpoint, Peer, Request, Selector};

type Outcome = Result<String, Box<dyn Error>>;

const TAG: u64 = 1;

/// The first `len` bytes of what every message is made of.
fn pattern(len: usize) -> &'static [u8] {
    fn make(len: u32) -> Vec<u8> {
        (0..len).map(|at| (at % 251 + at / 4093) as u8).collect()
    }
    // A rank of a crowd has neither the time nor the memory for the longer one.
    static SHORT: LazyLock<Vec<u8>> = LazyLock::new(|| make(64 << 10));
    static LONG: LazyLock<Vec<u8>> = LazyLock::new(|| make(4 << 20));
    match len {
        _ if len <= SHORT.len() => &SHORT[..len],
        _ if len <= LONG.len() => &LONG[..len],
        _ => &LONG.repeat(len.div_ceil(LONG.len())).leak()[..len],
    }
}

fn verify(received: &[u8], len: usize) -> Outcome {
    if received == pattern(len) { done(()) } else { Err("the wrong bytes arrived".into()) }
}

fn done<T>(_: T) -> Outcome {
    Ok(String::new())
}

#[derive(Default)]
struct Rank {
    /// Never dropped.
    endpoint: Option<&'static Endpoint>,
    peer: Option<Peer>,
    /// Those of an all-to-all.
    peers: Vec<Peer>,
    send: Option<Request<'static, &'static [u8]>>,
    receive: Option<Request<'static, Vec<u8>>>,
}

#[test]
#[ignore = "the other tests start it"]
fn obey() {
    let mut rank = Rank::default();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let (order, argument) = line.split_once(' ').unwrap_or((&line, ""));
        match rank.obey(order, argument) {
            Ok(text) => println!("=> ok:{text}"),
            Err(error) => println!("=> error:{error:?}"),
        }
    }
}

impl Rank {
    fn obey(&mut self, order: &str, argument: &str) -> Outcome {
        let number = argument.parse().unwrap_or(0);
        match order {
            "open" => Ok(self.endpoint.insert(Box::leak(Box::new(Endpoint::open()?))).address().to_string()),
            "listen" => {
                let endpoint = Endpoint::builder().listen(number as u16, 7).open()?;
                done(self.endpoint.insert(Box::leak(Box::new(endpoint))))
            }
            "pid" => Ok(std::process::id().to_string()),
            "exit" => std::process::exit(0),
            "peak-memory" => system::status("VmHWM").map(|bytes| bytes.to_string()),
            "memory" => system::memory(argument),
            "limit-descriptors" => system::limit_descriptors(number),
            "spare-descriptors" => system::spare_descriptors(number),
            "spare-memory" => system::spare_memory(number),
            "drop-privilege" => system::drop_privilege(),
            "resolve-by" => system::resolve_by(argument),
            "spare-no-thread" => system::spare_no_thread(),
            "forbid-vmsplice" => system::forbid_vmsplice(),
            "alarms" => system::alarms(),
            "fork" => system::fork(self.endpoint.ok_or("no endpoint")?),
            "system" => system::inherited_descriptors(),
            "tcp-sink" => traffic::tcp_sink(),
            "tcp-source" => traffic::tcp_source(argument),
            "tcp-received" => traffic::tcp_received(),
            "stall" => traffic::stall(),
            _ => self.obey_with(self.endpoint.ok_or("no endpoint")?, order, argument, number),
        }
    }

    fn obey_with(&mut self, endpoint: &'static Endpoint, order: &str, argument: &str, len: usize) -> Outcome {
        let peer = self.peer.ok_or("no peer");
        let receive = |selector: Selector| {
            let (result, buffer) = endpoint.post_receive(selector, vec![0; len]).wait();
            verify(&buffer[..result?.len()], len)
        };
        match order {
            "add" => done(self.peer.insert(endpoint.add_peer(&argument.parse()?)?)),
            "add-all" => {
                for address in argument.split(' ') {
                    self.peers.push(endpoint.add_peer(&address.parse()?)?);
                }
                done(())
            }
            "connect" => {
                let [host, number, service] = argument.split(' ').collect::<Vec<_>>()[..] else { panic!("{argument}") };
                done(self.peer.insert(endpoint.connect(host, number.parse()?, service.parse()?)?))
            }
            "accept" => done(self.peer.insert(endpoint.accept()?)),
            "peer-name" => Ok(endpoint.peer_name(peer?)?.ok_or("no name")?.to_string()),
            "close" => done(endpoint.close()?),
            "counter" => Ok(endpoint.counters().get(argument).ok_or("no such counter")?.to_string()),
            "link" => Ok(endpoint.link_to(peer?)?.map(|link| link.to_string()).unwrap_or_default()),
            "send" => done(endpoint.send(peer?, TAG, pattern(len))?),
            "send-sync" => done(endpoint.send_sync(peer?, TAG, pattern(len))?),
            "receive" => receive((peer?, TAG).into()),
            "receive-any" => receive(TAG.into()),
            "post-send" => done(self.send.insert(endpoint.post_send(peer?, TAG, pattern(len)))),
            "post-receive" => done(self.receive.insert(endpoint.post_receive((peer?, TAG), vec![0; len]))),
            "post-receive-any" => done(self.receive.insert(endpoint.post_receive(TAG, vec![0; len]))),
            "wait-send" => done(self.send.take().ok_or("no send")?.wait().0?),
            "wait-receive" => {
                let (result, buffer) = self.receive.take().ok_or("no receive")?.wait();
                verify(&buffer[..result?.len()], buffer.len())
            }
            "answer" => traffic::answer(endpoint),
            "stream" => traffic::stream(endpoint, peer?, len),
            "send-series" => bulk::send_series(endpoint, peer?, len),
            "receive-series" => bulk::receive_series(endpoint, peer?, len),
            "all-to-all" => bulk::all_to_all(endpoint, &self.peers, len),
            "send-flood" => bulk::send_flood(endpoint, peer?),
            "receive-flood" => bulk::receive_flood(endpoint, peer?),
            "send-huge" => bulk::send_huge(endpoint, peer?),
            "receive-huge" => bulk::receive_huge(endpoint, peer?),
            _ => Err("no such order".into()),
        }
    }
}
