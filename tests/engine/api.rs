//! The everyday calls, in the shapes that other programs are written against.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use firndb::{
    Batch, BulkLoad, Bytes, Compression, Cursor, Db, Durability, Error, ErrorKind, Expiry, Iter,
    Keys, Keyspace, KeyspaceOptions, ManualClock, Snapshot, Transaction, Uid64,
};
use tempfile::tempdir;

use crate::support::*;

const _: () = {
    const fn sent<T: Send + 'static>() {}
    const fn shared<T: Send + Sync + Clone + 'static>() {}
    shared::<(Db, Keyspace, Keyspace<Uid64>, Error)>();
    sent::<(Snapshot, Batch, Transaction, BulkLoad)>();
    sent::<(Cursor, Cursor<Uid64>, Iter, Iter<Uid64>, Keys)>();
};

fn keys(entries: impl DoubleEndedIterator<Item = firndb::Result<(Bytes, Bytes)>>) -> Vec<Bytes> {
    all(entries).into_iter().map(|(key, _)| key).collect()
}

fn letters(db: &Db) -> firndb::Result<Keyspace> {
    let raw = db.keyspace("raw")?;
    ["a", "b", "bb", "d"].iter().try_for_each(|key| raw.put(key, key.to_uppercase()))?;
    Ok(raw)
}

#[test]
fn a_database_is_created_written_and_reopened() -> Outcome {
    let parent = tempdir()?;
    let dir = parent.path().join("not/there/yet");
    let db = Db::options().durability(Durability::Deferred).memory_limit(256 << 20).open(&dir)?;
    let raw: Keyspace = db.keyspace("raw")?;
    raw.put("text", String::from("one"))?;
    raw.put(b"array", vec![2])?;
    raw.put(vec![0xFF], &b"slice"[..])?;
    raw.put("", "")?;
    raw.delete(Bytes::from("array"))?;
    raw.delete("absent")?;
    db.sync()?;
    db.flush()?;
    db.compact()?;
    db.close()?;

    let raw = Db::open(dir)?.keyspace("raw")?;
    let value: Option<Bytes> = raw.get("text")?;
    let len: Option<usize> = raw.get_with([0xFF], |value: &[u8]| value.len())?;
    assert_eq!((value, len), (Some("one".into()), Some(5)));
    assert_eq!((raw.get("")?, raw.get("array")?), (Some(Bytes::new()), None));
    Ok(())
}

#[test]
fn ranges_need_no_type_hints() -> Outcome {
    let (_dir, db) = fresh(Db::options())?;
    let raw = letters(&db)?;
    let vec = b"bb".to_vec();
    let slice = &b"b"[..];
    assert_eq!(keys(raw.iter()), ["a", "b", "bb", "d"]);
    assert_eq!(keys(raw.range(..)), keys(raw.iter()));
    assert_eq!(keys(raw.range("a".."bb")), ["a", "b"]);
    assert_eq!(keys(raw.range(..="bb").rev()), ["bb", "b", "a"]);
    assert_eq!(keys(raw.range(&vec..)), ["bb", "d"]);
    assert_eq!(keys(raw.range((Excluded(slice), Unbounded))), ["bb", "d"]);
    assert_eq!(keys(raw.prefix("b").rev()), ["bb", "b"]);
    assert_eq!((raw.range("d".."a").count(), raw.range("d".."a").rev().count()), (0, 0));
    Ok(())
}

#[test]
fn a_cursor_turns_round_anywhere() -> Outcome {
    let (_dir, db) = fresh(Db::options())?;
    let mut cursor = letters(&db)?.cursor();
    cursor.seek("c")?;
    let entry: Option<(&[u8], &[u8])> = cursor.entry();
    assert_eq!(entry, Some((&b"d"[..], &b"D"[..])));
    cursor.next()?;
    assert_eq!(cursor.entry(), None);
    cursor.prev()?;
    assert_eq!(cursor.entry().unwrap().0, b"d");
    for target in ["c", "bb"] {
        cursor.seek_back(target)?;
        assert_eq!(cursor.entry().unwrap().0, b"bb");
    }
    cursor.prev()?;
    cursor.next()?;
    assert_eq!(cursor.entry().unwrap().0, b"bb");
    Ok(())
}

