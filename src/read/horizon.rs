//! How far back every future reader is known to stand, and so what has expired for good.

use std::sync::Arc;

use crate::env::clock::Timestamp;
use crate::memtable::Memtable;
use crate::version::catalog::Space;

#[derive(Clone, Copy)]
pub(crate) struct Horizon {
    /// The time that the monotonic clock vouches for.
    pub vouched: Timestamp,
    /// No operand that is yet to be folded is older than this.
    pub first_operand: Timestamp,
}

impl Horizon {
    /// `to_come` is the earliest time that an operand of a later commit may have.
    pub fn new(vouched: Timestamp, to_come: Timestamp, memtables: &[Arc<Memtable>]) -> Self {
        let operands = memtables.iter().map(|memtable| memtable.first_operand());
        Self { vouched, first_operand: operands.fold(to_come, Ord::min) }
    }

    /// The time up to which expired values may be deleted. An unfolded operand still needs the
    /// value that was live at its commit.
    pub fn for_keyspace(self, space: &Space) -> Timestamp {
        if space.info.merge_operator.is_some() { self.first_operand } else { self.vouched }
    }
}
