//! How an endpoint that listens answers lookups. It keeps nothing of them, and its engine sees none.

use emx_wire::lookup::{Answer, Lookup, NameRecord, Reject, Seek, Verdict, Who};
use emx_wire::{Address, Mac};

use crate::crypto::grant;
use crate::{Key, Salt};

/// An endpoint that listens under a name.
#[derive(Clone, Debug)]
pub struct Listener {
    /// What it gives to a seeker that it admits.
    pub address: Address,
    /// Its name.
    pub record: NameRecord,
    /// Whether it also answers to its host's other boards.
    pub any_board: bool,
    /// Its service id, which keeps programs from meeting by mistake.
    pub service: u32,
    /// Whom it admits.
    pub admission: Admission,
}

/// Whom a listener admits.
#[derive(Clone, Debug)]
pub enum Admission {
    /// Those that have this key file's key.
    KeyFile(Key),
    /// Those that have the user's key, if that could be loaded, and those that are trusted without one.
    User(Option<Key>),
}

/// What a listener needs to know of its host and of a packet's way.
pub struct ReplyContext<'a> {
    /// The host's name.
    pub host: &'a str,
    /// Its boards.
    pub boards: &'a [Mac],
    /// Whether some listener on it has a number.
    pub is_open: &'a dyn Fn(u16) -> bool,
    /// Whether the settings let anybody call by this way.
    pub allowed: bool,
    /// Whether the sender is trusted without a key: it is the same user on this host, or the settings say so.
    pub trusted: bool,
    /// For a frame: whether the listener takes UDP on that wire, by IPv4 and by IPv6.
    pub has_ip: [bool; 2],
    /// Random, and fresh for each packet.
    pub salt: Salt,
    /// The same.
    pub ephemeral: [u8; 32],
}

impl Listener {
    /// The reply to `packet`, which is never longer than that.
    pub fn reply(&self, packet: &[u8], context: &ReplyContext<'_>) -> Option<Vec<u8>> {
        let (ticket, packet) = Lookup::parse(packet)?;
        let unseal = |key: &Key, sealed: &[u8], otherwise| match key.open_lookup(ticket, sealed) {
            Some(Lookup::Seek(seek)) => Ok((seek, Some(key.clone()))),
            _ => Err(otherwise),
        };
        let admitted = match (packet, &self.admission) {
            (Lookup::Answer(_) | Lookup::SealedAnswer(_) | Lookup::Reject(..), _) => return None,
            _ if !context.allowed => Err(Reject::Network),
            (Lookup::SealedSeek(sealed), Admission::KeyFile(key)) => unseal(key, &sealed, Reject::OtherKey),
            (_, Admission::KeyFile(_)) => Err(Reject::KeyWanted),
            (Lookup::SealedSeek(_), _) => Err(Reject::NoKey),
            (Lookup::UserSeek(sealed), Admission::User(Some(key))) => unseal(key, &sealed, Reject::OtherUser),
            (Lookup::UserSeek(_), _) => Err(Reject::NoUserKey),
            (Lookup::Seek(seek), _) if context.trusted => Ok((seek, None)),
            (Lookup::Seek(_), _) => Err(Reject::Stranger),
        };
        // A firewall for IP does not see frames. So where UDP could carry the lookup it must, and on a wire with IP a
        // frame that is not admitted draws nothing.
        let (seek, key) = match admitted {
            Ok((seek, _)) if (0..2).any(|family| seek.has_ip[family] && context.has_ip[family]) => return None,
            Ok(admitted) => admitted,
            Err(_) if context.has_ip.contains(&true) => return None,
            Err(why) => return Some(Lookup::Reject(self.record.number, why).write(ticket)),
        };
        let answer = Lookup::Answer(self.answer(&seek, context)?);
        Some(match key {
            Some(key) => Lookup::SealedAnswer(key.seal_lookup(ticket, &answer, context.salt)?).write(ticket),
            None => answer.write(ticket),
        })
    }

    fn answer(&self, seek: &Seek, context: &ReplyContext<'_>) -> Option<Answer> {
        let (own, is_sought) = (self.record, seek.number == Some(self.record.number));
        let mut boards = (0..=u8::MAX).zip(context.boards).map(|(board, &nic)| NameRecord { nic, board, ..own });
        // Interfaces may have come and gone since the record was made.
        let mut find = |wanted: &dyn Fn(&NameRecord) -> bool| Some(own).filter(wanted).or_else(|| boards.find(wanted));
        let record = match &seek.who {
            Who::Named(name) if !is_name_of(name, context.host) => return None,
            Who::Nic(nic) => find(&|record| record.nic == *nic),
            Who::Any | Who::Named(_) => find(&|record| seek.board.is_none_or(|board| record.board == board)),
        };
        let verdict = match (record, seek.number, seek.request) {
            // A seek that asks for no address may have gone to every host.
            (None, _, None) if matches!(seek.who, Who::Nic(_)) => return None,
            (_, Some(other), _) if !is_sought && (context.is_open)(other) => Verdict::Open,
            (None, ..) => Verdict::NoBoard,
            (_, None, _) => Verdict::Open,
            _ if !is_sought => Verdict::Vacant,
            (Some(record), ..) if record != own && !self.any_board => Verdict::OtherBoard,
            (.., None) => Verdict::Open,
            (.., Some((service, _))) if service != self.service => Verdict::WrongService,
            (.., Some((_, public_key))) => Verdict::Granted(grant(&self.address, &public_key, context.ephemeral)?),
        };
        Some(Answer { host: context.host.into(), record: record.unwrap_or(own), verdict })
    }
}

/// Whether `name` is what `host` calls itself, or that without its domain. Letter case does not matter.
pub fn is_name_of(name: &str, host: &str) -> bool {
    [Some(host), host.split('.').next()].into_iter().flatten().any(|own| own.eq_ignore_ascii_case(name))
}
