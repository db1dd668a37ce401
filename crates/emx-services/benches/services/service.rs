//! The service and the loads, which are the same on every stack.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use emx_testkit::bench::{cpu_time, percentile};

pub const SMALL: usize = 32;
pub const BULK: usize = 1 << 20;
/// Two keep the link full: one crosses while the reply to the other comes back.
pub const BULK_IN_FLIGHT: usize = 2;
/// Between the small calls beside bulk. It is the finest that tokio's timer gives.
pub const PAUSE: Duration = Duration::from_millis(1);
/// Long enough for emx to have its raw frames, and for windows to have grown.
pub const WARM_UP: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    One,
    Many,
    BesideBulk,
}

impl Load {
    pub const ALL: [Self; 3] = [Self::One, Self::Many, Self::BesideBulk];

    pub fn name(self) -> &'static str {
        ["one", "many", "bulk"][self as usize]
    }

    pub fn small_in_flight(self) -> usize {
        if self == Self::Many { 64 } else { 1 }
    }

    pub fn span(self) -> Duration {
        Duration::from_millis(if self == Self::BesideBulk { 2000 } else { 400 })
    }
}

/// A small request is echoed, bulk gets its first bytes back, and an empty one asks for the CPU time used.
pub fn answer<'a>(request: &'a [u8], scratch: &'a mut [u8; 8]) -> &'a [u8] {
    if request.is_empty() {
        *scratch = (cpu_time().as_nanos() as u64).to_le_bytes();
        return scratch;
    }
    &request[..SMALL]
}

pub fn request(number: u64) -> [u8; SMALL] {
    std::array::from_fn(|at| number.to_le_bytes()[at % 8])
}

/// A moment, with the CPU time that the client and the server had used by then.
pub struct Mark(Instant, [Duration; 2]);

impl Mark {
    pub fn new(servers_answer: &[u8]) -> Self {
        let server = Duration::from_nanos(u64::from_le_bytes(servers_answer.try_into().unwrap()));
        Self(Instant::now(), [cpu_time(), server])
    }
}

#[derive(Default)]
pub struct Tally {
    pub calls: u64,
    /// Of each small call, unless there are many in flight.
    pub times: Vec<Duration>,
    pub bulk_calls: u64,
}

/// The median and 99th percentile in µs, calls a second, bulk in Mbit/s, and the share of a core at each end.
pub type Figures = [f64; 6];

impl Tally {
    pub fn figures(self, start: &Mark, end: &Mark) -> Figures {
        let at = |percent| percentile(self.times.iter().map(|time| time.as_secs_f64() * 1e6), percent);
        let seconds = (end.0 - start.0).as_secs_f64();
        let [client, server] = [0, 1].map(|side| (end.1[side] - start.1[side]).as_secs_f64() / seconds);
        let bulk = (self.bulk_calls * 8 * BULK as u64) as f64 / seconds / 1e6;
        [at(50), at(99), self.calls as f64 / seconds, bulk, client, server]
    }
}

pub trait Client: Send + Sync + 'static {
    fn call(&self, request: &[u8]) -> impl Future<Output = Vec<u8>> + Send;
    fn call_bulk(&self, request: &Arc<[u8]>) -> impl Future<Output = Vec<u8>> + Send;
}

/// Runs a load, as one task for each call in flight.
pub async fn drive(client: Arc<impl Client>, load: Load) -> Figures {
    run(&client, load, WARM_UP).await;
    let start = Mark::new(&client.call(&[]).await);
    let tally = run(&client, load, load.span()).await;
    tally.figures(&start, &Mark::new(&client.call(&[]).await))
}

async fn run(client: &Arc<impl Client>, load: Load, span: Duration) -> Tally {
    let (mut tasks, over) = (tokio::task::JoinSet::new(), Arc::new(AtomicBool::new(false)));
    for task in 0..load.small_in_flight() as u64 {
        let (client, over) = (client.clone(), over.clone());
        tasks.spawn(async move {
            let mut tally = Tally::default();
            while !over.load(Relaxed) {
                let (request, start) = (request(tally.calls << 8 | task), (load != Load::Many).then(Instant::now));
                assert!(client.call(&request).await == request);
                tally.times.extend(start.map(|start| start.elapsed()));
                tally.calls += 1;
                if load == Load::BesideBulk {
                    tokio::time::sleep(PAUSE).await;
                }
            }
            tally
        });
    }
    for _ in 0..if load == Load::BesideBulk { BULK_IN_FLIGHT } else { 0 } {
        let (client, over, bulk) = (client.clone(), over.clone(), Arc::from(vec![7; BULK]));
        tasks.spawn(async move {
            let mut tally = Tally::default();
            while !over.load(Relaxed) {
                assert!(client.call_bulk(&bulk).await == bulk[..SMALL]);
                tally.bulk_calls += 1;
            }
            tally
        });
    }
    // A timer of tokio's would cost each of its polls a look at the clock.
    std::thread::spawn(move || {
        std::thread::sleep(span);
        over.store(true, Relaxed);
    });
    tasks.join_all().await.into_iter().fold(Tally::default(), |mut all, tally| {
        (all.calls, all.bulk_calls) = (all.calls + tally.calls, all.bulk_calls + tally.bulk_calls);
        all.times.extend(tally.times);
        all
    })
}

/// Runs `main` as a task, on a runtime with this thread alone.
pub fn on_tokio<T: Send + 'static>(main: impl Future<Output = T> + Send + 'static) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(runtime.spawn(main)).unwrap()
}
