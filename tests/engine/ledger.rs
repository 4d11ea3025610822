//! A workload whose whole state follows from how many steps each worker has taken. So any moment of
//! it can be checked: after a kill, in a checkpoint, or from another process.
//!
//! A step is one commit over four keyspaces. It records its own number, and the count of steps that
//! the next worker had finished before it, which any prefix of the commits must then include.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use firndb::{COUNTER, Db, Keyspace, KeyspaceOptions, Snapshot};

use crate::support::{Outcome, all, noise, number, scattered};

pub const WORKERS: u64 = 4;
const SLOTS: u64 = 300;
/// A worker bulk-loads before every so many of its steps.
const BULK_PERIOD: u64 = 150;

/// The count of steps of each worker.
pub type Progress = [u64; WORKERS as usize];

enum Change {
    Put(u64),
    Delete(u64),
    DeleteRange(u64, u64),
}

fn change(worker: u64, step: u64) -> Change {
    let mut rng = fastrand::Rng::with_seed(scattered(step) ^ worker);
    let slot = rng.u64(..SLOTS);
    match rng.u8(..40) {
        0 => Change::DeleteRange(slot, slot + 8),
        1..6 => Change::Delete(slot),
        _ => Change::Put(slot),
    }
}

/// Now and then it is large enough for a blob file.
fn value(worker: u64, step: u64) -> Vec<u8> {
    noise(step * WORKERS + worker, if step.is_multiple_of(37) { 5000 } else { step as usize % 300 })
}

pub struct Ledger {
    db: Db,
    steps: Keyspace<u64>,
    slots: Keyspace<(u64, u64)>,
    loads: Keyspace<u64>,
    total: Keyspace,
    witnessed: Keyspace<u64>,
    finished: [AtomicU64; WORKERS as usize],
}

impl Ledger {
    pub fn open(db: &Db) -> Outcome<Self> {
        let steps = db.typed_keyspace("steps")?;
        let finished: [AtomicU64; WORKERS as usize] = Default::default();
        for (worker, finished) in (0..).zip(&finished) {
            finished.store(number(steps.get(worker)?), SeqCst);
        }
        Ok(Self {
            db: db.clone(),
            steps,
            slots: db.typed_keyspace("slots")?,
            loads: db.typed_keyspace("loads")?,
            total: db.keyspace_with("total", KeyspaceOptions::new().merge_operator(COUNTER))?,
            witnessed: db.typed_keyspace("witnessed")?,
            finished,
        })
    }

    /// The steps that have been acknowledged.
    pub fn finished(&self) -> Progress {
        self.finished.each_ref().map(|steps| steps.load(SeqCst))
    }

    /// Takes a worker's next step, and returns its number. The first is 1.
    pub fn step(&self, worker: u64) -> firndb::Result<u64> {
        let finished = self.finished();
        let step = finished[worker as usize] + 1;
        if step.is_multiple_of(BULK_PERIOD) {
            let mut load = self.loads.bulk_load()?;
            load.put(worker, step.to_be_bytes())?;
            load.commit()?;
        }
        let mut batch = self.db.batch();
        batch.put(&self.steps, worker, step.to_be_bytes());
        match change(worker, step) {
            Change::Put(slot) => batch.put(&self.slots, (worker, slot), value(worker, step)),
            Change::Delete(slot) => batch.delete(&self.slots, (worker, slot)),
            Change::DeleteRange(from, to) => {
                batch.delete_range(&self.slots, (worker, from)..(worker, to));
            }
        }
        batch.merge(&self.total, "steps", 1_i64.to_le_bytes());
        let next = (worker + 1) % WORKERS;
        batch.put(&self.witnessed, next, finished[next as usize].to_be_bytes());
        batch.commit()?;
        self.finished[worker as usize].store(step, SeqCst);
        Ok(step)
    }

    pub fn take_steps(&self, worker: u64, count: u64) -> Outcome {
        (0..count).try_for_each(|_| self.step(worker).map(drop)).map_err(Into::into)
    }

    /// Checks that the database holds a prefix of the commits that includes `at_least`.
    pub fn check(&self, at_least: Progress) -> Outcome<Progress> {
        let moment = self.db.snapshot();
        let mut progress = Progress::default();
        for (worker, steps) in (0..).zip(&mut progress) {
            *steps = number(moment.get(&self.steps, worker)?);
            let needed =
                at_least[worker as usize].max(number(moment.get(&self.witnessed, worker)?));
            assert!(*steps >= needed, "worker {worker} has {steps} of {needed} steps");
            let loaded = number(moment.get(&self.loads, worker)?);
            assert!(loaded == *steps - *steps % BULK_PERIOD || loaded == *steps + 1, "{loaded}");
            self.check_slots(&moment, worker, *steps);
        }
        let total = moment.get_with(&self.total, "steps", |sum| sum.try_into().unwrap())?;
        assert_eq!(total.map_or(0, u64::from_le_bytes), progress.iter().sum::<u64>());
        Ok(progress)
    }

    fn check_slots(&self, moment: &Snapshot, worker: u64, steps: u64) {
        let mut written_by = BTreeMap::new();
        for step in 1..=steps {
            match change(worker, step) {
                Change::Put(slot) => drop(written_by.insert(slot, step)),
                Change::Delete(slot) => drop(written_by.remove(&slot)),
                Change::DeleteRange(from, to) => {
                    written_by.extract_if(from..to, |_, _| true).for_each(drop)
                }
            }
        }
        let expected =
            written_by.iter().map(|(&slot, &step)| ((worker, slot), value(worker, step).into()));
        let expected: Vec<_> = expected.collect();
        let backward = all(moment.prefix(&self.slots, worker).rev());
        assert!(all(moment.prefix(&self.slots, worker)) == expected, "{worker} at {steps}");
        assert!(backward.iter().rev().eq(&expected), "{worker} at {steps}, backward");
    }
}
