//! Many keyspaces, each case beside the same work in few.

use std::time::{Duration, Instant};

use firndb::{Keyspace, Uid64};
use tempfile::tempdir;

use crate::support::*;

const ROUNDS: usize = 5;

struct Load {
    took: Duration,
    slowest: Duration,
    files: usize,
    bytes: u64,
    open: Duration,
}

fn load(keyspace_count: u64, puts: u64) -> Outcome<Load> {
    let dir = tempdir()?;
    let db = deferred().open(&dir)?;
    let spaces = keyspaces(&db, keyspace_count)?;
    let events = events();
    let put = |n: u64| {
        let space = &spaces[((scatter(n) >> 20) % keyspace_count) as usize];
        space.put(key(n), &events[n as usize % events.len()])
    };
    let began = Instant::now();
    let (peak, (slowest, took)) =
        Usage::peak_during(dir.path(), || (slowest_of(0..puts, put), began.elapsed()));
    let slowest = slowest?;
    settle(&db)?;
    db.close()?;
    let bytes = Usage::of(dir.path()).bytes;
    let began = Instant::now();
    let _db = deferred().open(&dir)?;
    Ok(Load { took, slowest, files: peak.files, bytes, open: began.elapsed() })
}

/// Two million puts of random keys, into one keyspace and into many.
pub fn puts(keyspace_count: u64) -> Outcome {
    compare(keyspace_count, 2_000_000, ROUNDS)
}

/// The same for long enough that compaction sets the pace.
pub fn many_puts(keyspace_count: u64) -> Outcome {
    compare(keyspace_count, 10_000_000, 1)
}

fn compare(keyspace_count: u64, puts: u64, rounds: usize) -> Outcome {
    let round = |_| Ok([load(1, puts)?, load(keyspace_count, puts)?]);
    let rounds = (0..rounds).map(round).collect::<Outcome<Vec<_>>>()?;
    for (at, count) in [1, keyspace_count].into_iter().enumerate() {
        let loads = || rounds.iter().map(|round| &round[at]);
        println!(
            "{puts} puts over {count} keyspaces: {:.2?}, the slowest 16 {:.1?} (in any round {:.1?}), \
             at most {} files, {:.0} MiB at rest, open {:.1?}",
            median(loads().map(|load| load.took)),
            median(loads().map(|load| load.slowest)),
            loads().map(|load| load.slowest).max().unwrap_or_default(),
            loads().map(|load| load.files).max().unwrap_or_default(),
            mib(median(loads().map(|load| load.bytes))),
            median(loads().map(|load| load.open)),
        );
    }
    let ratios = rounds.iter().map(|[one, many]| many.took.div_duration_f64(one.took));
    println!("  {:.2}x the time", median(ratios));
    Ok(())
}

pub fn create(most: u64) -> Outcome {
    for count in [most / 10, most] {
        let time = |_| {
            let dir = tempdir()?;
            let db = deferred().open(&dir)?;
            let began = Instant::now();
            keyspaces(&db, count)?;
            Ok(began.elapsed())
        };
        let times = (0..ROUNDS).map(time).collect::<Outcome<Vec<_>>>()?;
        println!("creating {count} keyspaces: {:.1?}", median(times));
    }
    Ok(())
}

/// A thousand appends a second for five seconds, among keyspaces that all have tables.
pub fn appends(most: u64) -> Outcome {
    for count in [1, most] {
        let dir = tempdir()?;
        let db = deferred().open(&dir)?;
        let create = |n: u64| db.typed_keyspace(&n.to_string());
        let spaces: Vec<Keyspace<Uid64>> = (0..count).map(create).collect::<Result<_, _>>()?;
        spaces.iter().try_for_each(|space| space.append("first").map(drop))?;
        db.flush()?;
        let mut times = Vec::new();
        let mut manifest_len = 0;
        for n in 0..5000 {
            let began = Instant::now();
            spaces[(scatter(n) % count) as usize].append("next")?;
            times.push(began.elapsed());
            manifest_len = manifest_len.max(dir.path().join("firndb.manifest").metadata()?.len());
            std::thread::sleep(Duration::from_millis(1));
        }
        let slowest = times.iter().max().copied().unwrap_or_default();
        println!(
            "appends among {count} keyspaces: {:.1?}, the slowest {slowest:.1?}; \
             a lease of IDs writes at most {manifest_len} bytes",
            median(times),
        );
    }
    Ok(())
}
