//! How far a flush, a compaction or a checkpoint may go in deleting expired values.

use std::sync::atomic::Ordering::Relaxed;

use crate::engine::Engine;
use crate::env::clock::Timestamp;
use crate::read::View;
use crate::version::catalog::Space;

/// The time up to which expired values may be deleted for good.
#[derive(Clone, Copy)]
pub(crate) struct Horizon {
    pub(super) now: Timestamp,
    pub(super) first_operand: Timestamp,
}

impl Horizon {
    /// The caller holds the writer's lock, so that no earlier operand is on its way in.
    pub fn of(engine: &Engine, view: &View) -> Self {
        let now = engine.clock.now();
        let operands = view.memtables.iter().map(|memtable| memtable.first_operand());
        let to_come = if engine.replaying.load(Relaxed) { Timestamp(0) } else { now };
        Self { now, first_operand: operands.fold(to_come, Ord::min) }
    }

    /// An unfolded operand still needs the value that was live at its commit.
    pub fn for_keyspace(self, space: &Space) -> Timestamp {
        if space.info.merge_operator.is_some() { self.first_operand } else { self.now }
    }
}
