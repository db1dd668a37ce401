//! The bytes of version 2, as docs/wire-protocol.md gives them. Peers of other releases rely on them.

use emx_wire::*;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn written(write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut bytes = [0; 200];
    let mut out = Writer::new(&mut bytes);
    write(&mut out);
    out.written().to_vec()
}

fn address() -> Address {
    let locators = [Locator::Ip([192, 0, 2, 1].into()), Locator::Mac(Mac([2, 0, 0, 0, 0, 9]))];
    Address::new(EndpointId(0x0807_0605_0403_0201), Secret([0xaa; 12]), HostId(0xbb), 7000, &locators)
}

fn packet(check: Check) -> Vec<u8> {
    written(|out| {
        begin(out, Token(0x11), Some(Sequence { path: 2, number: 3, reach: 1, urgent: true }));
        Frame::put_inline(out, MessageNumber(4), &Label { tag: 5, ..Label::default() }, 2);
        out.put(b"hi");
        finish(out, check);
    })
}

#[test]
fn an_address_has_its_fields_in_place() {
    let start = "e2 0102030405060708 aaaaaaaaaaaaaaaaaaaaaaaa bb00 581b c0000201 ef020000000009 00";
    assert!(hex(address().as_bytes()).starts_with(&start.replace(' ', "")));
    assert_eq!(format!(" {}\r\n", address()).to_uppercase().parse(), Ok(address()));
}

#[test]
fn an_address_keeps_the_locators_that_fit_in_their_order() {
    let nine_subnets: Vec<String> = (1..=9).map(|net| format!("10.0.{net}.7")).collect();
    for (given, dropped) in [
        (&*nine_subnets.join(" "), ""),
        ("192.0.2.1 10.1.2.3 172.16.0.9 240.0.0.1 100.64.7.7 198.51.100.2", "198.51.100.2"),
        ("10.0.0.1 10.0.0.1 10.9.0.2 10.9.0.0", ""),
        ("192.0.2.1 fd00::1", ""),
        ("fd00::1 fd00::2 192.0.2.1", "fd00::2"),
        ("224.0.0.1 10.0.0.0", "224.0.0.1"),
    ] {
        let locators =
            |text: &str| text.split_whitespace().map(|ip| Locator::Ip(ip.parse().unwrap())).collect::<Vec<_>>();
        let address = Address::new(EndpointId(1), Secret([2; 12]), HostId(3), 4, &locators(given));
        let kept: Vec<_> = locators(given).into_iter().filter(|it| !locators(dropped).contains(it)).collect();
        assert_eq!((address.as_bytes().len(), address.locators().collect::<Vec<_>>()), (48, kept.clone()));
        assert!(kept.iter().all(|&only| address.confined_to(only).confinement() == Some(only)));
    }
}

#[test]
fn a_confined_address_has_a_tag_and_one_locator() {
    let locator = Locator::Ip([192, 0, 2, 7].into());
    let confined = Address::from_bytes(address().confined_to(locator).as_bytes()).unwrap();
    assert!(hex(&confined.as_bytes()[23..]).starts_with("581be0c000020700"));
    assert_eq!((confined.locators().collect(), confined.confinement()), (vec![locator], Some(locator)));
    assert_eq!((confined.id(), confined.secret(), address().confinement()), (address().id(), address().secret(), None));
}

#[test]
fn an_address_that_is_changed_or_cut_is_refused() {
    for at in 0..Address::LEN {
        let mut bytes = *address().as_bytes();
        bytes[at] ^= 0x10;
        assert_eq!(Address::from_bytes(&bytes), Err(AddressError::Damaged), "byte {at}");
        assert_eq!(Address::from_bytes(&bytes[..at]), Err(AddressError::Length(at)));
    }
    assert_eq!(Address::from_bytes(&[0xe1; 64]), Err(AddressError::Version(1)));
    assert_eq!("emx:é".parse::<Address>(), Err(AddressError::Text));
}

