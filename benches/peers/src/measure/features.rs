//! Rows for features that only some engines have: counters, range deletes and a Raft log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::fresh::Bench;
use super::load::entries;
use super::{pace, read};
use crate::engines::{Counting, Engine, Reader, Start};

const COUNTERS: usize = 10_000;
const RANGES: u64 = 10_000;
const RANGE_KEYS: u64 = 10;
const RAFT_BATCH: u64 = 16;
const BATCHES_PER_PURGE: u64 = 64;

/// Threads add 1 to random counters. The counters must sum to the number of additions.
pub fn counters<E: Engine>(Bench { dir, data, window }: Bench, method: Counting) -> Result<f64> {
    let counters = E::counters(dir, method)?;
    let (threads, key_count) = if method == Counting::HotKey { (200, 1) } else { (2, COUNTERS) };
    let keys = data.keys(0..key_count as u64);
    let added = AtomicU64::new(0);
    let rate = pace::rate(window, threads, |pace| {
        let mut rng = Rng::with_seed(pace.thread as u64);
        let mut count = 0;
        while pace.proceed() {
            counters.increment(keys.get(rng.usize(..key_count)))?;
            count += 1;
        }
        added.fetch_add(count, Relaxed);
        Ok(())
    })?;
    let sum = (0..key_count).map(|n| counters.read(keys.get(n))).sum::<Result<u64>>()?;
    let added = added.into_inner();
    ensure!(sum == added, "the counters sum to {sum} after {added} additions");
    Ok(rate)
}

/// Fills the database with consecutive keys, then deletes every other range of them, in a random
/// order.
pub fn range_deletes<E: Engine>(engine: &E, Bench { data, .. }: Bench) -> Result<f64> {
    // An engine without the feature says so before the fill.
    engine.delete_range(&[0], &[1])?;
    let keys = data.keys(0..2 * RANGES * RANGE_KEYS);
    for first in (0..keys.len()).step_by(1_000) {
        engine.put_batch(entries(data, &keys, first..first + 1_000))?;
    }
    let mut starts: Vec<u64> = (0..RANGES).map(|range| 2 * range * RANGE_KEYS).collect();
    Rng::with_seed(5).shuffle(&mut starts);

    let started = Instant::now();
    for start in &starts {
        engine.delete_range(&start.to_be_bytes(), &(start + RANGE_KEYS).to_be_bytes())?;
    }
    let rate = pace::per_second(starts.len(), started);

    let mut left = 0;
    engine.reader()?.scan_keys(|_| {
        left += 1;
        true
    })?;
    ensure!(left == RANGES * RANGE_KEYS, "{left} keys are left after the range deletes");
    Ok(rate)
}

/// Gets after [`range_deletes`], half of them for deleted keys.
pub fn gets_past_range_deletes<E: Engine>(engine: &E, bench: Bench) -> Result<f64> {
    range_deletes(engine, bench)?;
    pace::rate(bench.window, 1, |pace| {
        let mut reader = engine.reader()?;
        let mut rng = Rng::with_seed(6);
        while pace.proceed() {
            let record = rng.u64(..2 * RANGES * RANGE_KEYS);
            let found = reader.get(&record.to_be_bytes(), read::touch)?.is_some();
            ensure!(found == (record / RANGE_KEYS % 2 == 1), "wrong answer for record {record}");
        }
        Ok(())
    })
}

/// Entries a second, purges included.
pub fn raft_appends<E: Engine>(engine: &E, bench: Bench) -> Result<f64> {
    let batches = pace::rate(bench.window, 1, |pace| {
        let mut log = RaftLog::new(engine, bench)?;
        for batch in (1_u64..).take_while(|_| pace.proceed()) {
            log.append()?;
            if batch.is_multiple_of(BATCHES_PER_PURGE) {
                log.purge()?;
            }
        }
        log.check()
    })?;
    Ok(batches * RAFT_BATCH as f64)
}

/// The median time of a purge in the same pattern.
pub fn raft_purge<E: Engine>(engine: &E, bench: Bench) -> Result<f64> {
    let mut log = RaftLog::new(engine, bench)?;
    let millis = pace::median_within(bench.window, || {
        (0..BATCHES_PER_PURGE).try_for_each(|_| log.append())?;
        let started = Instant::now();
        log.purge()?;
        Ok(pace::millis(started))
    })?;
    log.check()?;
    Ok(millis)
}

/// Entries `first..next` under their indexes.
struct RaftLog<'a, E> {
    engine: &'a E,
    bench: Bench<'a>,
    first: u64,
    next: u64,
}

impl<'a, E: Engine> RaftLog<'a, E> {
    fn new(engine: &'a E, bench: Bench<'a>) -> Result<Self> {
        // An engine without range deletes says so now.
        engine.delete_range(&[0], &[1])?;
        Ok(Self { engine, bench, first: 0, next: 0 })
    }

    fn append(&mut self) -> Result<()> {
        let keys: [_; RAFT_BATCH as usize] =
            std::array::from_fn(|n| (self.next + n as u64).to_be_bytes());
        let values = (self.next..).map(|index| self.bench.data.value(index));
        self.engine.put_batch(keys.iter().map(|key| &key[..]).zip(values))?;
        self.next += RAFT_BATCH;
        Ok(())
    }

    /// Deletes from index 0, as openraft's stores do, and keeps the last batch.
    fn purge(&mut self) -> Result<()> {
        self.first = self.next - RAFT_BATCH;
        self.engine.delete_range(&0_u64.to_be_bytes(), &self.first.to_be_bytes())
    }

    fn check(&self) -> Result<()> {
        let mut keys = Vec::new();
        self.engine.reader()?.scan(Start::First, |key, _| {
            keys.push(key.to_vec());
            true
        })?;
        let expected = (self.first..self.next).map(u64::to_be_bytes);
        ensure!(keys.into_iter().eq(expected), "the Raft log holds the wrong entries");
        Ok(())
    }
}
