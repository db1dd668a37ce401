//! The bytes of a lookup, as docs/wire-protocol.md gives them.

use emx_wire::lookup::*;
use emx_wire::*;

const NAME_RECORD: NameRecord = NameRecord { nic: Mac([2, 0, 0, 0, 0, 9]), board: 1, number: 0x0203 };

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
    let seek = Seek {
        who: Who::Named("n7".into()),
        board: None,
        number: Some(3),
        request: Some((0xabcd, [7; 32])),
        has_ip: [false, true],
    };
    check(
        Lookup::Seek(seek),
        &format!("e2 06 d000 1100000000000000 16 00 0300 cdab0000 {} 01 026e37 00", "07".repeat(32)),
    );
    let answer = Answer { host: "n7".into(), record: NAME_RECORD, verdict: Verdict::WrongService };
    check(Lookup::Answer(answer), "e2 07 1d00 1100000000000000 020000000009 01 0302 026e37 04");
    check(Lookup::Reject(3, Reject::Network), "e2 0a 1300 1100000000000000 0300 04");
    assert_eq!([0, 1023, 1024].map(port_of), [17_700, 18_723, 1024]);
}

#[test]
fn the_longest_answer_is_no_longer_than_the_shortest_seek() {
    let verdict = Verdict::Granted([0; _]);
    let answer = Lookup::Answer(Answer { host: "h".repeat(300), record: NAME_RECORD, verdict });
    let seek = Lookup::Seek(Seek { who: Who::Any, board: None, number: None, request: None, has_ip: [false; 2] });
    assert!(answer.write(0).len() <= seek.write(0).len());
}

#[test]
fn a_seek_of_another_version_draws_a_refusal_that_names_this_one() {
    let seek = Seek { who: Who::Any, board: None, number: None, request: None, has_ip: [false; 2] };
    let mut bytes = Lookup::Seek(seek).write(0x11);
    assert_eq!(OtherVersion::parse(&bytes), None);
    bytes[0] = 0xe1;
    let seek = OtherVersion::parse(&bytes).unwrap();
    assert_eq!(seek, OtherVersion { version: 1, ticket: 0x11, is_seek: true });
    let mut refusal = seek.refusal();
    assert_eq!(OtherVersion::parse(&refusal), None);
    refusal[0] = 0xe3;
    assert_eq!(OtherVersion::parse(&refusal), Some(OtherVersion { version: 3, ticket: 0x11, is_seek: false }));
}
