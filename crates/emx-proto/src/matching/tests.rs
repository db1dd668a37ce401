use emx_wire::{Label, Space};
use fastrand::Rng;

use super::*;
use crate::{Context, Envelope, PeerId, Selector};

/// Random tags and masks, from ranges that differ by seed.
struct Dice {
    rng: Rng,
    tags: u64,
    masks: Vec<u64>,
}

impl Dice {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let tags = 1 << rng.u32(0..9);
        let count = [1, 2, 4, 40][rng.usize(..4)];
        let mask = |_| [0, 1 << 63, rng.u64(..16), rng.u64(..), u64::MAX][rng.usize(..5)];
        let masks = (0..count).map(mask).collect();
        Self { rng, tags, masks }
    }

    fn envelope(&mut self) -> Envelope {
        let space = if self.rng.u8(..8) == 0 { Space::Untagged } else { Space::Tagged };
        let tag = self.rng.u64(..self.tags) | u64::from(self.rng.bool()) << 63;
        let data = self.rng.bool().then(|| self.rng.u64(..2));
        Envelope {
            source: PeerId(self.rng.u32(..3)),
            label: Label { space, tag, data },
            len: self.rng.u64(..),
            order: crate::Order::of(self.rng.u64(..)),
        }
    }

    fn selector(&mut self) -> Selector {
        let Envelope { source, label, .. } = self.envelope();
        let ignore = self.masks[self.rng.usize(..self.masks.len())];
        Selector { source: self.rng.bool().then_some(source), space: label.space, tag: label.tag, ignore }
    }

    /// Whether to add an entry at this step: the queue fills and drains in turn.
    fn adds(&mut self, seed: u64, step: usize) -> bool {
        let period = if seed.is_multiple_of(16) { 2500 } else { 10 << (seed % 5) };
        self.rng.u8(..10) < [9, 1, 1, 4][step / period % 4]
    }
}

fn message(source: u32, tag: u64) -> Envelope {
    Envelope { source: PeerId(source), label: Label { tag, ..Label::default() }, len: 0, order: Default::default() }
}

fn exact(source: Option<u32>, tag: u64) -> Selector {
    Selector { source: source.map(PeerId), tag, ..Selector::default() }
}

fn context(number: &usize) -> Context {
    Context(*number as u64, 0)
}

#[test]
fn receives_agree_with_a_plain_list() {
    for seed in 0..128 {
        let mut dice = Dice::new(seed);
        let (mut queue, mut plain) = (Receives::default(), Vec::<(Selector, usize)>::new());
        for step in 0..12_000 {
            if dice.adds(seed, step) {
                let selector = dice.selector();
                plain.push((selector, step));
                queue.push(selector, step);
            } else if dice.rng.u8(..3) == 0 && !plain.is_empty() {
                let live = plain[dice.rng.usize(..plain.len())].1;
                let number = if dice.rng.u8(..4) == 0 { dice.rng.usize(..step) } else { live };
                let expected = plain.iter().position(|entry| entry.1 == number).map(|at| plain.remove(at));
                assert_eq!(queue.remove(context(&number), context), expected, "seed {seed}, step {step}");
            } else {
                let envelope = dice.envelope();
                let expected = plain.iter().position(|entry| entry.0.selects(&envelope)).map(|at| plain.remove(at));
                assert_eq!(queue.take(&envelope), expected, "seed {seed}, step {step}");
            }
        }
        plain.sort_by_key(|entry| entry.0.space as usize);
        let odd: Vec<_> = plain.extract_if(.., |entry| entry.1 % 2 == 1).map(|entry| entry.1).collect();
        assert_eq!(queue.remove_all(|_, number| number % 2 == 1), odd, "seed {seed}");
        assert!(queue.iter().map(|(selector, &number)| (selector, number)).eq(plain.iter().copied()), "seed {seed}");
        for envelope in (0..100).map(|_| dice.envelope()) {
            let expected = plain.iter().position(|entry| entry.0.selects(&envelope)).map(|at| plain.remove(at));
            assert_eq!(queue.take(&envelope), expected, "seed {seed}");
        }
    }
}

