//! Bad input gets an error that names the cause, and nothing is lost or changed.

use std::fs;

use firndb::ErrorKind::{Corruption, InvalidInput, Locked, NotFound, Unsupported};
use firndb::{Db, KeyspaceOptions, Raw};
use tempfile::tempdir;

use crate::support::*;

#[test]
fn a_path_that_is_not_for_a_database_is_left_alone() -> Outcome {
    let dir = tempdir()?;
    let file = dir.path().join("letter.txt");
    fs::write(&file, "someone else's")?;
    let before = contents(&dir);
    assert_fails(Db::open(&file), InvalidInput, "not a folder");
    assert_fails(Db::open(file.join("below")), InvalidInput, "not a folder");
    assert_fails(Db::open(&dir), InvalidInput, "letter.txt");
    assert_fails(read_only(&dir), InvalidInput, "letter.txt");
    assert_fails(Db::open(""), InvalidInput, "no path");

    let missing = dir.path().join("missing");
    assert_fails(read_only(&missing), NotFound, "no database");
    assert_fails(Db::options().create(false).open(&missing), NotFound, "no database");
    assert_fails(Db::options().memory_limit(1000).open(&missing), InvalidInput, "memory limit");
    assert_eq!(contents(&dir), before);
    Ok(())
}

#[test]
fn a_database_has_one_writer() -> Outcome {
    let dir = tempdir()?;
    let opens = in_parallel(8, |_| Ok(Db::open(&dir)))?;
    let (opened, refused): (Vec<_>, Vec<_>) = opens.into_iter().partition(Result::is_ok);
    assert_eq!(opened.len(), 1);
    refused.into_iter().for_each(|result| assert_fails(result, Locked, "already open"));
    Ok(())
}

#[test]
fn a_newer_format_is_refused() -> Outcome {
    let dir = tempdir()?;
    Db::open(&dir)?.keyspace("raw")?.put("key", "value")?;
    let path = dir.path().join("firndb.manifest");
    let mut manifest = fs::read(&path)?;
    // The version follows eight bytes of magic, and a CRC-32 of all else comes last.
    let (body, checksum) = manifest.split_last_chunk_mut().unwrap();
    body[8..12].copy_from_slice(&999_u32.to_le_bytes());
    *checksum = crc32fast::hash(body).to_le_bytes();
    fs::write(&path, manifest)?;

    let before = contents(&dir);
    assert_fails(Db::open(&dir), Unsupported, "version 999");
    assert_fails(read_only(&dir), Unsupported, "version 999");
    assert_fails(Db::verify(&dir), Unsupported, "version 999");
    assert!(contents(&dir) == before);
    Ok(())
}

#[test]
fn data_without_a_manifest_is_not_an_empty_database() -> Outcome {
    let dir = tempdir()?;
    Db::open(&dir)?.keyspace("raw")?.put("key", "value")?;
    fs::remove_file(dir.path().join("firndb.manifest"))?;
    let before = contents(&dir);
    assert_fails(Db::open(&dir), Corruption, "firndb.manifest");
    assert!(contents(&dir) == before);
    Ok(())
}

#[test]
fn foreign_files_inside_a_database_are_kept() -> Outcome {
    let dir = tempdir()?;
    Db::open(&dir)?.keyspace("raw")?.put("key", "value")?;
    let foreign = ["notes.txt", "1.wal", "000002.table.bak"].map(|name| dir.path().join(name));
    foreign.iter().try_for_each(|path| fs::write(path, "kept"))?;
    Db::open(&dir)?.compact()?;
    assert!(foreign.iter().all(|path| fs::read(path).unwrap() == b"kept"));
    Ok(())
}

#[test]
fn a_handle_of_another_database_is_refused() -> Outcome {
    let (_dir, db) = fresh(Db::options())?;
    let (_other_dir, other) = fresh(Db::options())?;
    let own = db.keyspace("raw")?;
    let foreign = other.keyspace("raw")?;
    let mut batch = db.batch();
    let mut tx = db.transaction();
    batch.put(&own, "key", "");
    batch.put(&foreign, "key", "");
    tx.delete(&foreign, "key");
    let refused = [
        batch.commit(),
        tx.commit(),
        db.snapshot().get(&foreign, "key").map(drop),
        db.snapshot().first(&foreign).map(drop),
        db.snapshot().cursor(&foreign).next(),
    ];
    refused.into_iter().for_each(|result| assert_fails(result, InvalidInput, "another database"));
    assert_eq!((own.first()?, foreign.first()?), (None, None));
    Ok(())
}

#[test]
fn an_oversized_key_is_refused_by_every_write() -> Outcome {
    let (_dir, db) = fresh(Db::options())?;
    let (raw, key) = (db.keyspace("raw")?, vec![1; 64 * KIB + 1]);
    let mut batch = db.batch();
    let mut tx = db.transaction();
    batch.put(&raw, "before", "");
    batch.put(&raw, &key, "");
    batch.put(&raw, "after", "");
    tx.put(&raw, &key, "");
    let refused = [
        raw.put(&key, ""),
        raw.delete(&key),
        raw.compare_and_swap(&key, None, Some(b"")).map(drop),
        raw.bulk_load()?.put(&key, ""),
        batch.commit(),
        tx.commit(),
    ];
    refused.into_iter().for_each(|result| assert_fails(result, InvalidInput, "64 KiB"));
    assert_eq!(raw.first()?, None);
    Ok(())
}

#[test]
fn a_keyspace_needs_a_name_and_options_that_fit() -> Outcome {
    let (_dir, db) = fresh(Db::options())?;
    assert_fails(db.keyspace(""), InvalidInput, "name");
    assert_fails(db.keyspace(&"n".repeat(256)), InvalidInput, "name");
    let retention = KeyspaceOptions::new().retention(HOUR);
    assert_fails(db.keyspace_with::<Raw>("raw", retention), InvalidInput, "retention");
    assert_fails(db.raw_view("absent"), NotFound, "absent");
    assert_eq!(db.keyspace("../any/\0 name")?.name(), db.keyspaces()?[0].name);
    assert_eq!(db.keyspaces()?.len(), 1);
    Ok(())
}
