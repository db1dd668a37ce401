//! A ping-pong. With no argument it waits; run it again with that host's name, as the same user, on any host.

use std::time::Instant;

use emx::Endpoint;

/// The listener's number on its host, and its service id.
const NUMBER: u16 = 7000;
const SERVICE: u32 = 1;
const PING: u64 = 1;
const PONG: u64 = 2;
const ROUNDS: u32 = 100_000;

fn main() -> emx::Result<()> {
    let mut ball = [0; 8];
    if let Some(host) = std::env::args().nth(1) {
        let endpoint = Endpoint::open()?;
        let server = endpoint.connect(&host, NUMBER, SERVICE)?;
        let start = Instant::now();
        for _ in 0..ROUNDS {
            endpoint.send(server, PING, &ball)?;
            endpoint.receive((server, PONG), &mut ball)?;
        }
        println!("{ROUNDS} round trips, {:.2?} each", start.elapsed() / ROUNDS);
        endpoint.close()
    } else {
        let endpoint = Endpoint::builder().listen(NUMBER, SERVICE).open()?;
        // Naming the client in the receives makes them fail if it is lost.
        let client = endpoint.accept()?;
        for _ in 0..ROUNDS {
            endpoint.receive((client, PING), &mut ball)?;
            endpoint.send(client, PONG, &ball)?;
        }
        endpoint.close()
    }
}
