//! A wall clock that slips or steps destroys nothing, and does no lasting harm.

use std::time::{Duration, SystemTime};

use firndb::{Clock, Db, Keyspace, KeyspaceOptions, ManualClock, Uid64};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);
const YEAR: Duration = Duration::from_secs(365 * 86_400);
const ENTRIES: u64 = 100;

/// A database with entries that expire, and events that are kept, for an hour.
struct Service {
    db: Db,
    sessions: Keyspace<u64>,
    events: Keyspace<Uid64>,
}

impl Service {
    fn open(dir: &tempfile::TempDir, clock: &ManualClock) -> Outcome<Self> {
        let db = deferred(MIB).clock(clock.clone()).open(dir)?;
        let events = db.keyspace_with("events", KeyspaceOptions::new().retention(HOUR))?;
        Ok(Self { sessions: db.typed_keyspace("sessions")?, events, db })
    }

    fn filled() -> Outcome<(tempfile::TempDir, ManualClock, Self)> {
        let dir = tempfile::tempdir()?;
        let clock = ManualClock::new(start_time());
        let service = Self::open(&dir, &clock)?;
        for n in 0..ENTRIES {
            service.sessions.put_expiring(n, noise(n, 100), HOUR)?;
            service.events.append(noise(n, 100))?;
        }
        Ok((dir, clock, service))
    }

    fn counts(&self) -> [u64; 2] {
        [self.sessions.iter().count(), self.events.iter().count()].map(|count| count as u64)
    }

    fn stored_after_compaction(&self) -> Outcome<u64> {
        self.db.compact()?;
        let levels = self.db.stats()?.keyspaces.into_iter().flat_map(|space| space.levels);
        Ok(levels.map(|level| level.entries).sum())
    }
}

#[track_caller]
fn assert_appends_at(events: &Keyspace<Uid64>, time: SystemTime) {
    let ahead = events.time_of(events.append("").unwrap()).duration_since(time).unwrap();
    assert!(ahead < Duration::from_secs(2), "{ahead:?}");
}

#[test]
fn a_slip_that_is_corrected_within_ten_minutes_destroys_nothing() -> Outcome {
    for reopens in [false, true] {
        let (dir, clock, mut service) = Service::filled()?;
        clock.set(start_time() + YEAR);
        for _ in 0..3 {
            if reopens {
                service.db.close()?;
                service = Service::open(&dir, &clock)?;
            }
            clock.advance(3 * MINUTE);
            assert_eq!(service.stored_after_compaction()?, 2 * ENTRIES);
        }
        clock.set(start_time() + 9 * MINUTE);
        assert_eq!(service.counts(), [ENTRIES; 2]);

        clock.advance(51 * MINUTE + Duration::from_secs(1));
        assert_eq!(service.counts(), [0; 2]);
        assert_eq!(service.stored_after_compaction()?, 0);
    }
    Ok(())
}

#[test]
fn ids_carry_the_right_time_again_after_a_slip() -> Outcome {
    let (dir, clock, service) = Service::filled()?;
    clock.set(start_time() + YEAR);
    let during = service.db.typed_keyspace::<Uid64>("busy")?.append("")?;
    clock.set(start_time());
    assert_appends_at(&service.events, start_time());

    let killed = copy_as_killed(&dir)?;
    service.db.close()?;
    for dir in [killed, dir] {
        let service = Service::open(&dir, &clock)?;
        assert_appends_at(&service.events, start_time());
        assert_appends_at(&service.db.typed_keyspace("new")?, start_time());
        assert!(service.db.typed_keyspace::<Uid64>("busy")?.append("")? > during);
    }
    Ok(())
}

#[test]
fn what_is_written_while_the_clock_is_behind_outlives_the_correction() -> Outcome {
    let (_dir, clock, service) = Service::filled()?;
    clock.set(start_time() - YEAR);
    service.sessions.put_expiring(ENTRIES, "", HOUR)?;
    service.events.append("")?;
    clock.set(start_time());
    assert_eq!(service.stored_after_compaction()?, 2 * ENTRIES + 2);
    assert_eq!(service.counts(), [ENTRIES + 1; 2]);
    Ok(())
}

#[test]
fn a_real_step_counts_at_once_and_frees_space_after_ten_minutes() -> Outcome {
    let (_dir, clock, service) = Service::filled()?;
    clock.set(start_time() + YEAR);
    assert_eq!(service.counts(), [0; 2]);
    service.sessions.put_expiring(ENTRIES, "", HOUR)?;
    assert_appends_at(&service.events, clock.now());
    clock.advance(11 * MINUTE);
    assert_eq!(service.stored_after_compaction()?, 2);
    assert_eq!(service.counts(), [1; 2]);
    Ok(())
}

#[test]
fn a_program_that_runs_for_a_moment_after_each_boot_gets_its_space_back() -> Outcome {
    let (dir, _, service) = Service::filled()?;
    service.db.close()?;
    let run_after = |hours: u32| {
        Service::open(&dir, &ManualClock::new(start_time() + hours * HOUR))?
            .stored_after_compaction()
    };
    assert_eq!([run_after(24)?, run_after(48)?], [2 * ENTRIES, 0]);
    Ok(())
}