#[test]
fn unexpected_messages_agree_with_a_plain_list() {
    for seed in 0..128 {
        let mut dice = Dice::new(seed);
        let (mut queue, mut plain) = (Unexpected::default(), Vec::<(Envelope, usize)>::new());
        for step in 0..12_000 {
            if dice.adds(seed, step) {
                let envelope = dice.envelope();
                plain.push((envelope, step));
                queue.push(envelope, step);
            } else {
                let selector = dice.selector();
                let at = plain.iter().position(|entry| selector.selects(&entry.0));
                if dice.rng.u8(..4) == 0 {
                    assert_eq!(queue.peek(&selector), at.map(|at| plain[at].0), "seed {seed}, step {step}");
                } else {
                    assert_eq!(queue.take(&selector), at.map(|at| plain.remove(at)), "seed {seed}, step {step}");
                }
            }
            assert_eq!((queue.len(), queue.is_empty()), (plain.len(), plain.is_empty()), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_million_messages_drain_backwards_and_their_memory_returns() {
    let mut queue = Unexpected::default();
    (0..1_000_000).for_each(|tag| queue.push(message(0, tag), tag));
    for tag in (1..1_000_000).rev() {
        assert_eq!(queue.take(&exact(None, tag)), Some((message(0, tag), tag)));
    }
    assert!(queue.slots() <= 2048, "{} slots", queue.slots());
    assert_eq!(queue.peek(&exact(Some(0), 0)), Some(message(0, 0)));
}

#[test]
fn receives_are_found_after_the_return_of_memory() {
    let mut queue = Receives::default();
    let context = |&source: &u32| Context(source.into(), 0);
    (0..300_000).for_each(|source| queue.push(exact(Some(source), 7), source));
    assert_eq!(queue.remove(Context(0, 1), context), None);
    let stays = |source: u32| source % 1000 == 999;
    for source in (0..300_000).rev().filter(|&source| !stays(source)) {
        assert_eq!(queue.take(&message(source, 7)).map(|entry| entry.1), Some(source));
    }
    assert!(queue.slots() <= 2048, "{} slots", queue.slots());
    for source in (0..300_000).rev() {
        assert_eq!(queue.remove(context(&source), context).map(|entry| entry.1), stays(source).then_some(source));
    }
}

#[test]
fn repeated_floods_keep_their_memory_until_they_stop() {
    let mut queue = Unexpected::default();
    let mut wave = |len: u64| {
        (0..len).for_each(|tag| queue.push(message(0, tag), ()));
        (0..len).for_each(|tag| assert!(queue.take(&exact(None, tag)).is_some()));
        queue.slots()
    };
    assert!((0..5).all(|_| wave(20_000) >= 20_000));
    assert!((0..5000).map(|_| wave(1)).min() <= Some(1024));
}

#[test]
fn a_search_by_context_finds_the_oldest_and_visits_each_receive_a_few_times() {
    for (seed, contexts) in [(0, 3), (1, 50), (2, 100_000)] {
        let (mut rng, mut receives, mut model) = (Rng::with_seed(seed), Receives::default(), Vec::new());
        let visits = std::cell::Cell::new(0);
        let context_of = |(number, _): &(usize, u64)| {
            visits.set(visits.get() + 1);
            context(number)
        };
        for (tag, wanted) in (0..).zip([3000, 0, 5, 2000, 0].into_iter().flat_map(|wanted| [wanted; 4000])) {
            if model.len() < wanted || model.is_empty() {
                model.push((rng.usize(..contexts), tag));
                receives.push(exact(None, tag), model[model.len() - 1]);
                continue;
            }
            let number = model[rng.usize(..model.len())].0;
            let oldest = model.remove(model.iter().position(|&(other, _)| other == number).unwrap());
            let removed = if rng.bool() {
                receives.remove(context(&number), context_of)
            } else {
                receives.take(&message(0, oldest.1))
            };
            assert_eq!(removed.map(|entry| entry.1), Some(oldest));
        }
        assert!(visits.get() < FEW * 20_000, "{} visits in 20,000 calls", visits.get());
    }
}
