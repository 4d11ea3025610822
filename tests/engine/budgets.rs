//! Maps, address space and descriptors are the whole process's, and reads go on without them.
//! Each test runs short of one in a child process.

use std::fs;
use std::path::Path;

use firndb::{Db, Keyspace};
use rustix::process::{Resource, Rlimit, setrlimit};
use tempfile::{TempDir, tempdir};

use crate::process::{Child, await_kill, count_maps_of, count_own, role};
use crate::support::*;

/// A database with a file for each of `count` keyspaces.
fn with_tables(count: usize) -> Outcome<TempDir> {
    let (dir, db) = fresh(deferred(64 * MIB))?;
    give_each_a_file(&db, count)?;
    assert!(files(&dir, ".blob").len() >= count);
    Ok(dir)
}

fn read_tables(db: &Db, count: usize) -> Outcome {
    for name in (0..count).map(|n| n.to_string()) {
        assert!(db.keyspace(&name)?.get("key")?.unwrap().starts_with(name.as_bytes()));
    }
    Ok(())
}

fn first_number_in(path: impl AsRef<Path>) -> Outcome<usize> {
    Ok(fs::read_to_string(path)?.split_whitespace().next().ok_or("no number")?.parse()?)
}

#[test]
fn many_databases_leave_half_of_the_maps_to_the_rest_of_the_process() -> Outcome {
    const TABLES: usize = 500;
    let Some((dir, _)) = role() else {
        let dir = with_tables(TABLES)?;
        return Child::spawn_limited(&dir, 0, 1024)?.kill_when_done();
    };
    // Together they have more files than Linux allows maps by default.
    let readers = all((0..140).map(|_| read_only(&dir)));
    readers.iter().try_for_each(|db| read_tables(db, TABLES))?;
    let maps = count_maps_of(&dir)?;
    assert!((TABLES..=first_number_in("/proc/sys/vm/max_map_count")? / 2).contains(&maps));
    drop(readers);
    let _reader = read_only(&dir)?;
    assert!(count_maps_of(&dir)? >= TABLES);
    await_kill()
}

#[test]
fn maps_leave_address_space_to_the_allocator() -> Outcome {
    const VALUES: u64 = 16;
    let Some((dir, _)) = role() else {
        let (dir, db) = fresh(deferred(64 * MIB))?;
        let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
        (0..VALUES).try_for_each(|n| numbers.put(n, noise(n, MIB)))?;
        db.flush()?;
        db.close()?;
        return Child::spawn(&dir, 0)?.kill_when_done();
    };
    let used = first_number_in("/proc/self/statm")? * rustix::param::page_size();
    let limit = Some((used + 1024 * MIB) as u64);
    setrlimit(Resource::As, Rlimit { current: limit, maximum: limit })?;
    let readers = all((0..80).map(|_| read_only(&dir)));
    for db in &readers {
        assert!(db.typed_keyspace::<u64>("numbers")?.get(7)?.unwrap() == noise(7, MIB));
    }
    let mut room = Vec::<u8>::new();
    room.try_reserve_exact(256 * MIB)?;
    std::hint::black_box(room);
    await_kill()
}

#[test]
fn many_databases_share_one_budget_of_descriptors() -> Outcome {
    const TABLES: usize = 40;
    const DATABASES: usize = 12;
    let Some((root, _)) = role() else {
        let dir = with_tables(TABLES)?;
        let root = tempdir()?;
        for n in 0..DATABASES {
            read_only(&dir)?.checkpoint(root.path().join(n.to_string()))?;
        }
        return Child::spawn_limited(&root, 0, 256)?.kill_when_done();
    };
    let before = count_own("fd");
    let options = deferred(64 * MIB).memory_map(false);
    let writers = all((0..DATABASES).map(|n| options.open(root.join(n.to_string()))));
    let opened = count_own("fd");
    writers.iter().try_for_each(|db| read_tables(db, TABLES))?;
    // Background work may have opened a log or two for each.
    assert!(count_own("fd") <= opened + 256 / 4 + 2 * DATABASES);
    writers.iter().try_for_each(Db::close)?;
    assert_eq!(count_own("fd"), before);
    await_kill()
}

#[test]
fn an_unmapped_reader_opens_more_files_than_the_process_has_descriptors() -> Outcome {
    const TABLES: usize = 100;
    let Some((dir, _)) = role() else {
        let dir = with_tables(TABLES)?;
        return Child::spawn_limited(&dir, 0, 64)?.kill_when_done();
    };
    let db = Db::options().read_only(true).memory_map(false).open(&dir)?;
    read_tables(&db, TABLES)?;
    assert_intact(&dir);
    let copy = tempdir()?;
    db.backup(&copy)?;
    read_tables(&read_only(&copy)?, TABLES)?;
    copy.close()?;
    await_kill()
}

#[test]
fn reads_go_on_when_the_program_has_taken_every_descriptor() -> Outcome {
    const TABLES: usize = 60;
    let Some((dir, _)) = role() else {
        let dir = with_tables(TABLES)?;
        return Child::spawn_limited(&dir, 0, 128)?.kill_when_done();
    };
    let db = deferred(64 * MIB).memory_map(false).open(&dir)?;
    read_tables(&db, 10)?;
    let taken: Vec<_> = std::iter::from_fn(|| fs::File::open(&dir).ok()).collect();
    in_parallel(4, |_| (0..5).try_for_each(|_| read_tables(&db, TABLES)))?;
    drop(taken);
    await_kill()
}

/// How often each of the pool's threads has been woken.
fn wakeups_of_the_pool() -> Vec<String> {
    let statuses = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let statuses = statuses.filter_map(|task| fs::read_to_string(task.join("status")).ok());
    let is_count = |line: &&str| line.starts_with("voluntary_ctxt_switches");
    let ours = statuses.filter(|status| status.contains("firndb-pool"));
    ours.map(|status| status.lines().find(is_count).unwrap().to_owned()).collect()
}

#[test]
fn idle_databases_share_a_few_threads_and_wake_none() -> Outcome {
    let Some((dir, _)) = role() else {
        return Child::spawn_limited(&tempdir()?, 0, 1024)?.kill_when_done();
    };
    let databases = all((0..40).map(|n| deferred(MIB).open(dir.join(n.to_string()))));
    for db in &databases {
        db.keyspace("raw")?.put_expiring("key", "value", HOUR)?;
    }
    eventually("no thread wakes for two seconds", || {
        let before = wakeups_of_the_pool();
        std::thread::sleep(std::time::Duration::from_secs(2));
        wakeups_of_the_pool() == before
    });
    assert!((1..=16).contains(&wakeups_of_the_pool().len()));

    // The first commit after a sleep is not the one that goes unchecked.
    let raw = databases[0].keyspace("raw")?;
    fs::remove_dir_all(dir.join("0"))?;
    assert_fails(raw.put("key", "lost"), firndb::ErrorKind::Io, "deleted");
    databases[1].keyspace("raw")?.delete("key")?;
    eventually("its space returns", || files(dir.join("1"), ".wal").is_empty());

    drop((raw, databases));
    eventually("the threads end", || wakeups_of_the_pool().is_empty());
    await_kill()
}
