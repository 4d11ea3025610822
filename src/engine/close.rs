//! Closing a database cleanly.

use super::{Engine, Follower};
use crate::env::fs::Name;
use crate::error::Result;
use crate::format::number::Seq;
use crate::version::Edit;

/// A close leaves logs to replay only if together they are this small.
const KEPT_LOG_BYTES: u64 = 128 << 10;

impl Engine {
    /// Makes everything durable and frees the lock. New calls must already be refused, so work that
    /// begins from here on does nothing.
    pub fn shut_down(&self) -> Result<()> {
        debug_assert!(!self.health().is_open());
        self.lines.dissolve();
        self.compactor.await_running();
        self.flusher.await_running();
        self.parts.follower.iter().for_each(Follower::close);
        let sealed = if self.config.read_only { Ok(()) } else { self.seal() };
        self.parts.commits.close();
        self.parts.versions.close();
        sealed
    }

    fn seal(&self) -> Result<()> {
        let parts = &self.parts;
        let status = self.logs.between_logs(|| parts.commits.status());
        let _reported_by_the_health_checks_below = self.check_present();
        // If a flush fails, the logs still hold everything.
        let mut flushed = Ok(());
        if status.recovering || status.log_bytes > KEPT_LOG_BYTES {
            flushed = self.flusher.flush_at_close(parts);
        }
        let synced = parts.commits.await_durable(status.last);
        if flushed.is_ok() {
            self.logs.shrink_reserve(parts);
        }
        synced?;
        if flushed.is_ok() || !status.recovering {
            self.record_seal(status.last)?;
        }
        flushed.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
    }

    fn record_seal(&self, last: Seq) -> Result<()> {
        let parts = &self.parts;
        let id_leases = self.ids.close();
        let manifest = parts.versions.manifest();
        // A step of the clock is believed in time only if each short run tells the next.
        let has_step = manifest.timeline.has_step() || parts.clock.timeline().has_step();
        if manifest.sealed == Some(last) && manifest.id_leases == id_leases && !has_step {
            return parts.health.check_sound();
        }
        let spare = Vec::from_iter(parts.commits.status().spare_log.map(|(number, _)| number));
        let edit = Edit {
            sealed: Some(last),
            id_leases: Some(id_leases),
            removed_logs: spare.clone(),
            ..Edit::default()
        };
        match parts.versions.apply(edit) {
            Ok(_) => spare.iter().for_each(|&number| parts.store.folder.remove(Name::Log(number))),
            // The commits are durable, and the next open treats this as a kill.
            Err(error) if error.is_disk_full() && parts.health.check_sound().is_ok() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
