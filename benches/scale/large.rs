//! Much data in one keyspace, under the default memory limit. Keys are random, and values are noise.

use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::time::{Duration, Instant};

use firndb::{Db, Keyspace};
use tempfile::tempdir;

use crate::heap;
use crate::support::*;

const VALUE_LEN: usize = 504;
const RECORD_LEN: u64 = 512;

/// Returns the longest time that 16 puts in a row took.
fn put_all(space: &Keyspace, numbers: Range<u64>) -> firndb::Result<Duration> {
    let noise = Noise::new();
    slowest_of(numbers, |n| space.put(key(n), noise.value(n, VALUE_LEN)))
}

fn report_compaction(db: &Db, dir: &Path) -> Outcome {
    let before = Usage::of(dir).bytes;
    let began = Instant::now();
    let mut steps = 0;
    let (peak, compacted) = Usage::peak_during(dir, || {
        db.compact_with(|_| {
            steps += 1;
            ControlFlow::Continue(())
        })
    });
    assert!(compacted?.is_continue());
    println!(
        "compact() of {:.0} MiB: {steps} steps in {:.1?}, and the disk peaked at {:.0} MiB (+{:.1}%)",
        mib(before),
        began.elapsed(),
        mib(peak.bytes),
        100.0 * (peak.bytes - before) as f64 / before as f64,
    );
    Ok(())
}

/// `compact` right after a load of so many mebibytes.
pub fn compact(size_mib: u64) -> Outcome {
    let dir = tempdir()?;
    let db = deferred().open(&dir)?;
    put_all(&db.keyspace("data")?, 0..(size_mib << 20) / RECORD_LEN)?;
    db.flush()?;
    report_compaction(&db, dir.path())
}

/// Loads so many gibibytes, opens them again, reads them and compacts them.
pub fn load(size_gib: u64) -> Outcome {
    let dir = tempdir()?;
    let tenth = (size_gib << 30) / RECORD_LEN / 10;
    let (peak, loaded) = heap::peak_during(|| load_tenths(dir.path(), tenth));
    loaded?;
    println!("the heap peaked at {:.0} MiB", mib(peak as u64));

    let began = Instant::now();
    let db = deferred().open(&dir)?;
    println!("open: {:.1?}", began.elapsed());
    let (peak, read) = heap::peak_during(|| report_gets(&db, 10 * tenth));
    read?;
    println!("the heap grew by {:.0} MiB at most", mib(peak as u64));
    settle(&db)?;
    report_compaction(&db, dir.path())
}

fn load_tenths(dir: &Path, tenth: u64) -> Outcome {
    let db = deferred().open(dir)?;
    let space = db.keyspace("data")?;
    for part in 0..10 {
        let began = Instant::now();
        let (peak, put) =
            Usage::peak_during(dir, || put_all(&space, part * tenth..(part + 1) * tenth));
        let slowest = put?;
        let rate = tenth as f64 / began.elapsed().as_secs_f64();
        let stored = (part + 1) * tenth * RECORD_LEN;
        let written = db.stats()?.table_bytes_written;
        println!(
            "tenth {}: {rate:.0} puts a second, the slowest 16 {slowest:.0?}; so far {:.0} MiB, {:.1} bytes of tables written for each; \
             at most {} files and {:.0} MiB",
            part + 1,
            mib(stored),
            written as f64 / stored as f64,
            peak.files,
            mib(peak.bytes),
        );
    }
    Ok(db.close()?)
}

fn report_gets(db: &Db, count: u64) -> Outcome {
    const GETS: u64 = 50_000;
    let space = db.keyspace("data")?;
    let noise = Noise::new();
    for (pass, offset) in [("first", 0), ("other", GETS), ("the same again", GETS)] {
        let began = Instant::now();
        for n in (offset..offset + GETS).map(|n| scatter(n) % count) {
            assert!(space.get(key(n))?.is_some_and(|value| value == noise.value(n, VALUE_LEN)));
        }
        println!("{GETS} gets, {pass}: {:.1?} each", began.elapsed() / GETS as u32);
    }
    let stats = db.stats()?;
    let levels = stats.keyspaces[0].levels.iter();
    let levels = Vec::from_iter(
        levels.map(|it| format!("L{} {} tables {:.0} MiB", it.level, it.tables, mib(it.bytes))),
    );
    println!("{}; their heap is {:.0} MiB", levels.join(", "), mib(stats.index_bytes as u64));
    Ok(())
}