#[test]
fn snapshots_and_iterators_keep_their_moment_across_a_batch() -> Outcome {
    let (_dir, db) = fresh(deferred(MIB))?;
    let raw = letters(&db)?;
    let other = db.keyspace("other")?;
    let snapshot = db.snapshot();
    let iter = raw.iter();
    let mut batch = db.batch();
    batch.put(&raw, "c", "C");
    batch.delete(&raw, "a");
    batch.put(&other, "x", "X");
    batch.commit_with(Durability::Synced)?;
    db.batch().commit()?;
    db.compact()?;
    assert_eq!(
        (keys(raw.iter()), keys(other.iter()).len()),
        (["b", "bb", "c", "d"].map(Bytes::from).into(), 1)
    );
    assert_eq!(keys(iter), ["a", "b", "bb", "d"]);
    assert_eq!(snapshot.get(&raw, "a")?.unwrap(), "A");
    assert_eq!(keys(snapshot.range(&raw, "bb".."e")), ["bb", "d"]);
    assert_eq!(snapshot.iter(&other).count() + snapshot.iter(&db.keyspace("later")?).count(), 0);
    Ok(())
}

#[test]
fn events_are_found_by_id_and_by_time() -> Outcome {
    let clock = ManualClock::new(start_time());
    let (_dir, db) = fresh(Db::options().clock(clock.clone()))?;
    let events: Keyspace<Uid64> = db.typed_keyspace("events")?;
    let early: Uid64 = events.append("early")?;
    clock.advance(HOUR);
    let id = Uid64::from(u64::from(events.append("late")?));
    events.put(id, "edited")?;
    assert_eq!(events.get(id)?.unwrap(), "edited");
    let entries: Vec<(Uid64, Bytes)> = all(events.range(id..));
    assert_eq!(entries, [(id, "edited".into())]);

    let from = start_time();
    let to = start_time() + HOUR;
    assert_eq!(all(events.between(from..to).keys()), [early]);
    assert_eq!(all(events.between(to..).keys()), [id]);
    assert_eq!(all(db.snapshot().between(&events, ..=to).keys()), [early, id]);
    assert_eq!((events.between(..).count(), events.between(to..from).count()), (2, 0));
    events.delete(early)?;
    let mut cursor = events.cursor();
    cursor.seek(early)?;
    assert_eq!(cursor.entry()?, Some((id, &b"edited"[..])));
    Ok(())
}

#[test]
fn typed_keys_sort_as_their_values_and_keep_their_type() -> Outcome {
    let (_dir, db) = fresh(deferred(MIB))?;
    let scores: Keyspace<(String, i32)> = db.typed_keyspace("scores")?;
    [("ab", 0), ("a", 1), ("a", -1)].into_iter().try_for_each(|key| scores.put(key, ""))?;
    assert_eq!(all(scores.prefix("a").keys()), [("a".into(), -1), ("a".into(), 1)]);
    assert_fails(db.keyspace("scores"), ErrorKind::InvalidInput, "(string,i32)");
    assert_eq!(db.raw_view("scores")?.iter().count(), 3);
    scores.delete_prefix("a")?;
    assert_eq!(all(scores.iter().keys()), [("ab".into(), 0)]);
    Ok(())
}

