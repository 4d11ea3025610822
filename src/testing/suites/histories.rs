//! Random histories beside the background threads, under several sets of options.

use std::ops::Range;

use crate::testing::dice::Dice;
use crate::testing::disk::Disk;
use crate::testing::workload::Workload;
use crate::{Db, Durability, Options, maintenance};

fn run(options: impl Fn() -> Options, seeds: Range<u64>, steps: usize) {
    for seed in seeds {
        println!("seed {seed}");
        let dir = tempfile::tempdir().unwrap();
        let mut workload = Workload::new(options(), dir.path().join("db"));
        let mut dice = Dice::seeded(seed);
        (0..steps).for_each(|_| workload.step(&mut dice).unwrap());
        workload.observe().unwrap();
        let damage = maintenance::verify(&workload.dir, workload.options.config.clone()).unwrap();
        assert!(damage.is_empty(), "{damage:?}");
        let db = workload.db.take().unwrap();
        assert_eq!(db.stats().unwrap().last_background_error.map(|error| error.to_string()), None);
    }
}

/// On the simulated disk, where thousands of flushes do not wait for a drive.
fn simulated(memory_limit: usize) -> Options {
    let options = Db::options().durability(Durability::Deferred).memory_limit(memory_limit);
    let mut options = Disk::default().mount(options);
    options.config.threads = true;
    options
}

#[test]
fn with_tiny_memtables() {
    run(|| simulated(64 << 10), 0..4, 2000);
}

#[test]
fn with_small_memtables_and_no_maps() {
    run(|| simulated(1 << 20).memory_map(false), 10..13, 2000);
}

#[test]
fn on_the_real_file_system() {
    run(Db::options, 20..21, 1000);
    run(|| Db::options().durability(Durability::Deferred).memory_limit(1 << 20), 21..22, 1000);
}

#[test]
#[ignore = "takes a minute"]
fn long() {
    let limits = [64 << 10, 256 << 10, 4 << 20];
    let seeds = 10;
    let steps = 6000;
    for (at, limit) in (1..).zip(limits) {
        run(|| simulated(limit), 100 * at..100 * at + seeds, steps);
    }
    super::report(format_args!("{} operations", limits.len() * seeds as usize * steps));
}
