//! Many keyspaces: their small tables share packs, and the manifest records only what changes.

use std::fs;
use std::path::Path;

use firndb::{Db, ErrorKind, Keyspace, Uid64};
use tempfile::tempdir;

use crate::support::*;

fn tenants(db: &Db, count: u64) -> Vec<Keyspace<u64>> {
    all((0..count).map(|n| db.typed_keyspace(&format!("tenant {n}"))))
}

fn holds(dir: impl AsRef<Path>, text: &str) -> bool {
    let has_it = |bytes: &[u8]| bytes.windows(text.len()).any(|window| window == text.as_bytes());
    contents(dir).iter().any(|(_, bytes)| has_it(bytes))
}

#[test]
fn small_keyspaces_share_their_files_even_for_large_values() -> Outcome {
    let (dir, db) = fresh(deferred(64 * MIB))?;
    let spaces = tenants(&db, 500);
    let value = |n: u64| noise(n, if n.is_multiple_of(3) { 5 * KIB } else { 50 });
    for round in 0..12 {
        (0..)
            .zip(&spaces)
            .try_for_each(|(n, space)| space.put(scattered(round), value(n + round)))?;
        db.flush()?;
    }
    db.close()?;
    assert!(files(&dir, "").len() < 60);
    assert_intact(&dir);
    for (n, space) in (0..).zip(tenants(&read_only(&dir)?, 500)) {
        assert!(
            (0..12).all(|round| space.get(scattered(round)).unwrap().unwrap() == value(n + round))
        );
    }
    Ok(())
}

#[test]
fn keyspaces_that_are_written_one_at_a_time_come_to_share_files_too() -> Outcome {
    let (dir, db) = fresh(deferred(64 * MIB))?;
    let spaces = tenants(&db, 100);
    for (n, space) in (0..).zip(&spaces) {
        let mut load = space.bulk_load()?;
        load.put(n, "loaded")?;
        load.commit()?;
    }
    eventually("the files are joined", || files(&dir, "").len() < 40);
    assert!((0..).zip(&spaces).all(|(n, space)| all(space.iter()) == [(n, "loaded".into())]));
    Ok(())
}

#[test]
fn the_space_of_dropped_keyspaces_returns_from_packs() -> Outcome {
    let (dir, db) = fresh(deferred(64 * MIB))?;
    let spaces = tenants(&db, 100);
    (0..).zip(&spaces).try_for_each(|(n, space)| space.put(0, noise(n, 20 * KIB)))?;
    db.flush()?;
    spaces[10..].iter().try_for_each(|space| db.drop_keyspace(space.name()).map(drop))?;
    eventually("their space returns", || bytes_in(&dir, ".pack") < 300 * KIB);
    assert!((0..10).all(|n| spaces[n as usize].get(0).unwrap().unwrap() == noise(n, 20 * KIB)));
    Ok(())
}

#[test]
fn erasing_reaches_into_packs_and_files_of_edits() -> Outcome {
    let (dir, db) = fresh(deferred(64 * MIB))?;
    let spaces = all((0..1000).map(|n| db.keyspace(&format!("tenant {n}."))));
    (0..)
        .zip(&spaces)
        .try_for_each(|(n, space)| space.put(format!("key {n}."), format!("value {n}.")))?;
    db.flush()?;
    assert!(holds(&dir, "value 7.") && !files(&dir, ".edits").is_empty());

    spaces[7].delete("key 7.")?;
    spaces[7].compact()?;
    assert!(!holds(&dir, "key 7.") && !holds(&dir, "value 7."));
    db.drop_keyspace("tenant 6.")?;
    db.keyspace("tenant 6.")?.compact()?;
    assert!(!holds(&dir, "value 6."));
    db.drop_keyspace("tenant 8.")?;
    db.compact()?;
    assert!(["tenant 8.", "key 8.", "value 8."].iter().all(|text| !holds(&dir, text)));
    assert_eq!(spaces[9].get("key 9.")?.unwrap(), "value 9.");
    assert!(files(&dir, "").len() < 10);
    Ok(())
}

#[test]
fn damage_in_a_pack_harms_one_keyspace_and_heals() -> Outcome {
    let (dir, db) = fresh(deferred(64 * MIB))?;
    (0..).zip(tenants(&db, 20)).try_for_each(|(n, space)| space.put(0, format!("value {n}.")))?;
    db.flush()?;
    db.close()?;
    let (path, _) = &files(&dir, ".pack")[0];
    let mut bytes = fs::read(path)?;
    let at = bytes.windows(8).position(|window| window == b"value 7.").unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes)?;

    let db = deferred(64 * MIB).open(&dir)?;
    let spaces = tenants(&db, 20);
    assert_fails(spaces[7].get(0), ErrorKind::Corruption, ".pack");
    assert_eq!(spaces.iter().filter(|space| space.get(0).is_ok()).count(), 19);
    spaces[7].put(0, "again")?;
    db.compact()?;
    assert!(db.stats()?.damage.is_empty());
    assert_intact(&dir);
    Ok(())
}

#[test]
fn a_repair_without_the_manifest_passes_over_dead_tables_in_packs() -> Outcome {
    let (dir, db) = fresh(deferred(64 * MIB))?;
    let spaces = tenants(&db, 20);
    spaces.iter().try_for_each(|space| (0..3).try_for_each(|n| space.put(n, noise(n, 100))))?;
    db.flush()?;
    spaces[7].delete(0)?;
    spaces[7].put(1, "new")?;
    db.flush()?;
    let levels = || db.stats().unwrap().keyspaces.swap_remove(17).levels;
    eventually("the deletion is carried out", || levels().iter().map(|it| it.entries).eq([2]));
    db.close()?;
    fs::remove_file(dir.path().join("firndb.manifest"))?;

    let new = tempdir()?;
    Db::repair(&dir, &new)?;
    let spaces = tenants(&read_only(&new)?, 20);
    assert_eq!(all(spaces[7].iter()), [(1, "new".into()), (2, noise(2, 100).into())]);
    assert_eq!(spaces[8].iter().count(), 3);
    Ok(())
}

#[test]
fn a_small_change_among_many_keyspaces_writes_little_and_the_manifest_stays_flat() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    let spaces: Vec<Keyspace<Uid64>> = all((0..100).map(|n| db.typed_keyspace(&n.to_string())));
    spaces.iter().try_for_each(|space| space.append("first").map(drop))?;
    db.flush()?;
    let whole = bytes_in(&dir, ".edits") + bytes_in(&dir, ".manifest");
    assert!(whole > 6 * KIB);
    for _ in 0..300 {
        spaces[0].append("more")?;
        db.flush()?;
        assert!(bytes_in(&dir, ".manifest") < 5 * KIB);
        assert!(bytes_in(&dir, ".edits") < 5 * whole);
    }
    db.close()?;
    assert_eq!(read_only(&dir)?.raw_view("0")?.iter().count(), 301);
    Ok(())
}
