//! Ranks that share a core, with each other or with another thread.

use emx_proto::tuning::tuning;
use emx_sim::{SWITCH, Shm, TIME_SLICE, us};

use super::*;

const FOR_EVER: Duration = Duration::from_secs(3600);

/// Two ranks, each with a receive posted, on these cores.
fn pinned(setup: Setup, cores: &[&[usize]]) -> (World, [Op; 2]) {
    let mut world = connected(0, setup);
    let receives = [0, 1].map(|rank| world.receive(rank, Filter::exact(1 - rank, 0), 8));
    cores.iter().for_each(|ranks| world.pin(ranks));
    (world, receives)
}

fn one_host() -> Setup {
    Setup { hosts: 1, per_host: 2, shm: Some(Shm::default()), ..Setup::default() }
}

/// The mean round trip in a ping-pong that lasts for `span`.
fn ping_pong(world: &mut World, receives: &mut [Op; 2], span: Duration) -> Duration {
    assert!(world.run_until(LONG, |world| world.awake(0)));
    let (began, mut count) = (world.now(), 0);
    while world.now() - began < span {
        for (from, to) in [(0, 1), (1, 0)] {
            world.send(from, to, Message::new(count, 8));
            world.wait(LONG, &[receives[to]]);
            receives[to] = world.receive(to, Filter { ignore: u64::MAX, ..Filter::exact(from, 0) }, 8);
        }
        count += 1;
    }
    (world.now() - began) / count as u32
}

#[test]
fn a_rank_with_a_core_of_its_own_yields_only_in_a_long_wait() {
    let (mut world, mut receives) = pinned(Setup::default(), &[&[0], &[1]]);
    ping_pong(&mut world, &mut receives, ms(1));
    let before = world.yields(0);
    ping_pong(&mut world, &mut receives, ms(5));
    assert_eq!(world.yields(0), before);
    world.run_for(100 * tuning().yield_every);
    let yields = world.yields(0) - before;
    assert!((90..=100).contains(&yields), "{yields} yields");
}

#[test]
fn two_ranks_on_one_core_take_turns_at_the_speed_of_a_switch() {
    for (setup, bound) in [(one_host(), 3 * SWITCH), (Setup::default(), 3 * SWITCH + us(14))] {
        let (mut world, mut receives) = pinned(setup, &[&[0, 1]]);
        ping_pong(&mut world, &mut receives, ms(1));
        let took = ping_pong(&mut world, &mut receives, ms(10));
        println!("two ranks on one core: a round trip takes {took:?}");
        assert!(took < bound, "{took:?}");
    }
}

#[test]
fn a_rank_keeps_its_half_of_a_core_beside_a_rival_that_computes() {
    let (mut world, mut receives) = pinned(Setup::default(), &[&[0], &[1]]);
    let alone = ping_pong(&mut world, &mut receives, ms(2));
    world.start_rival(0, FOR_EVER);
    let beside = ping_pong(&mut world, &mut receives, 20 * TIME_SLICE);
    println!("a round trip takes {alone:?}, and {beside:?} beside a rival that computes");
    assert!(beside < alone.mul_f64(2.2), "{beside:?} against {alone:?}");
}

#[test]
fn a_rank_that_only_waits_leaves_a_rival_most_of_the_core() {
    let (mut world, _) = pinned(Setup::default(), &[&[0]]);
    world.start_rival(0, FOR_EVER);
    let span = 30 * TIME_SLICE;
    world.run_for(span);
    let share = (FOR_EVER - world.rivals_work(0)).div_duration_f64(span);
    println!("a rival gets {share:.2} of the core of a rank that waits");
    assert!(share > 0.9, "{share}");
}

#[test]
fn a_thread_that_runs_once_is_soon_forgotten() {
    for work in [us(20), TIME_SLICE] {
        let (mut world, mut receives) = pinned(Setup::default(), &[&[0], &[1]]);
        let alone = ping_pong(&mut world, &mut receives, ms(2));
        world.start_rival(0, work);
        assert!(world.run_until(ms(1), |world| world.rivals_work(0).is_zero()), "a rank that waits kept its core");
        let before = world.yields(0);
        let after = ping_pong(&mut world, &mut receives, ms(5));
        let yields = world.yields(0) - before;
        println!("after a thread has run for {work:?}: {yields} yields, and round trips of {after:?}");
        assert!(yields <= (tuning().yields_trusted + tuning().yields_checked).into(), "{yields} yields");
        assert!(after < alone.mul_f64(1.05), "{after:?} against {alone:?}");
    }
}

#[test]
fn two_ranks_on_one_core_are_quick_again_once_a_rival_has_gone() {
    let (mut world, mut receives) = pinned(one_host(), &[&[0, 1]]);
    world.start_rival(0, 10 * TIME_SLICE);
    while !world.rivals_work(0).is_zero() {
        ping_pong(&mut world, &mut receives, 4 * TIME_SLICE);
    }
    ping_pong(&mut world, &mut receives, 2 * TIME_SLICE);
    let took = ping_pong(&mut world, &mut receives, ms(5));
    assert!(took < 3 * SWITCH, "{took:?}");
}
