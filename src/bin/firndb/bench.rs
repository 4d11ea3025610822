//! `bench`: what one disk gives in each durability mode.
//!
//! Each trial has a new database with the options that an application gets by default, in a folder
//! of its own that is deleted afterward.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use clap::Args;
use firndb::{Db, Durability, Keyspace};
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde_json::json;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::output::Output;
use crate::{progress, time};

const VALUE_BYTES: usize = 100;
/// Ends a trial early, so that a fast disk is not filled.
const MAX_RECORDS: u64 = 2_000_000;

const MODES: [(&str, Durability); 2] =
    [("synced", Durability::Synced), ("deferred", Durability::Deferred)];
const LOADS: [Load; 3] = [
    Load { threads: 1, records_per_commit: 1 },
    Load { threads: 16, records_per_commit: 1 },
    Load { threads: 1, records_per_commit: 100 },
];

#[derive(Clone, Copy)]
struct Load {
    threads: u64,
    records_per_commit: u64,
}

/// Measure how fast a disk takes commits, in each durability mode
#[derive(Args)]
#[command(after_help = "\
Example:
  firndb bench /var/lib/shop

Records have scattered 16-byte keys and 100-byte values. It needs some hundred MiB, in folders
named firndb-bench-*, which it deletes. A synced commit survives a power cut. A deferred one
survives a killed process, and is synced within a second.")]
pub struct Bench {
    /// A folder on the disk to measure. What is in it is left alone
    dir: PathBuf,
    /// About how long to take in all
    #[arg(long, value_name = "SPAN", value_parser = time::duration, default_value = "10s")]
    duration: Duration,
}

impl Bench {
    pub fn run(self, out: &mut Output) -> Result<()> {
        fs::create_dir_all(&self.dir).with_context(|| self.unwritable())?;
        if !out.wants_json {
            out.line(row(["mode", "threads", "records/commit", "records/s", "median", "99%"]))?;
        }
        for (mode, durability) in MODES {
            for load in LOADS {
                let outcome = progress::during("Measuring", || self.trial(durability, load))?;
                outcome.print(mode, load, out)?;
            }
        }
        Ok(())
    }

    fn unwritable(&self) -> String {
        format!("cannot make a folder in {}", self.dir.display())
    }

    fn trial(&self, durability: Durability, load: Load) -> Result<Outcome> {
        // Two shares of the time are left for opening, closing and deleting.
        let shares = MODES.len() * LOADS.len() + 2;
        let length = self.duration / shares as u32;
        let folder = tempfile::Builder::new().prefix("firndb-bench-").tempdir_in(&self.dir);
        let folder = folder.with_context(|| self.unwritable())?;
        let db = Db::options().durability(durability).open(&folder)?;
        let keyspace = db.keyspace("bench")?;

        let start = Instant::now();
        let writer = Writer { db: &db, keyspace: &keyspace, load, start, length };
        let mut nanos = new_histogram();
        thread::scope(|scope| {
            let spawn = |number: u64| scope.spawn(move || writer.write(number));
            for thread in Vec::from_iter((0..load.threads).map(spawn)) {
                nanos += thread.join().expect("a writer does not panic")?;
            }
            anyhow::Ok(())
        })?;
        // Deferred commits count only once the disk has them.
        db.sync()?;
        let elapsed = start.elapsed();

        db.close()?;
        folder.close().context("cannot delete the trial's database")?;
        Ok(Outcome { nanos, elapsed })
    }
}

fn new_histogram() -> Histogram<u64> {
    Histogram::new(2).expect("two digits are a valid precision")
}

#[derive(Clone, Copy)]
struct Writer<'a> {
    db: &'a Db,
    keyspace: &'a Keyspace,
    load: Load,
    start: Instant,
    length: Duration,
}

impl Writer<'_> {
    /// Commits at least once and until the time is up, and returns how long each commit took.
    fn write(self, thread_number: u64) -> Result<Histogram<u64>> {
        let share = MAX_RECORDS / self.load.threads;
        let per_commit = self.load.records_per_commit;
        let numbers = thread_number * share..(thread_number + 1) * share;
        let mut nanos = new_histogram();
        let mut before = Instant::now();
        for first in numbers.step_by(per_commit as usize) {
            self.commit(first..first + per_commit)?;
            let after = Instant::now();
            nanos.record((after - before).as_nanos() as u64)?;
            before = after;
            if after - self.start >= self.length {
                break;
            }
        }
        Ok(nanos)
    }

    fn commit(&self, numbers: std::ops::Range<u64>) -> firndb::Result<()> {
        let mut batch = self.db.batch();
        for number in numbers {
            let key = xxh3_128(&number.to_le_bytes()).to_le_bytes();
            batch.put(self.keyspace, key, value_of(number));
        }
        batch.commit()
    }
}

/// Half of it is noise, so it compresses about as real data does.
fn value_of(number: u64) -> [u8; VALUE_BYTES] {
    let mut value = [b' '; VALUE_BYTES];
    let mut noise = number.to_be_bytes();
    for word in value[..VALUE_BYTES / 2].as_chunks_mut().0 {
        noise = xxh3_64(&noise).to_le_bytes();
        *word = noise;
    }
    value
}

struct Outcome {
    /// How long each commit took.
    nanos: Histogram<u64>,
    elapsed: Duration,
}

impl Outcome {
    fn print(&self, mode: &str, load: Load, out: &mut Output) -> Result<()> {
        let records = self.nanos.len() * load.records_per_commit;
        let rate = (records as f64 / self.elapsed.as_secs_f64()).round() as u64;
        let median = self.nanos.value_at_quantile(0.5);
        let slow = self.nanos.value_at_quantile(0.99);
        let shown = |nanos: u64| format!("{:.1?}", Duration::from_nanos(nanos));
        let text = row([
            mode,
            &load.threads.to_string(),
            &load.records_per_commit.to_string(),
            &HumanCount(rate).to_string(),
            &shown(median),
            &shown(slow),
        ]);
        let json = json!({
            "durability": mode,
            "threads": load.threads,
            "records_per_commit": load.records_per_commit,
            "records_per_second": rate,
            "commit_p50_ns": median,
            "commit_p99_ns": slow,
        });
        out.either(text, &json)?;
        out.flush()
    }
}

fn row([mode, threads, records, rate, median, slow]: [&str; 6]) -> String {
    format!("{mode:<9}{threads:>8}{records:>16}{rate:>12}{median:>10}{slow:>10}")
}
