//! Checkpoints, backups and read-only opens: each is one moment of a database that goes on changing.

use std::thread;
use std::time::Duration;

use firndb::{Db, ErrorKind, Keyspace, Uid64};
use tempfile::tempdir;

use crate::ledger::{Ledger, Progress, WORKERS};
use crate::process::{Child, report, role};
use crate::support::*;

#[test]
fn a_checkpoint_under_load_is_a_prefix_of_the_commits() -> Outcome {
    let (_dir, db) = fresh(deferred(256 * KIB))?;
    let ledger = Ledger::open(&db)?;
    let mut taken = Vec::new();
    let take = || {
        let to = tempdir()?;
        let before = ledger.finished();
        if taken.len() % 2 == 0 { db.checkpoint(&to) } else { db.backup(&to) }?;
        taken.push((to, before));
        thread::sleep(Duration::from_millis(20));
        Ok(())
    };
    beside(take, || in_parallel(WORKERS, |worker| ledger.take_steps(worker, 1200)))?;
    db.compact()?;
    for (copy, before) in taken.iter().step_by(taken.len().div_ceil(16) | 1) {
        assert_intact(copy);
        let ledger = Ledger::open(&Db::open(copy)?)?;
        ledger.check(*before)?;
        ledger.step(0)?;
        ledger.check(ledger.finished())?;
    }
    assert_eq!(ledger.check(ledger.finished())?, [1200; WORKERS as usize]);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_checkpoint_links_and_a_backup_copies() -> Outcome {
    use std::os::unix::fs::MetadataExt;

    let (_dir, db) = fresh(Db::options())?;
    let linked = tempdir()?;
    let copied = tempdir()?;
    db.keyspace("raw")?.put("key", "value")?;
    db.flush()?;
    db.backup(&copied)?;
    db.checkpoint(&linked)?;
    let links = |dir| files(dir, ".table")[0].0.metadata().unwrap().nlink();
    assert_eq!((links(&linked), links(&copied)), (2, 1));
    assert_fails(db.checkpoint(&linked), ErrorKind::InvalidInput, "not empty");
    Ok(())
}

fn read_beside_a_live_writer(rounds: u64) -> Outcome {
    if let Some((dir, _)) = role() {
        let db = deferred(128 * KIB).open(dir)?;
        let ledger = Ledger::open(&db)?;
        let write = |worker| {
            loop {
                report(worker, ledger.step(worker)?);
            }
        };
        return beside(|| Ok(db.compact()?), || in_parallel::<()>(WORKERS, write).map(drop));
    }
    let dir = tempdir()?;
    let writer = Child::spawn(&dir, 0)?;
    let mut acknowledged = Progress::default();
    let mut held = Vec::new();
    for round in 0..rounds {
        let reports = [writer.next_report()?].into_iter().chain(writer.reports_so_far());
        reports.for_each(|(worker, step)| acknowledged[worker as usize] = step);
        let reader = Db::options().read_only(true).memory_map(round % 2 == 0).open(&dir)?;
        let ledger = Ledger::open(&reader)?;
        ledger.check(acknowledged)?;
        if round % (rounds / 4 + 1) == 0 {
            held.push(ledger);
            assert_intact(&dir);
        }
    }
    assert_fails(Db::open(&dir), ErrorKind::Locked, "already open");
    writer.kill()?;

    // The files of the early readers are long gone, and their moments are not.
    let db = Db::open(&dir)?;
    Ledger::open(&db)?.take_steps(0, 10)?;
    db.compact()?;
    for ledger in held {
        assert_eq!(ledger.check(Progress::default())?, ledger.finished());
    }
    Ok(())
}

#[test]
fn a_reader_works_beside_a_compacting_writer_in_another_process() -> Outcome {
    read_beside_a_live_writer(150)
}

#[test]
#[ignore = "takes a minute"]
fn long_run_of_readers_beside_a_writer() -> Outcome {
    read_beside_a_live_writer(2000)
}

#[test]
fn a_reader_is_not_misled_by_a_bulk_load() -> Outcome {
    let (dir, db) = fresh(deferred(64 * KIB))?;
    let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
    let load = |n| {
        let mut load = numbers.bulk_load()?;
        load.put(n, "loaded")?;
        Ok(load.commit()?)
    };
    let read = || Ok(read_only(&dir)?.typed_keyspace::<u64>("numbers")?.first().map(drop)?);
    let write = || Ok(numbers.put(0, [7; 3000])?);
    beside(read, || beside(write, || (1..=100).try_for_each(load)))?;
    assert_eq!(numbers.iter().count(), 101);
    Ok(())
}

#[test]
fn a_read_only_open_writes_nothing() -> Outcome {
    let (live, db) = fresh(Db::options())?;
    db.keyspace("raw")?.put("flushed", "1")?;
    db.flush()?;
    db.keyspace("raw")?.put("logged", "2")?;
    db.typed_keyspace::<Uid64>("events")?;
    let dir = copy_folder(&live)?;
    std::fs::remove_file(dir.path().join("firndb.lock"))?;
    let before = contents(&dir);

    let reader = read_only(&dir)?;
    let raw = reader.keyspace("raw")?;
    let events = reader.typed_keyspace::<Uid64>("events")?;
    assert_eq!(raw.iter().count(), 2);
    let refused = [
        raw.put("a", "b"),
        raw.clear(),
        raw.pop_first().map(drop),
        raw.bulk_load().map(drop),
        events.append("").map(drop),
        reader.drop_keyspace("raw").map(drop),
        reader.flush(),
        reader.compact(),
    ];
    refused.into_iter().for_each(|result| assert_fails(result, ErrorKind::ReadOnly, "read-only"));
    assert_fails(reader.keyspace("new"), ErrorKind::NotFound, "new");
    let copy = tempdir()?;
    reader.backup(&copy)?;
    reader.close()?;
    assert!(contents(&dir) == before);
    assert_eq!(Db::open(&copy)?.keyspace("raw")?.iter().count(), 2);
    Ok(())
}
