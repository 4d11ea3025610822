//! What `append` promises. Kills are in [`crate::kill`].

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use firndb::{
    BusinessId, Clock, Db, Epoch, ErrorKind, Keyspace, KeyspaceOptions, ManualClock, Uid64,
};
use tempfile::tempdir;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn events(db: &Db) -> firndb::Result<Keyspace<Uid64>> {
    db.typed_keyspace("events")
}

#[test]
fn ids_ascend_when_the_clock_stalls_or_steps_back() -> Outcome {
    let clock = ManualClock::new(start_time());
    let (_dir, db) = fresh(deferred(16 * MIB).clock(clock.clone()))?;
    let events = events(&db)?;
    let mut ids = Vec::new();
    for time in [start_time(), start_time(), start_time() - SECOND, start_time()] {
        clock.set(time);
        ids.push(events.append("one")?);
        ids.extend(events.append_many(vec!["more than a millisecond holds"; 5000])?);
    }
    assert!(ids.is_sorted_by(|a, b| a < b));
    assert_eq!(events.iter().count(), ids.len());
    assert_eq!(events.time_of(ids[0]), start_time());

    clock.advance(HOUR);
    assert_eq!(events.time_of(events.append("caught up")?), start_time() + HOUR);
    Ok(())
}

#[test]
fn deleted_ids_are_not_handed_out_again() -> Outcome {
    let dir = tempdir()?;
    let mut ids = Vec::new();
    for round in 0..4 {
        let db = Db::options().clock(ManualClock::new(start_time() - HOUR * round)).open(&dir)?;
        ids.extend(events(&db)?.append_many(["a", "b"])?);
        if round % 2 == 0 { events(&db)?.clear() } else { db.drop_keyspace("events").map(drop) }?;
        db.compact()?;
    }
    assert!(ids.is_sorted_by(|a, b| a < b));
    Ok(())
}

#[test]
fn append_skips_what_put_has_occupied_and_put_moves_nothing() -> Outcome {
    let (_dir, db) = fresh(deferred(MIB).clock(ManualClock::new(start_time())))?;
    let events = events(&db)?;
    let first = u64::from(events.append("first")?);
    events.put(Uid64::from(first + 1), "flushed")?;
    events.put(Uid64::MAX, "far ahead")?;
    db.flush()?;
    events.put(Uid64::from(first + 3), "in memory")?;
    assert_eq!(events.append_many(["a", "b"])?, [first + 4, first + 5].map(Uid64::from));
    let values: Vec<_> = all(events.iter()).into_iter().map(|(_, value)| value).collect();
    assert_eq!(values, ["first", "flushed", "in memory", "a", "b", "far ahead"]);
    Ok(())
}

#[test]
fn a_wait_ends_empty_when_nothing_comes() -> Outcome {
    let (_dir, db) = fresh(deferred(MIB))?;
    let events = events(&db)?;
    let other = db.keyspace("other")?;
    let last = events.append("last")?;
    let elsewhere = || Ok(other.put("key", "")?);
    assert_eq!(beside(elsewhere, || Ok(events.wait_after(last, SECOND / 20)?))?, None);
    assert_eq!(events.wait_after(last, Duration::ZERO)?, None);
    Ok(())
}

/// With `unclean`, each life starts from the files as a kill would have left them.
fn restart_quickly(restarts: u32, unclean: bool) -> Outcome {
    let clock = ManualClock::new(start_time());
    let mut dir = tempdir()?;
    let mut last = Uid64::MIN;
    for _ in 0..restarts {
        let db = deferred(MIB).clock(clock.clone()).open(&dir)?;
        let events = events(&db)?;
        let id = events.append("")?;
        assert!(id > std::mem::replace(&mut last, id));
        assert!((clock.now()..clock.now() + SECOND).contains(&events.time_of(id)));
        if unclean {
            let copy = copy_as_killed(&dir)?;
            db.close()?;
            dir = copy;
        }
    }
    Ok(())
}

#[test]
fn quick_restarts_keep_ids_near_the_clock() -> Outcome {
    restart_quickly(60, false).and(restart_quickly(60, true))
}

#[test]
#[ignore = "takes a minute"]
fn long_run_of_a_thousand_restarts_keeps_ids_near_the_clock() -> Outcome {
    restart_quickly(1000, false).and(restart_quickly(1000, true))
}

#[test]
fn append_ends_even_if_a_sync_outlasts_the_ids_that_it_reserves() -> Outcome {
    /// A second passes between any two readings, as on a very slow disk.
    struct Hurried(AtomicU32);
    impl Clock for Hurried {
        fn now(&self) -> SystemTime {
            let readings = self.0.fetch_add(1, SeqCst);
            assert!(readings < 10_000, "append makes no progress");
            start_time() + SECOND * readings
        }
    }

    let (_dir, db) = fresh(deferred(MIB).clock(Hurried(AtomicU32::new(0))))?;
    let events = events(&db)?;
    in_parallel(4, |_| Ok((0..10).try_for_each(|_| events.append_many(["a", "b"]).map(drop))?))?;
    assert_eq!(events.iter().count(), 80);
    Ok(())
}

#[test]
fn the_epoch_is_stored_and_the_business_is_chosen() -> Outcome {
    let dir = tempdir()?;
    let epoch = Epoch::from_year(2019)?;
    let open = || Db::options().clock(ManualClock::new(start_time())).open(&dir);
    open()?.keyspace_with::<Uid64>("events", KeyspaceOptions::new().epoch(epoch))?;
    let db = open()?;
    let events = events(&db)?;
    let business = BusinessId::new(5)?;
    let id = events.with_business(business).append("")?;
    assert_eq!((events.epoch(), id.time(epoch), id.business()), (epoch, start_time(), business));

    let future = KeyspaceOptions::new().epoch(Epoch::from_year(2100)?);
    assert_fails(
        db.keyspace_with::<Uid64>("events", future.clone()),
        ErrorKind::InvalidInput,
        "epoch",
    );
    assert_fails(
        db.keyspace_with::<Uid64>("early", future)?.append(""),
        ErrorKind::InvalidInput,
        "epoch",
    );
    Ok(())
}

#[test]
fn a_clock_past_the_end_of_the_ids_does_no_lasting_harm() -> Outcome {
    let dir = tempfile::tempdir()?;
    let now = std::time::SystemTime::now();
    let append_at = |time| {
        let db = firndb::Db::options().clock(firndb::ManualClock::new(time)).open(&dir)?;
        db.typed_keyspace::<firndb::Uid64>("events")?.append("")
    };
    assert!(append_at(now + std::time::Duration::from_secs(200 * 365 * 86_400)).is_err());
    assert!(append_at(now)?.time(firndb::Epoch::default()) <= now);
    Ok(())
}
