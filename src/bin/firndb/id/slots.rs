//! Shares out the IDs among all the runs on a machine.
//!
//! A scheme's IDs are numbered as slots, each of which stands for one instant. A run may use the
//! slots whose instants pass while it holds the machine's lock, so no two runs get the same one.
//! The ledger keeps that true when the clock is set back. Nothing is printed under the lock, so a
//! slow reader holds up no other run.

use std::ops::Range;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use firndb::Epoch;

use super::ledger::{self, Ledger};
use super::lock;
use crate::output::note;

/// A claim takes at most this part of a second.
const CLAIMS_PER_SECOND: u64 = 100;
/// The longest wait for a clock that was set back.
const CLOCK_PATIENCE: Duration = Duration::from_secs(5);
const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// One run's source of slots, which ascend.
pub struct Slots {
    /// This and all other instants are times since the Unix epoch.
    epoch: Duration,
    per_second: u64,
    last_used: Duration,
    ledger_path: PathBuf,
    has_warned: bool,
}

impl Slots {
    pub fn new(epoch: Epoch, per_second: u64) -> Self {
        Self {
            epoch: Duration::from_millis(epoch.unix_millis()),
            per_second,
            last_used: Duration::ZERO,
            ledger_path: ledger::path(),
            has_warned: false,
        }
    }

    /// At least one slot and at most `wanted`, which no other run gets.
    pub fn claim(&mut self, wanted: u64) -> Result<Range<u64>> {
        let count = wanted.min(self.per_second / CLAIMS_PER_SECOND).max(1);
        let _lock = lock::acquire(|| self.ledger_path.metadata().ok()?.modified().ok())?;
        let mut ledger = Ledger::open(&self.ledger_path).unwrap_or_else(|error| {
            self.warn(&error);
            Ledger::default()
        });
        let now = clock();
        let mut start = now.max(self.last_used);
        let (slots, end) = loop {
            let first = self.slot_after(start)?;
            let end = self.instant_of(first + count - 1);
            match ledger.conflict(start..end) {
                Some(used_until) => start = used_until,
                None => break (first..first + count, end),
            }
        };
        ensure!(
            end - now <= CLOCK_PATIENCE,
            "the clock was set back to a time whose IDs may have been printed. Try again in {} \
             seconds, or empty {} if those IDs are not in use",
            (end - now).as_secs() + 1,
            self.ledger_path.display()
        );
        await_clock(end)?;
        self.last_used = end;
        if let Err(error) = ledger.record(start..end) {
            self.warn(&error);
        }
        Ok(slots)
    }

    fn slot_after(&self, instant: Duration) -> Result<u64> {
        let elapsed = instant.checked_sub(self.epoch).context("the clock is before the epoch")?;
        let passed = elapsed.as_nanos() * u128::from(self.per_second) / NANOS_PER_SECOND;
        Ok(u64::try_from(passed)? + 1)
    }

    fn instant_of(&self, slot: u64) -> Duration {
        let nanos = (u128::from(slot) * NANOS_PER_SECOND).div_ceil(self.per_second.into());
        self.epoch + Duration::from_nanos_u128(nanos)
    }

    fn warn(&mut self, error: &anyhow::Error) {
        if !self.has_warned {
            let path = self.ledger_path.display();
            note(format_args!("warning: IDs may repeat if the clock is set back: {path}: {error}"));
        }
        self.has_warned = true;
    }
}

fn clock() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn await_clock(instant: Duration) -> Result<()> {
    let deadline = Instant::now() + CLOCK_PATIENCE + Duration::from_secs(1);
    loop {
        let is_late = Instant::now() > deadline;
        let left = instant.saturating_sub(clock());
        if left.is_zero() {
            return Ok(());
        }
        ensure!(!is_late, "the clock has stopped, or was set back");
        thread::sleep(left.min(Duration::from_millis(100)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_was_used_is_waited_out_or_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("ledger");
        let mut slots = Slots { ledger_path: path.clone(), ..Slots::new(Epoch::default(), 128) };
        let mark_used = |span| Ledger::open(&path).unwrap().record(span).unwrap();
        let now = clock();

        // A clock that was once far ahead costs nothing.
        let next_year = now + Duration::from_hours(365 * 24);
        mark_used(next_year..next_year + Duration::from_secs(2));
        let soon = now + Duration::from_millis(300);
        mark_used(now..soon);
        let slot = slots.claim(1).unwrap().start;
        assert!((soon..=clock()).contains(&slots.instant_of(slot)));

        mark_used(clock()..now + Duration::from_hours(1));
        assert!(slots.claim(1).unwrap_err().to_string().contains("set back"));
    }
}
