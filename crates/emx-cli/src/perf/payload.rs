//! What messages hold under `--verify`.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

/// The contents of one trial's messages: different for each trial, message and offset, so that a stale, repeated
/// or misplaced piece shows. Without a seed, nothing is written or checked.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Payload {
    pub seed: Option<u64>,
}

impl Payload {
    /// For the messages that go the other way.
    pub fn reply(self) -> Self {
        Self { seed: self.seed.map(|seed| !seed) }
    }

    #[inline]
    pub fn fill(self, message: u64, bytes: &mut [u8]) {
        let Some(seed) = self.seed else { return };
        let (mut next, (words, rest)) = (pattern(seed, message), bytes.as_chunks_mut());
        words.iter_mut().for_each(|word| *word = next());
        rest.copy_from_slice(&next()[..rest.len()]);
    }

    #[inline]
    pub fn check(self, message: u64, bytes: &[u8]) -> Result<()> {
        let Some(seed) = self.seed else { return Ok(()) };
        let (mut next, (words, rest)) = (pattern(seed, message), bytes.as_chunks());
        if words.iter().all(|word| *word == next()) && next().starts_with(rest) {
            return Ok(());
        }
        let mut sent = vec![0; bytes.len()];
        self.fill(message, &mut sent);
        let at = bytes.iter().zip(&sent).take_while(|(got, sent)| got == sent).count();
        let (len, got, sent) = (bytes.len(), bytes[at], sent[at]);
        bail!("byte {at} of message {message}, of {len} bytes, arrived as {got:#04x} and was sent as {sent:#04x}")
    }
}

#[inline]
fn pattern(seed: u64, message: u64) -> impl FnMut() -> [u8; 8] {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut state = (seed.wrapping_mul(ODD).rotate_left(32) ^ message).wrapping_mul(0xd6e8_feb8_6659_fd93);
    move || {
        state = state.wrapping_add(ODD);
        (state ^ state >> 29).to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAYLOAD: Payload = Payload { seed: Some(1) };

    #[test]
    fn a_wrong_bit_anywhere_is_found_and_placed() {
        for len in 1..=25 {
            let mut bytes = vec![0; len];
            PAYLOAD.fill(3, &mut bytes);
            PAYLOAD.check(3, &bytes).unwrap();
            for at in 0..len {
                bytes[at] ^= 0x10;
                assert!(PAYLOAD.check(3, &bytes).unwrap_err().to_string().starts_with(&format!("byte {at} of")));
                bytes[at] ^= 0x10;
            }
        }
    }

    #[test]
    fn another_message_is_not_taken_for_this_one() {
        let mut bytes = [0; 24];
        PAYLOAD.fill(3, &mut bytes);
        assert!(PAYLOAD.check(4, &bytes).is_err());
        assert!(PAYLOAD.check(3, &bytes[8..]).is_err());
        assert!(PAYLOAD.reply().check(3, &bytes).is_err());
        assert!(Payload { seed: Some(2) }.check(3, &bytes).is_err());
    }
}
