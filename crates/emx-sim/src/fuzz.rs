//! What the fuzz targets run. Each takes any bytes, and panics only on a fault in emx.

use emx_proto::{Admission, Config, Key, Link, Listener, ReplyContext, SendMode};
use emx_wire::lookup::{Lookup, NameRecord, PACKET_MAX, Seek, Verdict};
use emx_wire::{Address, EndpointId, Handshake, HostId, Label, Mac, Packet, Secret};

use crate::checker::Life;
use crate::network::forge::{self, Forgery};
use crate::{Deed, Filter, Layout, Merging, Message, Op, Setup, Shm, World, ms, us};

/// An address that is accepted can be used, and reads back the same.
pub fn address(input: &[u8]) {
    let from_text = str::from_utf8(input).ok().and_then(|text| text.parse().ok());
    // The check is only two bytes, so trying a few lets the fuzzer past it.
    let mended = input.get(..Address::LEN - 2).into_iter().flat_map(|start| {
        (0..=u8::MAX).filter_map(move |low| Address::from_bytes(&[start, &[low, *input.last()?]].concat()).ok())
    });
    for address in Address::from_bytes(input).ok().into_iter().chain(from_text).chain(mended) {
        assert_eq!(Address::from_bytes(address.as_bytes()), Ok(address));
        assert_eq!(address.to_string().parse(), Ok(address));
        assert!(format!("{address:?}").contains(&address.id().to_string()));
    }
}

/// Any bytes parse or are refused, and from a stranger they leave no trace and draw no longer reply.
pub fn packet(input: &[u8]) {
    // Whoever has the address can have any bytes decrypted.
    let _ = Handshake::parse(input);
    let config = Config { key: (input.len() % 2 == 1).then(|| Key::new([7; Key::LEN])), ..Config::default() };
    let mut world = World::new(0, Setup { raw: true, shm: Some(Shm::default()), config, ..Setup::default() });
    for link in [Link::Udp, Link::Raw, Link::Shm] {
        for bytes in [input.to_vec(), forge::seal(link, input)] {
            if let Ok((packet, len)) = Packet::parse(&bytes, forge::check_for(link)) {
                assert!(len <= bytes.len());
                if let Packet::Frames { mut frames, .. } = packet {
                    assert!(std::iter::from_fn(|| frames.read()).count() < len);
                }
            }
            let before = world.traffic(1).bytes;
            world.network.make_up(0, 1, link, bytes.clone());
            world.run_for(ms(100));
            assert!(world.traffic(1).bytes - before <= bytes.len() as u64, "a stranger drew a longer reply");
            assert!(!world.has_peers(1), "a stranger became a peer");
        }
    }
}

/// Any bytes draw from a listener no longer a reply, and its address only where the sender is trusted and has its
/// service id.
pub fn lookup(input: &[u8]) {
    const SERVICE: u32 = 0x0101_0101;
    let address = Address::new(EndpointId(1), Secret([0xa5; 12]), HostId(2), 3, &[]);
    let record = NameRecord { nic: Mac([1; 6]), board: 0, number: 0x0101 };
    let (host, boards) = (&"h".repeat(64), &[record.nic, Mac([2; 6])]);
    let mended = forge::seal(Link::Raw, &input[..input.len().min(PACKET_MAX - 4)]);
    for (bytes, mode) in [input, &mended].into_iter().flat_map(|bytes| (0..4).map(move |mode| (bytes, mode))) {
        let (trusted, key) = (mode & 1 == 0, Key::new([7; Key::LEN]));
        let admission = if mode & 2 == 0 { Admission::User(Some(key)) } else { Admission::KeyFile(key) };
        let listener = Listener { address, record, any_board: input.len() & 1 == 0, service: SERVICE, admission };
        let (is_open, has_ip) = (&|number| number % 2 == 1, [false; 2]);
        let around =
            ReplyContext { host, boards, is_open, allowed: true, trusted, has_ip, salt: [0; 16], ephemeral: [1; 32] };
        let asked = Lookup::parse(bytes).map(|(_, packet)| packet);
        let Some(reply) = listener.reply(bytes, &around) else { continue };
        assert!(reply.len() <= bytes.len(), "a stranger drew a longer reply");
        assert!(!reply.windows(12).any(|at| at == address.secret().0), "the secret is in clear");
        assert_eq!(listener.reply(&reply, &around), None, "two listeners would answer each other");
        match Lookup::parse(&reply).expect("a reply can be read").1 {
            Lookup::Answer(answer) if mode == 0 => {
                let has_id = matches!(asked, Some(Lookup::Seek(Seek { request: Some((SERVICE, _)), .. })));
                assert!(has_id || !matches!(answer.verdict, Verdict::Granted(_)), "a stranger got the address");
            }
            other => assert!(matches!(other, Lookup::Reject(..)), "a stranger got an answer"),
        }
    }
}

struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    fn len(&mut self) -> usize {
        self.pick(&[8, 0, 100, 1100, 1300, 5000, 33_000, 70_000, 270_000])
    }

    fn layout(&mut self) -> Layout {
        self.pick(&[Layout::Plain, Layout::Pieces(3)])
    }

    fn setup(&mut self) -> Setup {
        let (per_host, udp, raw) = self.pick(&[(1, true, false), (1, true, true), (1, false, true), (2, true, false)]);
        let mut setup =
            Setup { hosts: 2 / per_host, per_host, udp, raw, shm: Some(Shm::default()), ..Setup::default() };
        setup.merging = self.pick(&[Merging::Whole, Merging::Single, Merging::Gro]);
        setup.rails[0].faults.loss = self.pick(&[0.0, 0.0, 0.1]);
        setup.rails = setup.rails.repeat(self.pick(&[1, 2]));
        let (unexpected_max, first_number) = (self.pick(&[64 << 20, 40_000]), self.pick(&[0, u32::MAX - 3]));
        let key = (self.byte() % 16 == 15).then(|| Key::new([7; Key::LEN]));
        setup.config = Config { peer_timeout: Some(ms(10)), unexpected_max, first_number, key, ..Config::default() };
        setup
    }

    fn forgery(&mut self, replaces: bool) -> Forgery {
        let (after, at, len) = (self.byte() % 8, self.byte().into(), self.byte() % if replaces { 128 } else { 9 });
        Forgery { after, at, bytes: (0..len).map(|_| self.byte()).collect(), replaces }
    }
}

/// Two endpoints run the script in `input`, which also rewrites packets between them. A peer that
/// lies can spoil messages, but each operation must still complete once, and a close must end.
pub fn engine(input: &[u8]) {
    let mut script = Script(input);
    let mut world = World::new(0, script.setup());
    world.checker.lied_to = true;
    for _ in 0..64 {
        if script.0.is_empty() {
            break;
        }
        let step = script.byte();
        let (at, tag) = (usize::from(step & 1), u64::from(step >> 1 & 1));
        match step >> 2 & 15 {
            0..4 => world.run_for(script.pick(&[us(1), us(6), us(30), us(300), ms(3)])),
            4..8 => world.network.forgeries.push_back(script.forgery(tag == 1)),
            _ if !world.awake(at) => {}
            8..11 => {
                let (len, layout) = (script.len(), script.layout());
                let mode = script.pick(&[SendMode::Standard, SendMode::Delivered, SendMode::Placed, SendMode::Sync]);
                world.send(at, 1 - at, Message { label: Label { tag, ..Label::default() }, len, mode, layout });
            }
            13 => {
                let put = Deed::Put { inject: false, notice: true };
                let deed = script.pick(&[put, Deed::Get, Deed::Add(true), Deed::Add(false), Deed::Stray]);
                world.access((at, 1 - at), deed, 0..script.len(), script.layout());
            }
            11..13 => {
                let filter =
                    Filter { source: Some(1 - at), tag, ignore: script.pick(&[0, u64::MAX]), ..Filter::default() };
                world.receive_into(at, filter, script.len(), script.layout());
            }
            14 => {
                let op = Op(script.byte().into());
                if op < world.checker.next_op() && world.checker[op].endpoint == at {
                    world.cancel(op);
                }
            }
            _ => world.close(at),
        }
    }
    world.run_for(ms(1));
    for at in 0..2 {
        if world.awake(at) {
            world.close(at);
        }
    }
    assert!(world.run_until(ms(2000), |world| !world.checker.lives.contains(&Life::Closing)), "a close hung");
    assert_eq!(world.pending_accesses(), 0);
}
