//! A forked child never harms its parent's database. Each test forks in a child process of its own,
//! so that no other test's threads are caught in the middle of something.

use std::thread;

use firndb::{Db, Durability, ErrorKind, Keyspace};
use tempfile::tempdir;

use crate::process::{Child, Forked, await_kill, report, role};
use crate::support::*;

fn put_all(numbers: &Keyspace<u64>, mut keys: std::ops::Range<u64>) -> firndb::Result<()> {
    keys.try_for_each(|n| numbers.put(n, noise(n, KIB)))
}

fn assert_holds(db: &Db, count: u64) -> Outcome {
    let found = all(db.typed_keyspace::<u64>("numbers")?.iter());
    assert!(found.into_iter().eq((0..count).map(|n| (n, noise(n, KIB).into()))));
    Ok(())
}

#[test]
fn a_child_that_drops_its_handles_loses_nothing_and_frees_no_lock() -> Outcome {
    let Some((dir, _)) = role() else {
        let dir = tempdir()?;
        Child::spawn(&dir, 0)?.kill_when_done()?;
        assert_intact(&dir);
        return assert_holds(&Db::open(&dir)?, 200);
    };
    let db = Db::options().durability(Durability::Synced).open(&dir)?;
    let numbers = db.typed_keyspace("numbers")?;
    put_all(&numbers, 0..100)?;
    let Some(child) = Forked::new()? else {
        Forked::run(|| {
            drop((numbers, db));
            Ok(())
        })
    };
    child.wait()?;
    assert_fails(Db::open(&dir), ErrorKind::Locked, "already open");
    put_all(&numbers, 100..200)?;
    await_kill()
}

#[test]
fn a_child_deletes_neither_a_bulk_load_nor_the_files_of_an_iterator() -> Outcome {
    let Some((dir, _)) = role() else {
        let dir = tempdir()?;
        return Child::spawn(&dir, 0)?.kill_when_done();
    };
    let db = deferred(MIB).memory_map(false).open(&dir)?;
    let numbers = db.typed_keyspace("numbers")?;
    put_all(&numbers, 0..100)?;
    db.flush()?;
    let iter = numbers.iter();
    let obsolete = files(&dir, ".table");
    put_all(&numbers, 0..100)?;
    db.compact()?;
    let mut load = numbers.bulk_load()?;
    (100..1000).try_for_each(|n| load.put(n, noise(n, KIB)))?;
    let Some(child) = Forked::new()? else {
        Forked::run(|| {
            assert_fails(load.put(1000, "more"), ErrorKind::Closed, "fork");
            drop((load, iter, numbers, db));
            Ok(())
        })
    };
    child.wait()?;
    assert!(obsolete.iter().all(|(path, _)| path.exists()));
    assert_eq!(all(iter).len(), 100);
    load.commit()?;
    assert_holds(&db, 1000)?;
    db.close()?;
    assert_intact(&dir);
    await_kill()
}

#[test]
fn a_daemon_is_told_of_the_fork_by_every_call() -> Outcome {
    let Some((dir, _)) = role() else {
        let dir = tempdir()?;
        let parent = Child::spawn(&dir, 0)?;
        parent.next_report()?;
        drop(parent);
        return assert_holds(&Db::open(&dir)?, 100);
    };
    let db = Db::open(&dir)?;
    let numbers = db.typed_keyspace("numbers")?;
    put_all(&numbers, 0..100)?;
    if Forked::new()?.is_some() {
        std::process::exit(0);
    }
    Forked::run(|| {
        let target = dir.join("copy");
        assert_fails(numbers.get(0), ErrorKind::Closed, "fork");
        assert_fails(numbers.put(0, "lost"), ErrorKind::Closed, "fork");
        assert_fails(numbers.iter().next().unwrap(), ErrorKind::Closed, "fork");
        assert_fails(db.keyspace("new"), ErrorKind::Closed, "fork");
        assert_fails(db.stats(), ErrorKind::Closed, "fork");
        for result in [db.sync(), db.flush(), db.compact(), db.backup(&target), db.close()] {
            assert_fails(result, ErrorKind::Closed, "fork");
        }
        assert!(!target.exists());
        drop((numbers, db));
        report(0, 0);
        Ok(())
    })
}

#[test]
fn a_child_that_touches_nothing_does_not_keep_a_killed_parents_lock() -> Outcome {
    let Some((dir, _)) = role() else {
        let dir = tempdir()?;
        let parent = Child::spawn(&dir, 0)?;
        parent.next_report()?;
        drop(parent);
        return assert_holds(&Db::open(&dir)?, 10);
    };
    let db = Db::open(&dir)?;
    put_all(&db.typed_keyspace("numbers")?, 0..10)?;
    if Forked::new()?.is_some() {
        thread::sleep(PATIENCE);
        return Err("the parent was not killed".into());
    }
    Forked::run(|| {
        report(0, 0);
        eventually("the test is over", || !dir.exists());
        Ok(())
    })
}

#[test]
fn a_daemon_can_open_the_database_again() -> Outcome {
    let Some((dir, _)) = role() else {
        let dir = tempdir()?;
        let parent = Child::spawn(&dir, 0)?;
        parent.next_report()?;
        return assert_holds(&Db::open(&dir)?, 200);
    };
    let db = Db::open(&dir)?;
    let numbers = db.typed_keyspace("numbers")?;
    put_all(&numbers, 0..100)?;
    if Forked::new()?.is_some() {
        std::process::exit(0);
    }
    Forked::run(|| {
        eventually("the parent's lock is gone", || Db::open(&dir).is_ok());
        let again = Db::options().memory_map(false).open(&dir)?;
        drop((numbers, db));
        assert_fails(Db::open(&dir), ErrorKind::Locked, "already open");
        put_all(&again.typed_keyspace("numbers")?, 100..200)?;
        again.compact()?;
        again.close()?;
        report(0, 0);
        Ok(())
    })
}
