//! How an endpoint that listens answers lookups. It keeps nothing of them, and its engine sees none.

use emx_wire::lookup::{Answer, Card, Lookup, Rebuff, Seek, Verdict, Who};
use emx_wire::{Address, Mac};

use crate::{Key, Salt};

/// An endpoint that listens under a name.
#[derive(Clone, Debug)]
pub struct Listener {
    /// What it gives to whoever has `key`.
    pub address: Address,
    /// Its name.
    pub card: Card,
    /// Whether it also answers to its host's other boards.
    pub any_board: bool,
    /// What callers must know.
    pub key: u32,
    /// The key file's key, under which all is then said.
    pub file_key: Option<Key>,
}

/// What a listener needs to know of its host and of a packet's way.
pub struct Surroundings<'a> {
    /// The host's name.
    pub host: &'a str,
    /// Its boards.
    pub boards: &'a [Mac],
    /// Whether some listener on it has a number.
    pub is_open: &'a dyn Fn(u16) -> bool,
    /// Whether the packet came from a network that is allowed.
    pub allowed: bool,
    /// Fresh for each packet, where there is a key file.
    pub salt: Salt,
}

impl Listener {
    /// The reply to `packet`, which is never longer than that.
    pub fn reply(&self, packet: &[u8], around: &Surroundings<'_>) -> Option<Vec<u8>> {
        let (ticket, packet) = Lookup::parse(packet)?;
        let rebuff = |why| Some(Lookup::Rebuff(self.card.number, why).write(ticket));
        let seek = match (packet, &self.file_key) {
            (Lookup::Seek(_) | Lookup::SealedSeek(_), _) if !around.allowed => return rebuff(Rebuff::Distant),
            (Lookup::Seek(seek), None) => seek,
            (Lookup::Seek(_), Some(_)) => return rebuff(Rebuff::KeyWanted),
            (Lookup::SealedSeek(_), None) => return rebuff(Rebuff::NoKey),
            (Lookup::SealedSeek(sealed), Some(key)) => match key.open_lookup(ticket, sealed) {
                Some(Lookup::Seek(seek)) => seek,
                _ => return rebuff(Rebuff::OtherKey),
            },
            _ => return None,
        };
        let answer = Lookup::Answer(self.answer(&seek, around)?);
        Some(match &self.file_key {
            Some(key) => Lookup::SealedAnswer(key.seal_lookup(ticket, &answer, around.salt)?).write(ticket),
            None => answer.write(ticket),
        })
    }

    fn answer(&self, seek: &Seek, around: &Surroundings<'_>) -> Option<Answer> {
        let (own, is_sought) = (self.card, seek.number == Some(self.card.number));
        let mut boards = (0..=u8::MAX).zip(around.boards).map(|(board, &nic)| Card { nic, board, ..own });
        // Interfaces may have come and gone since the card was made.
        let mut find = |wanted: &dyn Fn(&Card) -> bool| Some(own).filter(wanted).or_else(|| boards.find(wanted));
        let card = match &seek.who {
            Who::Named(name) if !is_same_host(name, around.host) => return None,
            Who::Nic(nic) => find(&|card| card.nic == *nic),
            Who::Any | Who::Named(_) => find(&|card| seek.board.is_none_or(|board| card.board == board)),
        };
        let verdict = match (card, seek.number, seek.key) {
            // A seek without a key may have gone to every host.
            (None, _, None) if matches!(seek.who, Who::Nic(_)) => return None,
            (_, Some(other), _) if !is_sought && (around.is_open)(other) => Verdict::Open,
            (None, ..) => Verdict::NoBoard,
            (_, None, _) => Verdict::Open,
            _ if !is_sought => Verdict::Vacant,
            (Some(card), ..) if card != own && !self.any_board => Verdict::OtherBoard,
            (.., None) => Verdict::Open,
            (.., Some(key)) if key == self.key => Verdict::Granted(self.address),
            _ => Verdict::WrongKey,
        };
        Some(Answer { host: around.host.into(), card: card.unwrap_or(own), verdict })
    }
}

/// Letter case does not matter, nor does a domain that only one of the two has.
pub fn is_same_host(a: &str, b: &str) -> bool {
    let is_short_for =
        |short: &str, long: &str| long.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(short));
    a.eq_ignore_ascii_case(b) || is_short_for(a, b) || is_short_for(b, a)
}
