//! A damaged block harms only the reads that rest on it, and heals when its keys are replaced.

use std::fs;

use firndb::{COUNTER, Db, ErrorKind, Keyspace, KeyspaceOptions};
use tempfile::{TempDir, tempdir};

use crate::support::*;

const KEYS: u64 = 5000;
const VALUE_LEN: usize = 200;

/// A database with one flipped bit in the middle of a table, and the keys that it has cost.
struct Patient {
    dir: TempDir,
    db: Db,
    numbers: Keyspace<u64>,
    lost: Vec<u64>,
}

impl Patient {
    fn new() -> Outcome<Self> {
        let (dir, db) = fresh(deferred(MIB))?;
        let counters = KeyspaceOptions::new().merge_operator(COUNTER);
        let numbers: Keyspace<u64> = db.keyspace_with("numbers", counters)?;
        (0..KEYS).try_for_each(|n| numbers.put(scattered(n), noise(n, VALUE_LEN)))?;
        db.compact()?;
        damage_a_table(db, dir.path(), deferred(MIB))?.close()?;

        let mut patient = Self::open(dir, Vec::new())?;
        let is_lost = |key: &u64| patient.numbers.get(key).is_err();
        patient.lost = (0..KEYS).map(scattered).filter(is_lost).collect();
        assert!((1..10).contains(&patient.lost.len()));
        Ok(patient)
    }

    fn open(dir: TempDir, lost: Vec<u64>) -> Outcome<Self> {
        let db = deferred(MIB).open(&dir)?;
        Ok(Self { numbers: db.typed_keyspace("numbers")?, dir, db, lost })
    }

    fn reopened(self) -> Outcome<Self> {
        self.db.close()?;
        Self::open(self.dir, self.lost)
    }

    fn sound_keys(&self) -> impl Iterator<Item = u64> {
        (0..KEYS).map(scattered).filter(|key| !self.lost.contains(key))
    }

    fn await_healing(&self) -> Outcome {
        eventually("the damage heals", || self.db.stats().unwrap().damage.is_empty());
        self.db.compact()?;
        assert_intact(&self.dir);
        Ok(())
    }
}

#[test]
fn writes_go_on_around_damage_in_bounded_space() -> Outcome {
    let patient = Patient::new()?;
    for round in 1..=12 {
        patient
            .sound_keys()
            .try_for_each(|key| patient.numbers.put(key, noise(round, VALUE_LEN)))?;
    }
    assert_fails(patient.db.compact(), ErrorKind::Corruption, ".table");
    assert!(bytes_in(&patient.dir, ".table") < 2 * KEYS as usize * VALUE_LEN);

    let patient = patient.reopened()?;
    let damage = patient.db.stats()?.damage;
    assert_eq!(damage.len(), 1);
    let range = damage[0].keys.as_ref().unwrap();
    for key in &patient.lost {
        assert_fails(patient.numbers.get(key), ErrorKind::Corruption, ".table");
        let encoded = &key.to_be_bytes()[..];
        assert!(range.start <= encoded && range.end.as_ref().unwrap() > encoded);
    }
    let latest = Some(noise(12, VALUE_LEN).into());
    assert!(patient.sound_keys().all(|key| patient.numbers.get(key).unwrap() == latest));
    Ok(())
}

#[test]
fn overwriting_the_lost_keys_heals() -> Outcome {
    let patient = Patient::new()?;
    patient.lost.iter().try_for_each(|key| patient.numbers.put(key, "again"))?;
    patient.await_healing()?;
    assert_eq!(all(patient.numbers.iter()).len() as u64, KEYS);
    Ok(())
}

#[test]
fn deleting_the_lost_keys_heals() -> Outcome {
    let patient = Patient::new()?;
    patient.lost.iter().try_for_each(|key| patient.numbers.delete(key))?;
    patient.await_healing()?;
    assert_eq!(all(patient.numbers.iter()).len(), patient.sound_keys().count());
    Ok(())
}

#[test]
fn deleting_each_lost_key_as_a_range_heals() -> Outcome {
    let patient = Patient::new()?;
    patient.lost.iter().try_for_each(|&key| patient.numbers.delete_range(key..=key))?;
    patient.await_healing()
}

#[test]
fn clearing_or_dropping_the_keyspace_heals() -> Outcome {
    let patient = Patient::new()?;
    patient.numbers.clear()?;
    patient.await_healing()?;
    let patient = Patient::new()?;
    patient.db.drop_keyspace("numbers")?;
    patient.await_healing()
}

#[test]
fn a_merge_over_a_lost_value_stays_an_error_and_stops_no_flush() -> Outcome {
    let patient = Patient::new()?;
    let key = patient.lost[0];
    patient.numbers.merge(key, 1_i64.to_le_bytes())?;
    patient.db.flush()?;
    patient.lost[1..].iter().try_for_each(|key| patient.numbers.delete(key))?;
    let _may_still_be_damaged = patient.db.compact();
    assert_fails(patient.numbers.get(key), ErrorKind::Corruption, ".table");
    assert!(!patient.db.stats()?.damage.is_empty());
    patient.numbers.delete(key)?;
    patient.await_healing()
}

#[test]
fn a_backup_of_damage_fails_and_leaves_nothing() -> Outcome {
    let patient = Patient::new()?.reopened()?;
    let backup = tempdir()?;
    assert_fails(patient.db.backup(&backup), ErrorKind::Corruption, ".table");
    assert_eq!(files(&backup, ""), []);
    Ok(())
}

#[test]
fn damage_that_a_read_finds_wakes_a_sleeping_database() -> Outcome {
    let (dir, db) = fresh(deferred(256 * MIB))?;
    let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
    (0..KEYS).try_for_each(|n| numbers.put(n, noise(n, VALUE_LEN)))?;
    db.compact()?;
    let db = damage_a_table(db, dir.path(), deferred(256 * MIB))?;
    let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
    let manifest = || fs::read(dir.path().join("firndb.manifest")).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(2));
    let asleep = manifest();
    assert!(numbers.iter().any(|entry| entry.is_err()));
    eventually("the table goes into quarantine", || manifest() != asleep);
    Ok(())
}
