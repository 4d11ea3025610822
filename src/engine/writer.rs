//! The state behind the writer's lock: the head of the order of commits.

use std::sync::Arc;

use super::Published;
use crate::env::sizes::Sizes;
use crate::format::number::{FileNumber, KeyspaceId, Seq, Tick};
use crate::format::operator::Operators;
use crate::format::ops::{self, Code, Footprint};
use crate::memtable::MemtableWriter;
use crate::version::catalog::Catalog;
use crate::wal::Log;

/// A key that ends in this many merge operands gets them folded, so that reading it stays cheap.
const OPERANDS_PER_FOLD: u32 = 32;

pub(crate) struct Writer {
    /// The last operation in the log and the memtable. It may not be visible yet.
    pub last: Seq,
    /// The last operation of a synced commit. Until that is durable, nothing later may be seen.
    pub last_synced: Seq,
    pub memtable: MemtableWriter,
    pub catalog: Arc<Catalog>,
    /// Where the sealed memtables end, if a flush is owed.
    pub boundary: Option<Boundary>,
    pub logs: Logs,
    pub ids: Ids,
    /// Commits wait for the flush lock: a bulk load is taking its place in the order.
    pub paused: bool,
    /// Commits wait for a flush: the logs cannot be built on, after a crash or a failed append.
    pub recovering: bool,
    /// The most runs in any keyspace's top level.
    pub top_runs: usize,
    /// Log bytes in all, and when back-pressure was last considered.
    pub logged: u64,
    pub paced_at: u64,
}

#[derive(Clone)]
pub(crate) struct Boundary {
    pub seq: Seq,
    pub catalog: Arc<Catalog>,
}

#[derive(Default)]
pub(crate) struct Logs {
    /// Closed to new records, oldest first.
    pub retired: Vec<RetiredLog>,
    pub current: Option<Log>,
    /// Made ahead, so that a commit need not wait for it.
    pub spare: Option<Log>,
}

pub(crate) struct RetiredLog {
    pub number: FileNumber,
    pub len: u64,
    /// Once this is flushed, the log is deleted.
    pub last: Seq,
    /// `None` if it dates from before the open.
    pub open: Option<Log>,
}

impl Logs {
    pub fn retire(&mut self, log: Option<Log>) {
        if let Some(log) = log {
            let (number, len, last) = (log.file.number, log.len, log.last);
            self.retired.push(RetiredLog { number, len, last, open: Some(log) });
        }
    }

    /// The length of all logs that hold records.
    pub fn len(&self) -> u64 {
        self.retired.iter().map(|log| log.len).chain(self.current.iter().map(|log| log.len)).sum()
    }

    /// How much of the room for records is used, from 0 to 1. A spare counts as room without end.
    pub fn share_used(&self) -> f64 {
        let last = self.current.as_ref().filter(|_| self.spare.is_none());
        last.map_or(0.0, |log| log.used() as f64 / log.len as f64)
    }

    pub fn wants_spare(&self) -> bool {
        self.share_used() >= 0.125
    }
}

/// The database's ID generator.
pub(crate) struct Ids {
    pub next: Tick,
    /// What the manifest holds. Only ticks below it may be handed out.
    pub ceiling: Tick,
    /// The least that the next ceiling lies beyond `next`. It starts small and grows with use, so
    /// that quick restarts do not push IDs ahead of the clock.
    pub lease: u64,
}

impl Writer {
    /// Applies a commit that is in the log and has room in the memtable. Keys whose operands are
    /// due to be folded go to `to_fold`.
    #[inline]
    pub fn apply(
        &mut self,
        encoded: &[u8],
        (published, operators): (&Published, &Operators),
        mut to_fold: impl FnMut(KeyspaceId, &[u8]),
    ) {
        let mut catalog_changed = false;
        for op in ops::decode(encoded) {
            self.last = self.last.plus(1);
            let operands = self.memtable.apply(op, self.last);
            if operands > 0 && operands.is_multiple_of(OPERANDS_PER_FOLD) {
                to_fold(op.space, op.key);
            }
            match op.code {
                Code::Write | Code::DeleteRange => continue,
                Code::Define => {
                    let info = op.info().expect("validated");
                    Arc::make_mut(&mut self.catalog).define(op.space, info, operators);
                }
                Code::Drop => Arc::make_mut(&mut self.catalog).remove(op.space),
            }
            catalog_changed = true;
        }
        if catalog_changed {
            published.change(|view| view.catalog = self.catalog.clone());
        }
    }

    /// The size of the next memtable. Sizes ramp up, so that a small database stays small.
    pub fn next_memtable_len(&self, sizes: &Sizes) -> usize {
        (8 * self.memtable.used_bytes()).max(32 << 10).min(sizes.memtable)
    }

    /// Seals the memtable, and starts one with room for `needed`.
    pub fn grow(&mut self, published: &Published, sizes: &Sizes, needed: &Footprint) {
        let next = MemtableWriter::new(
            self.next_memtable_len(sizes),
            Some(&self.memtable),
            needed,
            self.last,
        );
        self.replace_memtable(published, next);
    }

    /// Leaves everything, logs included, to the next flush.
    pub fn seal_all(&mut self, published: &Published) {
        let logs = [self.logs.current.take(), self.logs.spare.take()];
        logs.into_iter().for_each(|log| self.logs.retire(log));
        self.replace_memtable(published, MemtableWriter::empty());
        if !self.logs.retired.is_empty() {
            self.mark_boundary();
        }
    }

    fn replace_memtable(&mut self, published: &Published, next: MemtableWriter) {
        let sealed = std::mem::replace(&mut self.memtable, next);
        published.change(|view| {
            let replaced = ..usize::from(sealed.is_empty());
            view.memtables.splice(replaced, [self.memtable.memtable.clone()]);
        });
        if !sealed.is_empty() {
            self.mark_boundary();
        }
    }

    fn mark_boundary(&mut self) {
        self.boundary = Some(Boundary { seq: self.last, catalog: self.catalog.clone() });
    }
}
