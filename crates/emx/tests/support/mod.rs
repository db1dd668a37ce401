//! Endpoints on real sockets, over loopback.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod executor;
pub mod process;

use std::sync::mpsc;
use std::time::Duration;

use emx::{Address, Builder, Endpoint, Link, Peer};
use emx_testkit::Namespace;
#[allow(unused_imports, reason = "each test program uses a part")]
pub use emx_testkit::{LONG, eventually, spawn_blocked};

pub const LINKS: [Link; 3] = [Link::Udp, Link::Shm, Link::Raw];
/// For showing that something does not happen.
pub const SHORT: Duration = Duration::from_millis(30);
/// A message that waits for its receive, on every link.
pub const LARGE: usize = 1 << 20;

/// Set for a test that another has started as its peer.
pub const CHILD: &str = "TEST_IS_CHILD";

pub fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// Runs a test, in a namespace of its own for the raw link, and fails it if it hangs.
pub fn on(link: Link, test: fn(Link)) {
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let (running, ended) = mpsc::channel::<()>();
    let thread = std::thread::Builder::new().name(name.clone()).spawn(move || {
        let _running = running;
        if link != Link::Raw || is_child() || Namespace::or_skip().inspect(Namespace::enter).is_some() {
            test(link);
        }
    });
    assert_eq!(ended.recv_timeout(4 * LONG), Err(mpsc::RecvTimeoutError::Disconnected), "it hangs on {link}");
    thread.unwrap().join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Makes a test for each link from each function.
#[macro_export]
macro_rules! on_each_link {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn udp() {
                $crate::support::on(emx::Link::Udp, super::$test);
            }

            #[test]
            fn shm() {
                $crate::support::on(emx::Link::Shm, super::$test);
            }

            #[test]
            fn raw() {
                $crate::support::on(emx::Link::Raw, super::$test);
            }
        }
    )+};
}

pub fn builder(link: Link) -> Builder {
    Endpoint::builder().links([link]).interfaces("lo").peer_timeout(Some(LONG))
}

/// An endpoint, and its name for the other end.
pub struct End {
    pub endpoint: Endpoint,
    pub peer: Peer,
}

impl std::ops::Deref for End {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

/// Two endpoints that have not yet talked.
pub fn pair(link: Link) -> (End, End) {
    pair_from(&builder(link))
}

pub fn pair_from(builder: &Builder) -> (End, End) {
    let (a, b) = (builder.open().unwrap(), builder.open().unwrap());
    let (to_b, to_a) = (a.add_peer(&b.address()).unwrap(), b.add_peer(&a.address()).unwrap());
    (End { endpoint: a, peer: to_b }, End { endpoint: b, peer: to_a })
}

/// Passes a message each way.
pub fn talk(a: &End, b: &End) {
    for (from, to) in [(a, b), (b, a)] {
        from.send(from.peer, u64::MAX, "hello").unwrap();
        from.progress();
        let mut word = [0; 5];
        to.receive((to.peer, u64::MAX), &mut word).unwrap();
        assert_eq!(&word, b"hello");
    }
}

pub fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn count(endpoint: &Endpoint, name: &str) -> u64 {
    endpoint.counters().get(name).unwrap()
}

#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: emx::Result<T>) -> emx::ErrorKind {
    result.unwrap_err().kind()
}

pub fn wire_address(address: Address) -> emx_wire::Address {
    emx_wire::Address::from_bytes(&address.to_bytes()).unwrap()
}

/// The same endpoint, as if it were at another port of 127.0.0.1.
pub fn at_port(address: Address, port: u16) -> Address {
    let (real, loopback) = (wire_address(address), emx_wire::Locator::Ip([127, 0, 0, 1].into()));
    Address::from_bytes(emx_wire::Address::new(real.id(), real.secret(), real.host(), port, &[loopback]).as_bytes())
        .unwrap()
}
