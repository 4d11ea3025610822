//! Applies another database's commits to a copy of its tables, each at the position that it had there.
//!
//! Nothing is logged: the folder counts as unfinished until all is in tables.

use std::sync::Arc;

use crate::compaction::Effort;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::number::Seq;
use crate::format::policy::Amendment;
use crate::version::{Edit, IdLease};
use crate::wal::Record;

impl Engine {
    pub fn restore_commit(&self, record: &Record<'_>) -> Result<()> {
        if self.commits().make_room_to_replay(record) {
            self.flusher.flush_for_room(&self.parts)?;
            while self.compact_step(Effort::Urgent)? {}
        }
        self.commits().replay(record);
        Ok(())
    }

    /// Passes over the numbers of a gap, up to `through`.
    pub fn restore_gap(&self, through: Seq) -> Result<()> {
        self.flusher.flush_all(&self.parts)?;
        self.parts.apply(Edit { flushed: Some(through), ..Edit::default() })
    }

    /// Makes the folder a database, without one of the consumers that the original had.
    pub fn finish_restore(&self, id_leases: Option<Vec<IdLease>>, consumer: &str) -> Result<()> {
        self.flusher.flush_all(&self.parts)?;
        let manifest = self.manifest();
        let mut catalog = manifest.catalog.clone();
        Arc::make_mut(&mut catalog).policy.amend(consumer, Amendment::Release);
        let last = Some(manifest.version.flushed);
        self.parts.apply(Edit {
            flushed: last,
            sealed: last,
            catalog: Some(catalog),
            kept: Some(Vec::new()),
            id_leases,
            finishes: true,
            ..Edit::default()
        })
    }
}