#[test]
fn a_packet_has_its_fields_in_place_and_ends_in_its_links_check() {
    let start = "e2 05 2800 1100000000000000 02 03000000 0100 02 0500000000000000 04000000 0200 6869".replace(' ', "");
    let [raw, udp] = [Check::Crc32c, Check::Xxh3].map(packet);
    assert_eq!((hex(&raw[..36]), hex(&udp[..36])), (start.clone(), start));
    let step = |crc: u32, _| crc >> 1 ^ (0x82f6_3b78 * (crc & 1));
    let crc32c = !raw[..36].iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step));
    assert_eq!(raw[36..], crc32c.to_le_bytes());
    assert_eq!(udp[36..], train_hash(&udp[..36]).to_le_bytes()[..4]);
    assert_eq!(train_hash(b""), 0x2d06_8005_38d3_94c2);
}

#[test]
fn a_packet_with_a_flipped_bit_or_a_missing_end_is_refused() {
    for check in [Check::Crc32c, Check::Xxh3] {
        let whole = packet(check);
        assert_eq!(Packet::parse(&whole, check).unwrap().1, whole.len());
        for bit in 0..8 * whole.len() {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Packet::parse(&bytes, check).is_err(), "bit {bit}");
            assert_eq!(Packet::parse(&whole[..bit / 8], check).unwrap_err(), Damage::Cut);
        }
    }
}

#[test]
fn frames_have_their_fields_in_place() {
    let (number, place) = (MessageNumber(1), Place { number: MessageNumber(1), offset: 2 });
    let label = Label { space: Space::Untagged, tag: 2, data: Some(3) };
    let announce = Announce { number, label, len: 4, first: 4, pull: false, packed: true, receipt: true, offer: None };
    let ack = Ack { path: 1, largest: 9, window: 2, marks: 3, reordered: true, crowded: false };
    let credit = Credit { serial: 1, bytes: 2, messages: MessageNumber(3), tight: true, lags: false };
    let request = |action, len| Request { number: 1, action, key: 2, offset: 3, len };
    let read = Action::Atomic { op: AtomicOp::Read, datatype: Datatype::F32, fetches: true };
    // A dot stands for the seven high bytes of a word.
    let frames = [
        (
            written(|out| ack.write(out, [Gap { start: 5, len: 2 }].into_iter())),
            "01 01 03 81 09000000 0200 05000000 02000000",
        ),
        (written(|out| Frame::put_announce(out, &announce)), "c3 02. 03. 01. 04. 04000000 0c"),
        (written(|out| Frame::put_body(out, place, 0)), "04 01. 02. 0000"),
        (written(|out| Frame::put_train(out, place, 3, 4)), "05 01. 02. 03000000 04."),
        (written(|out| Frame::put_pull(out, number, 2)), "06 01. 02."),
        (written(|out| Frame::put_withdraw(out, number)), "07 01."),
        (written(|out| Frame::put_credit(out, &credit)), "08 01 00 01. 02. 03."),
        (written(Frame::put_close), "09"),
        (written(Frame::put_closed), "0a"),
        (written(|out| Frame::put_taken(out, number)), "0b 01."),
        (
            written(|out| request(Action::Put(Some(5)), 1025).write(out)),
            "8e 00 00 00 01000000 02. 03. 0104000000000000 05.",
        ),
        (written(|out| request(Action::Get, 4).write(out)), "0e 01 00 00 01000000 02. 03. 04."),
        (written(|out| request(read, 4).write(out)), "0e 03 0a 08 01000000 02. 03. 04."),
        (written(|out| Reply { number: 1, denial: Some(Denial::Range) }.write(out, 0)), "0f 02 01000000 0000"),
    ];
    for (bytes, expected) in frames {
        assert_eq!(hex(&bytes), expected.replace('.', &"0".repeat(14)).replace(' ', ""));
        let mut frames = Frames::new(&bytes);
        assert!(frames.read().is_some() && frames.is_empty(), "{expected}");
        assert!(Frames::new(&bytes[..bytes.len() - 1]).read().is_none(), "{expected}");
    }
}
