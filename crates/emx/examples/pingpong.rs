//! A ping-pong. With no argument it prints an address and waits; run it again with that address, on any host.

use std::time::Instant;

use emx::Endpoint;

const PING: u64 = 1;
const PONG: u64 = 2;
const ROUNDS: u32 = 100_000;

fn main() -> emx::Result<()> {
    let endpoint = Endpoint::open()?;
    let mut ball = [0; 8];
    if let Some(address) = std::env::args().nth(1) {
        let server = endpoint.add_peer(&address.parse()?)?;
        let start = Instant::now();
        for _ in 0..ROUNDS {
            endpoint.send(server, PING, &ball)?;
            endpoint.receive((server, PONG), &mut ball)?;
        }
        println!("{ROUNDS} round trips, {:.2?} each", start.elapsed() / ROUNDS);
    } else {
        println!("{}", endpoint.address());
        // Naming the client in the receives makes them fail if it is lost.
        let client = endpoint.probe(PING)?.peer();
        for _ in 0..ROUNDS {
            endpoint.receive((client, PING), &mut ball)?;
            endpoint.send(client, PONG, &ball)?;
        }
    }
    endpoint.close()
}
