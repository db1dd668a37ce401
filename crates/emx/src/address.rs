//! Addresses.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// All that a peer needs to reach an endpoint. It is new at each open.
///
/// It holds a secret, and whoever has the address may send to the endpoint. The text and byte forms include the
/// secret; `Debug` leaves it out.
///
/// ```
/// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
/// let text = endpoint.address().to_string();
/// assert_eq!(text.parse::<emx::Address>()?, endpoint.address());
/// # Ok::<(), emx::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address(pub(crate) emx_core::Address);

impl Address {
    /// The length of the byte form.
    pub const LEN: usize = emx_core::Address::LEN;

    /// The byte form.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        *self.0.as_bytes()
    }

    /// Checks and reads the byte form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let address = emx_core::Address::from_bytes(bytes);
        address.map(Self).map_err(|why| Error::text(ErrorKind::Address, format!("the address is not valid: {why}")))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(|why| {
            // Enough to tell which address it is. The secret starts after this.
            let start: String = text.trim().chars().take(22).collect();
            let more = if start.len() < text.trim().len() { "..." } else { "" };
            Error::text(ErrorKind::Address, format!("the address {start:?}{more} is not valid: {why}"))
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}
