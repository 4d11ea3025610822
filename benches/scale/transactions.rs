//! Transactions that many want at once, and those that have read much.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use firndb::{Db, Keyspace, Transaction};
use tempfile::tempdir;

use crate::support::*;

const CALLS: u64 = 50;

fn add_one(tx: &mut Transaction, counts: &Keyspace, attempts: &AtomicU64) -> firndb::Result<()> {
    attempts.fetch_add(1, Relaxed);
    let count = tx.counter(counts, "hot")?;
    tx.put(counts, "hot", (count + 1).to_le_bytes());
    Ok(())
}

/// Synced transactions on one key: from so many threads, and from five times as many tasks.
pub fn hot_key(threads: u64) -> Outcome {
    report_hot_key(format!("{threads} threads"), |db, counts, attempts| {
        let call = |_| {
            let began = Instant::now();
            db.transact(|tx| add_one(tx, counts, attempts)).unwrap();
            began.elapsed()
        };
        thread::scope(|scope| {
            let spawn = |_| scope.spawn(move || Vec::from_iter((0..CALLS).map(call)));
            let threads = Vec::from_iter((0..threads).map(spawn));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        })
    })?;
    report_hot_key(format!("{} tasks", 5 * threads), |db, counts, attempts| {
        let executor = smol::Executor::new();
        let calls = async || {
            let mut times = Vec::new();
            for _ in 0..CALLS {
                let began = Instant::now();
                db.transact_async(|tx| add_one(tx, counts, attempts)).await.unwrap();
                times.push(began.elapsed());
            }
            times
        };
        let tasks = Vec::from_iter((0..5 * threads).map(|_| executor.spawn(calls())));
        tasks.into_iter().flat_map(|task| smol::block_on(executor.run(task))).collect()
    })
}

fn report_hot_key(
    who: String,
    run: impl FnOnce(&Db, &Keyspace, &AtomicU64) -> Vec<Duration>,
) -> Outcome {
    let dir = tempdir()?;
    let db = Db::open(&dir)?;
    let counts = db.keyspace("counts")?;
    let attempts = AtomicU64::new(0);
    let began = Instant::now();
    let mut times = run(&db, &counts, &attempts);
    let calls = times.len() as f64;
    let rate = calls / began.elapsed().as_secs_f64();
    assert_eq!(counts.counter("hot")?, times.len() as i64);
    times.sort_unstable();
    println!(
        "{who} on one key: {rate:.0} calls a second, {:.2} attempts a call, {:.1} commits a sync, \
         99 in 100 within {:.1?}",
        attempts.into_inner() as f64 / calls,
        calls / db.stats()?.syncs as f64,
        times[times.len() * 99 / 100],
    );
    Ok(())
}

/// The slowest puts during the commit of a transaction that has scanned so many keys.
pub fn long_scan(keys: u64) -> Outcome {
    let dir = tempdir()?;
    let db = deferred().open(&dir)?;
    let numbers = db.typed_keyspace::<u64>("numbers")?;
    let mut load = numbers.bulk_load()?;
    (0..keys).try_for_each(|n| load.put(n, "value"))?;
    load.commit()?;
    for (what, is_flushed) in [("in memtables", false), ("flushed", true)] {
        let mut tx = db.transaction();
        assert_eq!(tx.range(&numbers, ..keys).count() as u64, keys);
        tx.put(&numbers, keys, "sum");
        numbers.put(keys + 1, "change")?;
        if is_flushed {
            db.flush()?;
        }
        let is_done = AtomicBool::new(false);
        let put_beside = || {
            let rounds = (0..).take_while(|&round| round == 0 || !is_done.load(Relaxed));
            let put = |n| numbers.put(keys + 2 + n, "beside");
            rounds.map(|round| slowest_of(16 * round..16 * (round + 1), put).unwrap()).max()
        };
        let (took, slowest) = thread::scope(|scope| {
            let writer = scope.spawn(put_beside);
            thread::sleep(Duration::from_millis(5));
            let began = Instant::now();
            tx.commit().unwrap();
            is_done.store(true, Relaxed);
            (began.elapsed(), writer.join().unwrap().unwrap_or_default())
        });
        println!(
            "a scan of {keys} keys, changes {what}: the commit took {took:.1?}, 16 puts at most {slowest:.1?}"
        );
    }
    Ok(())
}
