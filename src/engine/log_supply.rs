//! Makes new logs, and holds in reserve the disk space that it takes to get out of a full disk.
//!
//! Freeing space needs some: a log for the deletion, tables for the commits before it, and a copy of
//! the survivors of one table. Ordinary commits get a new log only while that much is held.

use super::Parts;
use crate::env::fs::Name;
use crate::env::lock::{Condvar, Mutex};
use crate::error::Result;
use crate::version::Edit;
use crate::wal::Log;

/// The reserve changes in steps of this size, which is also that of the smallest log.
const RESERVE_STEP: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct LogSupply {
    /// Held while a log is made or the reserve changes. It counts those who are spending the reserve.
    spenders: Mutex<usize>,
    spending_ended: Condvar,
}

/// While one of these lives, the reserve's space is free for use.
pub(super) struct Spending<'a> {
    supply: &'a LogSupply,
    parts: &'a Parts,
}

impl LogSupply {
    /// Makes sure of a spare log with room for `bytes`. Logs grow sixteenfold, up to full size. One
    /// that `relieves_the_disk` is the smallest that will do, and comes out of the reserve.
    pub fn add_spare(&self, parts: &Parts, bytes: usize, relieves_the_disk: bool) -> Result<()> {
        // An ordinary log would take the reserve back from those who are freeing space with it.
        let must_wait = |spenders: &mut usize| *spenders > 0 && !relieves_the_disk;
        let _spenders = self.spending_ended.wait_while(self.spenders.lock(), None, must_wait);
        Self::make_spare(parts, bytes, relieves_the_disk)
    }

    /// Makes a spare log ahead of need, unless the reserve is being spent.
    pub fn prepare_spare(&self, parts: &Parts) -> Result<()> {
        let spenders = self.spenders.lock();
        if *spenders == 0 { Self::make_spare(parts, 0, false) } else { Ok(()) }
    }

    fn make_spare(parts: &Parts, bytes: usize, relieves_the_disk: bool) -> Result<()> {
        parts.health.check_writable()?;
        let Some(last_len) = parts.commits.log_to_outgrow(bytes) else { return Ok(()) };
        let folder = &parts.store.folder;
        let least = Log::len_for(bytes);
        let mut len = if relieves_the_disk {
            least
        } else {
            (16 * last_len).min(parts.store.sizes.log).max(least)
        };
        let create = |len| {
            if !relieves_the_disk {
                folder.set_reserve(reserve_for(parts, len))?;
            }
            Log::create(folder, len)
        };
        let log = loop {
            match create(len) {
                Err(error) if error.is_disk_full() && len > least => len = (len / 8).max(least),
                created => break created?,
            }
        };
        let number = log.file.number;
        if let Err(error) =
            parts.versions.apply(Edit { added_log: Some(number), ..Edit::default() })
        {
            if parts.health.check_sound().is_ok() {
                folder.remove(Name::Log(number));
            }
            return Err(error);
        }
        parts.commits.add_spare_log(log);
        Ok(())
    }

    /// Does `work` while no log is on its way.
    pub fn between_logs<T>(&self, work: impl FnOnce() -> T) -> T {
        let _no_log_is_being_made = self.spenders.lock();
        work()
    }

    /// Brings the reserve to the size that the database needs now, as far as there is space.
    pub fn adjust_reserve(&self, parts: &Parts) {
        let spenders = self.spenders.lock();
        if *spenders == 0 && parts.health.check_writable().is_ok() {
            let folder = &parts.store.folder;
            // The next log is not made without it, and that reports the error.
            let _ = folder.set_reserve(reserve_for(parts, 0)).or_else(|error| {
                let least = least_reserve(parts);
                if folder.reserve_len()? < least { folder.set_reserve(least) } else { Err(error) }
            });
        }
    }

    /// Leaves what a closed database needs to drop a keyspace, or whole tables, at its next open.
    pub fn shrink_reserve(&self, parts: &Parts) {
        let _spenders = self.spenders.lock();
        if parts.health.check_sound().is_ok() {
            let for_a_flush = for_a_flush(parts, parts.commits.status().log_bytes);
            let _ = parts.store.folder.set_reserve(least_reserve(parts) + for_a_flush);
        }
    }

    pub fn spend_reserve<'a>(&'a self, parts: &'a Parts) -> Spending<'a> {
        let mut spenders = self.spenders.lock();
        *spenders += 1;
        if parts.health.check_writable().is_ok()
            && let Err(error) = parts.store.folder.set_reserve(0)
        {
            log::warn!("the reserve of disk space cannot be used: {error}");
        }
        Spending { supply: self, parts }
    }
}

impl Drop for Spending<'_> {
    fn drop(&mut self) {
        *self.supply.spenders.lock() -= 1;
        self.supply.spending_ended.notify_all();
        self.supply.adjust_reserve(self.parts);
    }
}

/// For the smallest log, a table with one tombstone, and the manifests that list them.
fn least_reserve(parts: &Parts) -> u64 {
    RESERVE_STEP + (8192 + 2 * parts.versions.manifest().len).next_multiple_of(RESERVE_STEP)
}

/// Tables take less than the logs that they come from, and less than their memtables.
fn for_a_flush(parts: &Parts, log_bytes: u64) -> u64 {
    log_bytes.min(parts.store.memtable_budget() as u64).next_multiple_of(RESERVE_STEP)
}

/// What to hold once a log of `new_log_len` has been added.
fn reserve_for(parts: &Parts, new_log_len: u64) -> u64 {
    let status = parts.commits.status();
    let log_bytes = status.log_bytes + status.spare_log.map_or(0, |(_, len)| len) + new_log_len;
    let table_bytes: u64 =
        parts.published.view().version.tables().map(|table| table.file.len).sum();
    let for_a_table = (table_bytes / 4).min(parts.store.sizes.table) / RESERVE_STEP * RESERVE_STEP;
    least_reserve(parts) + for_a_flush(parts, log_bytes) + for_a_table
}
