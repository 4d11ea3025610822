//! What a database keeps on disk and holds open stays in proportion to its data.

use firndb::{Db, Keyspace};

use crate::support::*;

fn flush_often(flushes: u64) -> Outcome {
    let (dir, db) = fresh(deferred(16 * MIB))?;
    let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
    let mut manifest = 0;
    let mut count = 0;
    for n in 0..flushes {
        numbers.put(n % 5, n.to_be_bytes())?;
        db.flush()?;
        manifest = manifest.max(bytes_in(&dir, ".manifest"));
        count = count.max(files(&dir, "").len());
    }
    println!("{flushes} flushes: at most {count} files, and a manifest of {manifest} bytes");
    assert!(manifest < 4 * KIB && count < 64);
    db.close()?;
    let numbers: Keyspace<u64> = Db::open(&dir)?.typed_keyspace("numbers")?;
    assert_eq!(number(numbers.get(4)?), flushes - 1);
    Ok(())
}

#[test]
fn flushes_do_not_grow_the_metadata() -> Outcome {
    flush_often(300)
}

#[test]
#[ignore = "takes a minute"]
fn long_run_of_flushes_does_not_grow_the_metadata() -> Outcome {
    flush_often(5000)
}

#[test]
fn an_iterator_pins_only_its_own_files() -> Outcome {
    const DATA: usize = 500 * KIB;
    let (dir, db) = fresh(deferred(2 * MIB))?;
    let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
    let overwrite = |round| (0..500).try_for_each(|n| numbers.put(n, noise(round ^ n, KIB)));
    overwrite(0)?;
    db.compact()?;
    let iter = numbers.iter();
    let own = files(&dir, ".table");
    (1..=20).try_for_each(overwrite)?;
    db.compact()?;
    eventually("two copies are left", || bytes_in(&dir, ".table") < 5 * DATA / 2);
    assert!(own.iter().all(|(path, _)| path.exists()));
    assert!(all(iter).into_iter().eq((0..500).map(|n| (n, noise(n, KIB).into()))));
    eventually("its files are deleted", || own.iter().all(|(path, _)| !path.exists()));
    Ok(())
}

#[test]
fn an_idle_keyspace_pins_no_log() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    db.keyspace("idle")?.put("key", "written once")?;
    let busy = db.typed_keyspace::<u64>("busy")?;
    let mut logs = 0;
    for n in 0..20_000 {
        busy.put(n % 100, [0; KIB])?;
        if n % 100 == 0 {
            logs = logs.max(bytes_in(&dir, ".wal"));
        }
    }
    println!("20 MiB written beside an idle keyspace: at most {} KiB of logs", logs / KIB);
    assert!(logs <= 2 * MIB);
    db.close()?;
    assert_eq!(Db::open(&dir)?.keyspace("idle")?.get("key")?.unwrap(), "written once");
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn two_thousand_files_need_few_descriptors() -> Outcome {
    use crate::process::{Child, await_kill, role};

    const TABLES: usize = 2000;
    let Some((dir, mapped)) = role() else {
        let dir = tempfile::tempdir()?;
        Child::spawn_limited(&dir, 0, 64)?.kill_when_done()?;
        return Child::spawn_limited(&dir, 1, 64)?.kill_when_done();
    };
    let db = deferred(64 * MIB).memory_map(mapped == 1).open(&dir)?;
    if mapped == 0 {
        give_each_a_file(&db, TABLES)?;
    }
    assert!(files(&dir, ".blob").len() >= TABLES * 9 / 10);
    let spaces = all((0..TABLES).map(|n| db.keyspace(&n.to_string())));
    let mut cursors: Vec<_> = spaces.iter().map(Keyspace::cursor).collect();
    for (space, cursor) in spaces.iter().zip(&mut cursors) {
        cursor.next()?;
        assert!(cursor.entry().unwrap().1.starts_with(space.name().as_bytes()));
    }
    spaces.iter().step_by(20).try_for_each(|space| space.put("key", space.name()))?;
    db.compact()?;
    assert_eq!(db.stats()?.background_errors, 0);
    await_kill()
}

#[test]
fn a_flush_that_threads_share_keeps_every_value_and_deletion() -> Outcome {
    let (dir, db) = fresh(deferred(256 * MIB))?;
    let spaces = all(["a", "b"].into_iter().map(|name| db.typed_keyspace::<u64>(name)));
    spaces.iter().try_for_each(|space| (0..1600).try_for_each(|n| space.put(n, "old")))?;
    db.flush()?;
    let value = |n: u64| noise(n, 2 * KIB).repeat(8);
    for space in &spaces {
        space.delete_range(100..1500)?;
        (0..1600).step_by(2).try_for_each(|n| space.put(n, value(n)))?;
    }
    db.flush()?;
    assert!(files(&dir, ".blob").len() >= 2);
    let expected = |n| match n {
        _ if n % 2 == 0 => Some((n, value(n).into())),
        100..1500 => None,
        _ => Some((n, "old".into())),
    };
    assert!(
        spaces.iter().all(|space| all(space.iter()).into_iter().eq((0..1600).filter_map(expected)))
    );
    assert_intact(&dir);
    Ok(())
}
