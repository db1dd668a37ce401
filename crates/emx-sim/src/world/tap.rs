//! A stranger on the network, who sees every packet and can send any.

use emx_proto::{Config, Engine, Key};
use emx_wire::Address;

use super::World;
use crate::Tapped;

impl World {
    /// The endpoint's address.
    pub fn address(&self, endpoint: usize) -> Address {
        *self.network.addresses.of(endpoint)
    }

    /// Gives an endpoint that has not been used yet another key than the setup's.
    pub fn set_key(&mut self, endpoint: usize, key: Option<Key>) {
        let seed = [self.network.rng.u64(..), self.network.rng.u64(..)];
        let config = Config { key, seed, ..self.network.setup.config.clone() };
        self.endpoints[endpoint].engine = Engine::new(self.address(endpoint), config);
        self.expect_partition();
    }

    /// Changes the random bytes that engines draw from now on, and nothing else.
    pub fn reseed_entropy(&mut self, seed: u64) {
        self.network.entropy.seed(seed);
    }

    /// What has been put on the network since the last call, lost or not. The first call starts the tap.
    pub fn tap(&mut self) -> Vec<Tapped> {
        self.network.tapped.replace(Vec::new()).unwrap_or_default()
    }

    /// Makes `packets` arrive now, as if their `from` had sent them.
    pub fn inject(&mut self, packets: &Tapped) {
        self.network.inject(packets);
        self.rouse_receivers();
    }
}
