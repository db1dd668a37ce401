//! Seals and opens the packets of one session, with AES-256-GCM.
//!
//! A serial is used up when it is given out, whether or not the link then takes the packet, so no
//! nonce is ever used twice. Each direction, lane and epoch has its own key.

use emx_wire::{Sealed, Serial, Tag};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce};
use ring::hkdf::{HKDF_SHA256, Prk};

use super::replay::Seen;
use crate::Route;

/// A key serves 2^22 serials of at most 64 KiB each. That is 2^34 blocks, within the 2^34.5 that
/// TLS 1.3 allows an AES-GCM key.
const EPOCH_BITS: u32 = 22;
/// A lane for each path and for each way back. Further routes take the lanes over in turn.
const LANES_MAX: usize = 64;

/// A train has its first packet's serial, so the nonce also says which of the two is meant.
#[derive(Clone, Copy)]
enum Part {
    Packet,
    Train,
}

fn nonce(serial: Serial, part: Part) -> Nonce {
    let mut bytes = [0; 12];
    bytes[0] = part as u8;
    bytes[4..].copy_from_slice(&serial.0.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

/// The key for all the serials that differ only in their low bits.
struct Epoch {
    number: u64,
    key: LessSafeKey,
}

impl Epoch {
    #[cold]
    fn derive(secret: &Prk, serial: Serial) -> Option<Self> {
        let number = serial.0 >> EPOCH_BITS;
        let key = secret.expand(&[b"emx epoch", &number.to_le_bytes()], &AES_256_GCM).ok()?.into();
        Some(Self { number, key: LessSafeKey::new(key) })
    }

    #[inline]
    fn serves(&self, serial: Serial) -> bool {
        self.number == serial.0 >> EPOCH_BITS
    }

    #[inline]
    fn encrypt(&self, serial: Serial, part: Part, clear: &[u8], bytes: &mut [u8]) -> Option<Tag> {
        self.key.seal_in_place_separate_tag(nonce(serial, part), Aad::from(clear), bytes).ok()?.as_ref().try_into().ok()
    }

    #[inline]
    fn decrypt(&self, serial: Serial, part: Part, clear: &[u8], bytes: &mut [u8], tag: Tag) -> bool {
        self.key.open_in_place_separate_tag(nonce(serial, part), Aad::from(clear), tag.into(), bytes, 0..).is_ok()
    }
}

/// What it takes to open a train.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrainSeal {
    pub serial: Serial,
    pub tag: Tag,
}

struct LaneOut {
    route: Route,
    next: u64,
    epoch: Epoch,
}

struct LaneIn {
    lane: u8,
    seen: Seen,
    /// The latest.
    epoch: Epoch,
}

pub(crate) struct Ciphers {
    sending: Prk,
    receiving: Prk,
    first: u64,
    lanes_out: Vec<LaneOut>,
    /// How often a lane has been taken over.
    takeovers: usize,
    lanes_in: Vec<LaneIn>,
}

impl Ciphers {
    /// The secrets come from the handshake. Every lane counts from `first`.
    pub fn new(sending: &[u8; 32], receiving: &[u8; 32], first: u32) -> Self {
        let [sending, receiving] = [sending, receiving].map(|secret| Prk::new_less_safe(HKDF_SHA256, secret));
        Self { sending, receiving, first: first.into(), lanes_out: Vec::new(), takeovers: 0, lanes_in: Vec::new() }
    }

    /// What proves the challenges and responses that this end `sends`, or those that it takes.
    pub fn challenge_key(&self, sends: bool) -> Option<[u8; 32]> {
        let (secret, mut key) = (if sends { &self.sending } else { &self.receiving }, [0; 32]);
        secret.expand(&[b"emx challenge"], HKDF_SHA256).and_then(|okm| okm.fill(&mut key)).ok().map(|()| key)
    }

    /// Seals `packets` in place, and the `train` that follows if there is only one packet. After
    /// `None`, nothing of them may be sent.
    #[inline]
    pub fn seal(&mut self, route: &Route, mut packets: &mut [u8], train: &mut [u8]) -> Option<()> {
        let index = self.lanes_out.iter().position(|lane| lane.route == *route).or_else(|| self.lane_for(route))?;
        let lane = &mut self.lanes_out[index];
        while !packets.is_empty() {
            let serial = Serial::new(index as u8, lane.next)?;
            lane.next += 1;
            if !lane.epoch.serves(serial) {
                lane.epoch = Epoch::derive(&self.sending, serial)?;
            }
            let epoch = &lane.epoch;
            let tag = if train.is_empty() { None } else { Some(epoch.encrypt(serial, Part::Train, &[], train)?) };
            let encrypt = |header: &[u8], contents: &mut [u8]| epoch.encrypt(serial, Part::Packet, header, contents);
            let len = Sealed::write(packets, serial, tag, encrypt)?;
            packets = &mut packets[len..];
        }
        Some(())
    }

    #[cold]
    fn lane_for(&mut self, route: &Route) -> Option<usize> {
        let index = self.lanes_out.len();
        if index < LANES_MAX {
            let epoch = Epoch::derive(&self.sending, Serial::new(index as u8, self.first)?)?;
            self.lanes_out.push(LaneOut { route: *route, next: self.first, epoch });
            return Some(index);
        }
        self.takeovers += 1;
        self.lanes_out[self.takeovers % LANES_MAX].route = *route;
        Some(self.takeovers % LANES_MAX)
    }

    #[inline]
    fn lane_in(&self, serial: Serial) -> Option<&LaneIn> {
        self.lanes_in.iter().find(|lane| lane.lane == serial.lane())
    }

    #[inline]
    fn decrypt(&self, serial: Serial, part: Part, clear: &[u8], bytes: &mut [u8], tag: Tag) -> bool {
        match self.lane_in(serial).filter(|lane| lane.epoch.serves(serial)) {
            Some(lane) => lane.epoch.decrypt(serial, part, clear, bytes, tag),
            None => {
                Epoch::derive(&self.receiving, serial).is_some_and(|it| it.decrypt(serial, part, clear, bytes, tag))
            }
        }
    }

    /// Decrypts the packet's contents to `out`, which has their length, if it is authentic.
    #[inline]
    pub fn open(&self, packet: &Sealed<'_>, out: &mut [u8]) -> bool {
        out.copy_from_slice(packet.contents);
        self.decrypt(packet.serial, Part::Packet, packet.header, out, packet.tag)
    }

    /// Decrypts a train in place. After `false`, its bytes mean nothing.
    pub fn open_train(&self, seal: TrainSeal, bytes: &mut [u8]) -> bool {
        self.decrypt(seal.serial, Part::Train, &[], bytes, seal.tag)
    }

    /// Books the serial of an authentic packet. `false`: it is a replay.
    #[inline]
    pub fn admit(&mut self, serial: Serial) -> bool {
        let Some(lane) = self.lanes_in.iter_mut().find(|lane| lane.lane == serial.lane()) else {
            let Some(epoch) = Epoch::derive(&self.receiving, serial) else { return false };
            let mut seen = Seen::default();
            seen.insert(serial.count());
            self.lanes_in.reserve_exact(1);
            self.lanes_in.push(LaneIn { lane: serial.lane(), seen, epoch });
            return true;
        };
        if lane.seen.contains(serial.count()) {
            return false;
        }
        lane.seen.insert(serial.count());
        if serial.0 >> EPOCH_BITS > lane.epoch.number
            && let Some(epoch) = Epoch::derive(&self.receiving, serial)
        {
            lane.epoch = epoch;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use emx_wire::{Check, Token, Writer};

    use super::*;

    fn pair(first: u32) -> (Ciphers, Ciphers) {
        (Ciphers::new(&[1; 32], &[2; 32], first), Ciphers::new(&[2; 32], &[1; 32], first))
    }

    fn sealed(ciphers: &mut Ciphers, port: u16) -> Vec<u8> {
        let mut bytes = [0; 100];
        let mut out = Writer::new(&mut bytes);
        emx_wire::begin(&mut out, Token(7), None);
        out.put(b"contents");
        emx_wire::finish(&mut out, Check::Sealed);
        ciphers.seal(&Route::Udp(([127, 0, 0, 1], port).into(), crate::Source::ANY), out.written(), &mut []).unwrap();
        out.written().to_vec()
    }

    fn takes(ciphers: &mut Ciphers, bytes: &[u8]) -> bool {
        Sealed::parse(bytes).is_some_and(|packet| {
            let mut out = vec![0; packet.contents.len()];
            let taken = ciphers.open(&packet, &mut out) && ciphers.admit(packet.serial);
            assert!(!taken || out == b"contents");
            taken
        })
    }

    #[test]
    fn every_bit_is_authenticated_and_a_forgery_leaves_no_trace() {
        let (mut sender, mut receiver) = pair(0);
        let packet = sealed(&mut sender, 1);
        for bit in 0..8 * packet.len() {
            let mut forged = packet.clone();
            forged[bit / 8] ^= 1 << (bit % 8);
            assert!(!takes(&mut receiver, &forged), "bit {bit}");
        }
        assert!(receiver.lanes_in.is_empty() && !takes(&mut sender, &packet));
        assert!(takes(&mut receiver, &packet) && !takes(&mut receiver, &packet));
    }

    #[test]
    fn keys_change_with_the_epoch_and_late_packets_still_open() {
        let (mut sender, mut receiver) = pair((1 << EPOCH_BITS) - 2);
        let old = Epoch::derive(&sender.sending, Serial(0)).unwrap();
        let packets = [(); 4].map(|()| sealed(&mut sender, 1));
        let under_old = packets.each_ref().map(|bytes| {
            let Sealed { header, contents, serial, tag } = Sealed::parse(bytes).unwrap();
            old.decrypt(serial, Part::Packet, header, &mut contents.to_vec(), tag)
        });
        assert_eq!(under_old, [true, true, false, false]);
        assert!([0, 2, 1, 3].iter().all(|&at| takes(&mut receiver, &packets[at])));
    }

    #[test]
    fn no_serial_comes_twice_however_many_routes_there_are() {
        let ((mut sender, mut receiver), mut serials) = (pair(0), HashSet::new());
        for port in (0..3).flat_map(|_| 0..200) {
            let packet = sealed(&mut sender, port);
            assert!(serials.insert(Sealed::parse(&packet).unwrap().serial.0) && takes(&mut receiver, &packet));
        }
        assert_eq!(receiver.lanes_in.len(), LANES_MAX);
    }
}
