//! The queue's rules, with writers halted at chosen steps.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, slice};

use super::*;

fn queue<const N: usize>() -> (Reader, [Writer; N]) {
    let reader = Reader::create().unwrap();
    let writers = std::array::from_fn(|seat| Writer::attach(reader.file(), seat as u16, true).unwrap());
    (reader, writers)
}

fn take(reader: &mut Reader) -> Option<(u16, Vec<u8>)> {
    let packet = reader.peek()?;
    // SAFETY: the packet is mapped, and this thread is the only writer.
    let bytes = unsafe { slice::from_raw_parts(packet.bytes, packet.len) }.to_vec();
    reader.pop(&packet);
    Some((packet.seat, bytes))
}

#[test]
fn a_cell_is_one_line_and_a_queue_is_modest() {
    assert_eq!((size_of::<Cell>(), INLINE, SIZE / 1024), (64, 56, 596));
}

#[test]
fn a_slow_writer_is_waited_for_and_a_dead_one_is_skipped() {
    let (mut reader, [mut slow, mut dead, mut other]) = queue();
    let claim = slow.claim(4).unwrap();
    dead.claim(9000).unwrap();
    assert!(other.push(&[7; 100], b""));
    assert!(!reader.skip_abandoned(3, |seat| seat != 1) && take(&mut reader).is_none());
    slow.fill(claim, b"slow", b"");
    assert!(!reader.skip_abandoned(3, |_| false), "a finished packet outlives its writer");
    assert_eq!(take(&mut reader), Some((0, b"slow".to_vec())));
    assert!(reader.skip_abandoned(3, |seat| seat != 1));
    assert_eq!(take(&mut reader), Some((2, vec![7; 100])));
    assert!(!reader.skip_abandoned(3, |_| false) && reader.is_drained());
}

#[test]
fn a_writer_that_died_losing_a_race_does_not_condemn_the_winner() {
    let (mut reader, [loser, mut winner]) = queue();
    loser.memory.seat(0).store(intent(0), Relaxed);
    winner.claim(1).unwrap();
    assert!(!reader.skip_abandoned(2, |seat| seat == 1));
}

#[test]
fn a_writer_that_finishes_and_dies_while_it_is_asked_about_keeps_its_packet() {
    let (mut reader, [mut writer]) = queue();
    let mut claim = writer.claim(1);
    assert!(!reader.skip_abandoned(1, |_| {
        writer.fill(claim.take().unwrap(), b"x", b"");
        false
    }));
    assert_eq!(take(&mut reader), Some((0, b"x".to_vec())));
}

#[test]
fn dead_writers_that_held_all_the_bulk_give_it_back() {
    let (mut reader, [mut dead, mut live]) = queue();
    while dead.claim(MAX_PACKET).is_some() {}
    assert!(live.push(b"small", b"") && !live.push(&[0; MAX_PACKET], b""));
    while reader.skip_abandoned(2, |seat| seat == 1) {}
    take(&mut reader).unwrap();
    reader.free_skipped();
    assert!(live.push(&[0; MAX_PACKET], b""));
}

#[test]
fn any_order_of_claims_fills_deaths_and_reads_keeps_every_packet_across_the_wrap() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut reader, mut writers) = queue::<20>();
        let start = Position { cell: u32::MAX - 500, bulk: 0u32.wrapping_sub(3 * BULK + 64) };
        let control = writers[0].memory.control();
        for word in [&control.claims.0.tail, &control.claims.0.known_head, &control.head.0] {
            word.store(start.pack(), Relaxed);
        }
        // The stamps of the lap before.
        for cell in (1..=CELLS).map(|back| start.cell - back) {
            writers[0].memory.cell(cell).stamp.store((cell + 1).into(), Relaxed);
        }
        reader.head = start;
        let mut claims: [Option<(writer::Claim, Vec<u8>)>; 20] = Default::default();
        let mut expected = VecDeque::new();
        let mut delivered = 0;
        for step in 0..40_000 {
            let seat = random.usize(..writers.len());
            match claims[seat].take() {
                Some(_) if random.u8(..50) == 0 => {
                    expected.remove(expected.iter().rposition(|&(writer, _)| writer == seat as u16).unwrap());
                    reader.clear_seat(seat as u16);
                }
                Some((claim, bytes)) => writers[seat].fill(claim, &bytes, b""),
                None => {
                    let most = [INLINE, 200, MAX_PACKET][random.usize(..=seed as usize % 3)];
                    let bytes = vec![step as u8; random.usize(..=most)];
                    if let Some(claim) = writers[seat].claim(bytes.len()) {
                        expected.push_back((seat as u16, bytes.clone()));
                        claims[seat] = Some((claim, bytes));
                    }
                }
            }
            // The reader is away for long enough that the queue fills.
            for _ in 0..if step % 5000 < 2500 { 0 } else { 3 } {
                reader.skip_abandoned(writers.len(), |_| true);
                reader.free_skipped();
                if let Some(packet) = take(&mut reader) {
                    assert!(Some(packet) == expected.pop_front(), "seed {seed}, step {step}");
                    delivered += 1;
                }
            }
        }
        assert!(delivered > 2 * CELLS, "seed {seed} delivered {delivered}");
    }
}

#[test]
fn a_packet_out_of_bounds_is_given_as_empty() {
    let (mut reader, [mut writer]) = queue();
    for (cell, len, bulk) in [(0, u16::MAX, 0), (1, 100, BULK - 64)] {
        assert!(writer.push(b"", b""));
        writer.memory.cell(cell).body[0].store(bulk.into(), Relaxed);
        writer.memory.cell(cell).stamp.fetch_or(u64::from(len) << 32, Relaxed);
        assert_eq!(take(&mut reader), Some((0, Vec::new())));
    }
}

#[test]
fn only_memory_that_cannot_shrink_is_mapped() {
    let (reader, []) = queue();
    assert!(reader.file().set_len(0).is_err());
    let path = std::env::temp_dir().join(format!("emx-queue-{}", std::process::id()));
    let file = fs::File::create_new(&path).unwrap();
    fs::remove_file(path).unwrap();
    file.set_len(SIZE as u64).unwrap();
    assert!(Writer::attach(&file, 0, true).is_err());
    assert!(Writer::attach(reader.file(), SEATS as u16, true).is_err());
}
