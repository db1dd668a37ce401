//! The fuzz targets, on seeded noise and on the inputs that once broke emx.

use emx_sim::fuzz;

fn noise(count: u64, most: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(move |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..rng.usize(..most)).map(|_| rng.u8(..)).collect()
    })
}

#[test]
fn noise_breaks_no_parser_and_gains_a_stranger_nothing() {
    for (number, mut input) in noise(2000, 200).enumerate() {
        // Most noise would not get past the marker and the kind.
        input.splice(..0, [0xe0 | emx_wire::VERSION, number as u8 % 8]);
        fuzz::packet(&input);
        fuzz::address(&input);
    }
}

#[test]
fn a_peer_that_lies_breaks_no_engine() {
    noise(1000, 400).for_each(|input| fuzz::engine(&input));
}

#[test]
fn noise_gains_a_stranger_nothing_from_a_listener() {
    for (number, mut input) in noise(5000, 260).enumerate() {
        // Few values, so that fields are often valid and often match the listener's.
        input.iter_mut().for_each(|byte| *byte = [1, 1, 1, 1, 1, 0, 2, 7, *byte][usize::from(*byte) % 9]);
        input.splice(..0, [0xe0 | emx_wire::VERSION, [6, 6, 6, 7, 8, 9, 10][number % 7]]);
        fuzz::lookup(&input);
    }
}
