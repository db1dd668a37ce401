//! The bytes of a lookup, as docs/wire-protocol.md gives them.

use emx_wire::lookup::*;
use emx_wire::*;

const CARD: Card = Card { nic: Mac([2, 0, 0, 0, 0, 9]), board: 1, number: 0x0203 };

#[track_caller]
fn check(packet: Lookup, start: &str) {
    let bytes = packet.write(0x11);
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(hex.starts_with(&start.replace(' ', "")), "{hex}");
    assert_eq!(Lookup::parse(&[&bytes[..], &[0; 40]].concat()), Some((0x11, packet)));
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 4;
        assert_eq!((Lookup::parse(&changed), Lookup::parse(&bytes[..at])), (None, None), "byte {at}");
    }
}

#[test]
fn each_packet_has_its_fields_in_place() {
    let seek = Seek { who: Who::Named("n7".into()), board: None, number: Some(3), key: Some(0xabcd) };
    check(Lookup::Seek(seek), "e1 06 a000 1100000000000000 06 00 0300 cdab0000 01 026e37 00");
    let answer = Answer { host: "n7".into(), card: CARD, verdict: Verdict::WrongKey };
    check(Lookup::Answer(answer), "e1 07 1d00 1100000000000000 020000000009 01 0302 026e37 04");
    check(Lookup::Rebuff(3, Rebuff::Distant), "e1 0a 1300 1100000000000000 0300 04");
    assert_eq!([0, 1023, 1024].map(port_of), [17_700, 18_723, 1024]);
}

#[test]
fn the_longest_answer_is_no_longer_than_the_shortest_seek() {
    let verdict = Verdict::Granted(Address::new(EndpointId(1), Secret([0; 12]), HostId(2), 3, &[]));
    let answer = Lookup::Answer(Answer { host: "h".repeat(300), card: CARD, verdict });
    let seek = Lookup::Seek(Seek { who: Who::Any, board: None, number: None, key: None });
    assert!(answer.write(0).len() <= seek.write(0).len());
}
