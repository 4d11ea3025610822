//! Each I/O call of the workload fails in turn, in each way.

use std::io::ErrorKind::StorageFull;
use std::ops::Range;

use crate::testing::dice::Dice;
use crate::testing::disk::{Call, Effect, Fault};
use crate::testing::promise::Ending;
use crate::testing::rig::Rig;

pub(super) const WAYS: [Fault; 5] = [
    Fault::ONCE,
    Fault { lasting: usize::MAX, ..Fault::ONCE },
    Fault { effect: Effect::Whole, ..Fault::ONCE },
    Fault { effect: Effect::Half, error: StorageFull, lasting: 3, ..Fault::ONCE },
    Fault { effect: Effect::Whole, error: StorageFull, ..Fault::ONCE },
];

fn cut_power(rig: &Rig, dice: &mut Dice) {
    let mut rig = rig.ended_at(&rig.instant(), Ending::PowerCut, dice.seed());
    rig.workload.reopen().unwrap();
    rig.workload.check_duplicate().unwrap();
}

/// Carries on after a failure, and then again on a sound disk, with the page cache intact.
fn carry_on(mut rig: Rig, dice: &mut Dice) {
    for _ in 0..4 {
        rig.step(dice);
        cut_power(&rig, dice);
    }
    rig.workload.let_go();
    {
        let mut disk = rig.disk.0.lock();
        (disk.fault, disk.failures, disk.capacity) = (None, 0, None);
    }
    (0..3).for_each(|_| rig.step(dice));
    cut_power(&rig, dice);
}

/// Fails the first call of a run, then the second of the same run, and so on. Returns their number.
fn fail_each_call(seeds: Range<u64>, steps: usize, way: Fault) -> usize {
    let strikes = |seed, fault| {
        let dice = &mut Dice::seeded(seed);
        let mut rig = Rig::new(dice);
        rig.disk.0.lock().fault = Some(fault);
        let struck = (0..steps).any(|_| {
            rig.step(dice);
            rig.disk.0.lock().failures > 0
        });
        struck.then(|| carry_on(rig, dice)).is_some()
    };
    let calls = |seed| {
        let faults = (0..).map(|after| Fault { after, ..way });
        faults.take_while(|&fault| super::naming((seed, fault), || strikes(seed, fault))).count()
    };
    seeds.map(calls).sum()
}

#[test]
fn lose_nothing_acknowledged() {
    for (seed, way) in (0..).zip(WAYS) {
        assert!(fail_each_call(seed..seed + 1, 20, way) > 20);
    }
}

#[test]
fn a_map_that_fails_is_done_without() {
    let mut failures = 0;
    for after in 0..12 {
        for lasting in [1, usize::MAX] {
            let dice = &mut Dice::seeded(1);
            let mut rig = Rig::new(dice);
            rig.workload.options.config.map = true;
            rig.disk.0.lock().fault =
                Some(Fault { only: Some(Call::Map), after, lasting, ..Fault::ONCE });
            (0..50).for_each(|_| rig.workload.step(dice).unwrap());
            cut_power(&rig, dice);
            failures += usize::from(rig.disk.0.lock().failures > 0);
        }
    }
    assert_eq!(failures, 24);
}

/// Fills the disk at a random point. It still opens and reads, and writes resume without a reopen.
fn fill_the_disk(seed: u64) {
    let dice = &mut Dice::seeded(seed);
    let mut rig = Rig::new(dice);
    (0..=dice.roll(30)).for_each(|_| rig.step(dice));
    let capacity = rig.disk.image().space_used() + dice.pick(&[0, 0, 10, 100]) * dice.roll(256);
    rig.disk.0.lock().capacity = Some(capacity);
    for _ in 0..20 {
        rig.step(dice);
        cut_power(&rig, dice);
    }
    let mut restarted = rig.ended_at(&rig.instant(), Ending::Exit, 0);
    restarted.disk.0.lock().capacity = Some(0);
    restarted.workload.reopen().unwrap();
    for mut rig in [rig, restarted] {
        rig.disk.0.lock().capacity = None;
        (0..5).for_each(|_| rig.step(dice));
        carry_on(rig, dice);
    }
}

#[test]
fn a_full_disk_passes() {
    (0..20).for_each(|seed| super::naming(seed, || fill_the_disk(seed)));
}

#[test]
#[ignore = "takes a minute"]
fn long() {
    let failed: usize = WAYS.into_iter().map(|way| fail_each_call(100..112, 40, way)).sum();
    let filled = (100..1100).map(|seed| super::naming(seed, || fill_the_disk(seed))).count();
    super::report(format_args!("{failed} failed calls, {filled} full disks"));
}
