//! Databases that are checked in as files, which every later release must read whole.
//!
//! [`write`] is what made the larger. A new format's fixtures go in a new folder, with:
//! `WRITE_FIXTURE=1 cargo test --test engine database_anew -- --ignored`

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use firndb::shorturl::Code;
use firndb::{
    Bytes, COUNTER, Compression, Db, Epoch, Key, Keyspace, KeyspaceOptions, ManualClock, Options,
    Raw, Uid32, Uid62, Uid64,
};
use tempfile::tempdir;

use crate::support::*;

const ROWS: u64 = 300;
/// Repair goes by the real clock, for which nothing here may have expired.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
const CODECS: [(&str, Compression); 3] =
    [("none", Compression::None), ("fast", Compression::Fast), ("dense", Compression::Dense)];

fn fixture(ending: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(ending)
}

fn options() -> Options {
    Db::options().clock(ManualClock::new(start_time()))
}

fn with_concat() -> Options {
    options().merge_operator("concat", |value, operand| {
        Ok([&value.unwrap_or_default(), operand].concat())
    })
}

/// Mostly short text, for symbols. The first rows are for LZ4, and for blobs with and without it.
fn row(n: u64) -> Bytes {
    match n {
        0 => "long enough for LZ4. ".repeat(60).into(),
        1 => "large enough for a blob. ".repeat(200).into(),
        // Not from a library's generator, whose output may change.
        2 => (0..520).flat_map(|n| scattered(scattered(n) >> 20 ^ n).to_le_bytes()).collect(),
        3 => Bytes::new(),
        _ => format!(r#"{{"row":{n},"state":"frozen","depth_cm":{},"kind":"firn"}}"#, n * n).into(),
    }
}

/// Stores `key` in a keyspace named after its type or, without `store`, checks that it is there.
fn sample<K: Key + PartialEq + std::fmt::Debug>(db: &Db, store: bool, key: K) -> Outcome {
    let space: Keyspace<K> = db.typed_keyspace(&format!("key {}", <K as Key>::name()))?;
    if store {
        space.put(&key, "sample")?;
    }
    assert_eq!(space.get(&key)?.unwrap(), "sample");
    assert_eq!(all(space.iter().keys()), [key]);
    Ok(())
}

fn key_samples(db: &Db, store: bool) -> Outcome {
    sample(db, store, (1_u8, 2_u16, 3_u32, 4_u128))?;
    sample(db, store, (-1_i8, -2_i16, -3_i32, -4_i128))?;
    sample(db, store, ("a\0b".to_owned(), vec![0, 0xFF], -5_i64))?;
    sample(db, store, "névé".to_owned())?;
    sample(db, store, vec![0, 1, 0xFF])?;
    sample(db, store, Uid62::from_parts(1, 61, 135, 40_341_877)?)?;
    sample(db, store, Uid32::from_parts(77, 3)?)?;
    sample(db, store, "DfrSwH".parse::<Code>()?)
}

/// Returns the database still open, so that its log is neither flushed nor sealed.
fn write(dir: &Path) -> Outcome<Db> {
    // The bottom level, with every codec and key type.
    let db = with_concat().open(dir)?;
    key_samples(&db, true)?;
    for (name, compression) in CODECS {
        let rows: Keyspace<u64> =
            db.keyspace_with(name, KeyspaceOptions::new().compression(compression))?;
        (0..ROWS).try_for_each(|n| rows.put(n, row(n)))?;
        rows.put_expiring(ROWS, "expires in a table", CENTURY)?;
    }
    let events = KeyspaceOptions::new().epoch(Epoch::from_year(2019)?).retention(2 * CENTURY);
    db.keyspace_with::<Uid64>("events", events)?.append("flushed")?;
    db.keyspace("dropped")?.put("key", "in a table")?;
    let notes =
        db.keyspace_with::<Raw>("notes", KeyspaceOptions::new().merge_operator("concat"))?;
    notes.put("note", "base")?;
    let plain = KeyspaceOptions::new().compression(Compression::None);
    let deep: Keyspace<u64> = db.keyspace_with("deep", plain)?;
    (0..ROWS).try_for_each(|n| deep.put(n, row(n)))?;
    db.compact()?;
    db.close()?;

    // A level in between: with little memory, two small runs are not worth rewriting the bottom for.
    let db = with_concat().memory_limit(MIB).open(dir)?;
    for n in [5, 6] {
        db.typed_keyspace::<u64>("deep")?.put(n, "in between")?;
        db.flush()?;
    }
    eventually("the runs are merged", || !files(dir, "-L6.table").is_empty());
    db.keyspace("notes")?.merge("note", ", unfolded")?;
    db.close()?;

    // The top level: tombstones, and operands that a flush without their operator cannot fold.
    let db = options().open(dir)?;
    for (name, _) in CODECS {
        let rows: Keyspace<u64> = db.typed_keyspace(name)?;
        rows.delete(10)?;
        rows.delete_range(20..30)?;
    }
    db.typed_keyspace::<u64>("deep")?.delete_range(100..110)?;
    db.flush()?;
    db.close()?;

    // Two logs, with each kind of operation.
    let db = with_concat().memory_limit(MIB / 2).open(dir)?;
    let rows = db.typed_keyspace::<u64>("fast")?;
    let mut batch = db.batch();
    batch.delete(&rows, 40);
    batch.delete_range(&rows, 50..60);
    batch.put_expiring(&rows, ROWS + 1, "expires in the log", CENTURY);
    batch.merge(&db.keyspace("notes")?, "note", ", logged");
    batch.commit()?;
    db.typed_keyspace::<Uid64>("events")?.append("logged")?;
    db.keyspace_with::<Raw>("hits", KeyspaceOptions::new().merge_operator(COUNTER))?
        .increment("", -7)?;
    db.drop_keyspace("dropped")?;
    let deep: Keyspace<u64> = db.typed_keyspace("deep")?;
    deep.put(7, row(1).repeat(4))?;
    deep.delete_range(200..)?;
    Ok(db)
}

fn assert_whole(db: &Db) -> Outcome {
    let infos = db.keyspaces()?;
    assert_eq!(infos.len(), 15);
    key_samples(db, false)?;
    for (name, compression) in CODECS {
        let logged = name == "fast";
        let deleted = |n: &u64| matches!(n, 10 | 20..30) || logged && matches!(n, 40 | 50..60);
        let mut expected: Vec<_> = (0..ROWS).filter(|n| !deleted(n)).map(|n| (n, row(n))).collect();
        expected.push((ROWS, "expires in a table".into()));
        expected.extend(logged.then(|| (ROWS + 1, "expires in the log".into())));
        let rows: Keyspace<u64> = db.typed_keyspace(name)?;
        assert!(all(rows.iter()) == expected, "{name}");
        assert!(expected.iter().all(|(n, value)| rows.get(n).unwrap().as_ref() == Some(value)));
        assert_eq!(rows.expiry(ROWS + u64::from(logged))?, Some(start_time() + CENTURY));
        assert!(infos.iter().any(|info| info.name == name && info.compression == compression));
    }
    let deep = (0..100).chain(110..200).map(|n| match n {
        5 | 6 => (n, "in between".into()),
        7 => (n, row(1).repeat(4).into()),
        _ => (n, row(n)),
    });
    assert!(all(db.typed_keyspace::<u64>("deep")?.iter()).into_iter().eq(deep));
    let events: Keyspace<Uid64> = db.typed_keyspace("events")?;
    let entries = all(events.iter()).into_iter().map(|(id, value)| (events.time_of(id), value));
    assert!(entries.eq(["flushed", "logged"].map(|value| (start_time(), value.into()))));
    assert!(infos.iter().any(|info| info.name == "events" && info.retention == Some(2 * CENTURY)));
    assert_eq!(db.keyspace("notes")?.get("note")?.unwrap(), "base, unfolded, logged");
    assert_eq!(db.keyspace("hits")?.counter("")?, -7);
    Ok(())
}

#[test]
fn the_frozen_database_opens_whole() -> Outcome {
    let dir = copy_folder(fixture("killed"))?;
    let repaired = tempdir()?;
    assert_intact(&dir);
    assert_whole(&with_concat().read_only(true).memory_map(false).open(&dir)?)?;
    assert!(Db::repair(&dir, &repaired)?.damage.is_empty());
    assert_whole(&with_concat().open(&repaired)?)?;

    let db = with_concat().open(&dir)?;
    assert_whole(&db)?;
    db.compact()?;
    assert_whole(&db)?;
    let events: Keyspace<Uid64> = db.typed_keyspace("events")?;
    assert!(events.last()?.unwrap().0 < events.append("new")?);
    Ok(())
}

#[test]
fn what_is_deleted_from_the_frozen_database_is_erased() -> Outcome {
    let dir = copy_folder(fixture("killed"))?;
    let holds_a_piece = |(_, bytes): (PathBuf, Vec<u8>)| {
        bytes
            .windows(5)
            .any(|piece| [b"froze", b"rozen", b"depth", b"enoug"].iter().any(|it| *it == piece))
    };
    assert!(contents(&dir).into_iter().any(holds_a_piece));
    let db = with_concat().open(&dir)?;
    for name in ["none", "fast", "dense", "deep"] {
        let rows: Keyspace<u64> = db.typed_keyspace(name)?;
        (0..ROWS).filter(|&n| n != 2).try_for_each(|n| rows.delete(n))?;
    }
    db.compact()?;
    assert!(!contents(&dir).into_iter().any(holds_a_piece));
    assert_eq!(db.typed_keyspace::<u64>("fast")?.get(2)?, Some(row(2)));
    Ok(())
}

#[test]
fn the_frozen_database_that_was_closed_goes_on() -> Outcome {
    let dir = copy_folder(fixture("closed"))?;
    assert_intact(&dir);
    Db::open(&dir)?.keyspace("notes")?.put("second", "")?;
    assert_eq!(all(Db::open(&dir)?.keyspace("notes")?.iter().keys()), ["first", "second"]);
    Ok(())
}

/// With `WRITE_FIXTURE=1`, this also stores the fixtures, unless there are some already.
#[test]
#[ignore = "depends on being quicker than background work"]
fn write_the_frozen_database_anew() -> Outcome {
    let live = tempdir()?;
    let _open = write(live.path())?;
    let frozen = copy_as_killed(&live)?;
    // Background work comes after a rest. It must not have tidied anything away.
    let counts = ["-L0.table", "-L6.table", ".wal"].map(|suffix| files(&frozen, suffix).len());
    assert!(matches!(counts, [5, 1, 2 | 3]), "{counts:?}");
    assert_whole(&with_concat().read_only(true).open(&frozen)?)?;
    if std::env::var_os("WRITE_FIXTURE").is_none() {
        return Ok(());
    }

    let closed = tempdir()?;
    Db::open(&closed)?.keyspace("notes")?.put("first", "")?;
    for (from, to) in [(frozen, fixture("killed")), (closed, fixture("closed"))] {
        fs::create_dir_all(&to)?;
        assert!(files(&to, "").is_empty(), "a released format's fixture must stay");
        for (path, _) in files(&from, "").iter().filter(|(path, _)| !path.ends_with("firndb.lock"))
        {
            fs::copy(path, to.join(path.file_name().unwrap()))?;
        }
    }
    Ok(())
}
