//! The key that a job's endpoints share, and its text form.

use std::fmt;

use emx_wire::Address;
use ring::{hkdf, hmac};

const PREFIX: &str = "emx-key:";

/// What admits an endpoint to a job. It is only ever derived from.
#[derive(Clone, PartialEq, Eq)]
pub struct Key([u8; Self::LEN]);

impl Key {
    /// Its length in bytes.
    pub const LEN: usize = 32;

    /// `bytes` must be unpredictable.
    pub fn new(bytes: [u8; Self::LEN]) -> Self {
        Self(bytes)
    }

    /// Reads what [`Key::reveal`] wrote. Letter case and surrounding white space don't matter.
    pub fn parse(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text.trim().to_ascii_lowercase().strip_prefix(PREFIX)?).ok().map(Self)
    }

    /// The text form.
    pub fn reveal(&self) -> String {
        format!("{PREFIX}{}", hex::encode(self.0))
    }

    /// Shows that `message` is from a holder of the key, and tells nothing of the key. A proof made for one `purpose`
    /// is of no use for another. It can be replayed, so `message` should hold random bytes of the verifier's.
    pub fn prove(&self, purpose: &str, message: &[u8]) -> [u8; 32] {
        let both = hkdf::Salt::new(hkdf::HKDF_SHA256, b"emx proof").extract(&self.0);
        let info = [purpose.as_bytes()];
        let derived = both.expand(&info, hmac::HMAC_SHA256).expect("HKDF can give one block");
        let proof = hmac::sign(&derived.into(), message);
        std::array::from_fn(|at| proof.as_ref()[at])
    }

    /// Checks what [`Key::prove`] made, in a time that does not depend on where it is wrong.
    pub fn verify(&self, purpose: &str, message: &[u8], proof: &[u8]) -> bool {
        subtle::ConstantTimeEq::ct_eq(&self.prove(purpose, message)[..], proof).into()
    }

    /// The pre-shared key for greeting `address`. It takes both this key and the address's secret.
    pub(super) fn psk(&self, address: &Address) -> Option<[u8; 32]> {
        let both = hkdf::Salt::new(hkdf::HKDF_SHA256, &address.secret().0).extract(&self.0);
        let mut psk = [0; 32];
        both.expand(&[b"emx psk", &address.id().0.to_le_bytes()], hkdf::HKDF_SHA256).ok()?.fill(&mut psk).ok()?;
        Some(psk)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_one_key_purpose_and_message() {
        let [key, other] = [1, 2].map(|byte| Key::new([byte; Key::LEN]));
        let proof = key.prove("a", b"bc");
        assert!(key.verify("a", b"bc", &proof));
        assert!(!other.verify("a", b"bc", &proof) && !key.verify("ab", b"c", &proof));
        assert!(!key.verify("a", b"bd", &proof) && !key.verify("a", b"bc", &proof[..31]));
    }

    #[test]
    fn the_text_form_survives_editors_and_nothing_else_passes() {
        let key = Key::new(std::array::from_fn(|at| 7 * at as u8));
        let text = key.reveal();
        for good in [text.clone(), format!(" \t{text}\r\n\r\n"), text.to_uppercase()] {
            assert_eq!(Key::parse(&good), Some(key.clone()), "{good:?}");
        }
        let (short, digits) = (&text[..text.len() - 2], &text[PREFIX.len()..]);
        let changed = ["+1", "g0", "é", "000"].map(|end| format!("{short}{end}"));
        for bad in ["", short, digits, &format!("{text}\n{text}")].into_iter().chain(changed.iter().map(|s| &**s)) {
            assert_eq!(Key::parse(bad), None, "{bad:?}");
        }
    }
}
