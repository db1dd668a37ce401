#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| emx_sim::fuzz::lookup(input));
