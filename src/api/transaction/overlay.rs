//! A transaction's own writes, in memtables that its snapshot reads before all others.

use std::sync::Arc;

use crate::format::encoding::Decoder;
use crate::format::number::Seq;
use crate::format::ops::{self, Footprint};
use crate::memtable::{Memtable, MemtableWriter};

/// Memtables, newest first, and the last operation in them.
pub(crate) type Shown = (Vec<Arc<Memtable>>, Seq);

const SMALLEST_MEMTABLE: usize = 2048;

/// Each method is given the batch's operations, and what the snapshot shows of them.
#[derive(Default)]
pub(super) struct Overlay {
    /// Of the newest memtable, unless a savepoint has ended that.
    writer: Option<MemtableWriter>,
    /// Oldest first: where each memtable's operations start in the batch.
    starts: Vec<usize>,
}

impl Overlay {
    /// Shows the operations from the offset `from` on.
    pub fn show(&mut self, encoded: &[u8], from: usize, (memtables, last): &mut Shown) {
        let added = &encoded[from..];
        let needed = Footprint::of(&mut Decoder(added)).expect("the batch has encoded them");
        if needed.count == 0 {
            return;
        }
        let writer = match &mut self.writer {
            Some(writer) if writer.has_room(&needed) => writer,
            full => {
                let filled = full.as_ref().map_or(0, MemtableWriter::used_bytes);
                let bytes = (4 * filled).clamp(SMALLEST_MEMTABLE, 1 << 30);
                let writer = full.insert(MemtableWriter::new(bytes, None, &needed, *last));
                memtables.insert(0, writer.memtable.clone());
                self.starts.push(from);
                writer
            }
        };
        for op in ops::decode(added) {
            *last = last.plus(1);
            writer.apply(op, *last);
        }
    }

    /// Has later writes go to a memtable of their own, so that they are cheap to undo. The newest
    /// memtables are joined as in a binary counter, so that they stay few.
    pub fn mark_savepoint(&mut self, encoded: &[u8], shown: &mut Shown) {
        let mut first = self.starts.len().saturating_sub(1);
        while first > 0
            && self.starts[first] - self.starts[first - 1] <= encoded.len() - self.starts[first]
        {
            first -= 1;
        }
        if first + 1 < self.starts.len() {
            self.rebuild(first, encoded, shown);
        }
        self.writer = None;
    }

    /// Follows a batch that has been cut short from `former_len` bytes.
    pub fn cut_back(&mut self, encoded: &[u8], former_len: usize, shown: &mut Shown) {
        let ends = self.starts.iter().skip(1).chain([&former_len]);
        let first = ends.take_while(|&&end| end <= encoded.len()).count();
        if first < self.starts.len() {
            self.rebuild(first, encoded, shown);
        }
    }

    /// Replaces the memtables from the `first` on by one.
    fn rebuild(&mut self, first: usize, encoded: &[u8], shown: &mut Shown) {
        let from = self.starts[first];
        shown.0.drain(..self.starts.len() - first);
        self.starts.truncate(first);
        self.writer = None;
        self.show(encoded, from, shown);
    }
}