#[test]
fn options_of_a_keyspace_are_stored_and_a_dropped_one_is_gone() -> Outcome {
    let (dir, db) = fresh(Db::options())?;
    let options = KeyspaceOptions::new().retention(HOUR).compression(Compression::Dense);
    db.keyspace_with::<Uid64>("events", options)?;
    let dropped = letters(&db)?;
    assert_eq!([db.drop_keyspace("raw")?, db.drop_keyspace("raw")?], [true, false]);
    assert_eq!(db.keyspace("raw")?.first()?, None);
    assert_fails(dropped.get("a"), ErrorKind::NotFound, "dropped");
    assert_fails(dropped.put("a", ""), ErrorKind::NotFound, "dropped");
    db.close()?;

    let db = Db::open(&dir)?;
    let stored = |options| {
        db.keyspace_with::<Uid64>("events", options)?;
        db.keyspaces().map(|infos| (infos[0].retention, infos[0].compression))
    };
    assert_eq!(stored(KeyspaceOptions::new())?, (Some(HOUR), Compression::Dense));
    assert_eq!(stored(KeyspaceOptions::new().retention(None))?, (None, Compression::Dense));
    Ok(())
}

#[test]
fn what_has_expired_stays_expired_and_hides_older_versions() -> Outcome {
    let clock = ManualClock::new(start_time());
    let minute = Duration::from_secs(60);
    let (_dir, db) = fresh(deferred(MIB).clock(clock.clone()))?;
    let raw = letters(&db)?;
    db.flush()?;
    ["a", "b", "d"].iter().try_for_each(|key| raw.put_expiring(key, "brief", minute))?;
    assert!(raw.set_expiry("b", HOUR)? && raw.set_expiry("d", Expiry::Never)?);
    assert_eq!((raw.expiry("b")?, raw.expiry("d")?), (Some(start_time() + HOUR), None));
    let snapshot = db.snapshot();
    let iter = raw.iter();
    clock.advance(minute);
    for time in [start_time() + minute, start_time()] {
        clock.set(time);
        assert_eq!((raw.get("a")?, raw.set_expiry("a", HOUR)?), (None, false));
        assert_eq!(keys(raw.iter()), ["b", "bb", "d"]);
        db.compact()?;
    }
    assert_eq!((snapshot.get(&raw, "a")?, iter.count()), (Some("brief".into()), 4));
    Ok(())
}

#[test]
fn a_bulk_load_is_one_commit_past_the_log() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
    let fill = || {
        let mut load = numbers.bulk_load()?;
        (0..10_000).try_for_each(|n| load.put(2 * n, noise(n, 100))).map(|()| load)
    };
    drop(fill()?);
    assert_eq!(bytes_in(&dir, ".tmp") + bytes_in(&dir, ".table"), 0);

    let mut load = fill()?;
    assert_fails(load.put(7, ""), ErrorKind::InvalidInput, "ascend");
    [0, 1].iter().try_for_each(|key| numbers.put(key, "earlier"))?;
    let before = db.snapshot();
    load.commit()?;
    assert_eq!((before.iter(&numbers).count(), numbers.iter().count()), (2, 10_001));
    assert_eq!(numbers.get_many([0, 1])?, [Some(noise(0, 100).into()), Some("earlier".into())]);
    let stats = db.stats()?;
    assert!(stats.log_bytes_written < 1000 && stats.table_bytes_written > 1_000_000);
    Ok(())
}

#[test]
fn a_key_only_scan_does_not_touch_large_values() -> Outcome {
    let (dir, db) = fresh(Db::options())?;
    db.keyspace("raw")?.put("large", noise(0, 100 * KIB))?;
    db.flush()?;
    assert!(db.stats()?.keyspaces[0].blob_bytes >= 100 * KIB as u64);
    db.close()?;
    let (blob, len) = files(&dir, ".blob").remove(0);
    std::fs::write(&blob, vec![0; len])?;

    let raw = Db::open(&dir)?.keyspace("raw")?;
    assert_eq!(all(raw.iter().keys()), ["large"]);
    let error = raw.get("large").unwrap_err();
    assert_eq!((error.kind(), error.location()), (ErrorKind::Corruption, Some((&*blob, 0))));
    assert!(error.to_string().contains(".blob is damaged at offset 0"), "{error}");
    Ok(())
}
