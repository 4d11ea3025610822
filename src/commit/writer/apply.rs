//! What a commit's operations do to the writer's state: checked before they are logged, and applied after.

use std::convert::Infallible;
use std::sync::Arc;

use super::{Context, Writer};
use crate::error::{Error, Result};
use crate::format::entry::{Entry, Kind};
use crate::format::number::{KeyspaceId, Seq};
use crate::format::ops::{self, Code, Op, Ops};
use crate::memtable::Prebuilt;
use crate::table::Store;
use crate::version::catalog::{Catalog, Space};
use crate::version::dead_ranges;
use crate::wal::Record;

/// A key that ends in this many merge operands may get them folded, so that reading it stays cheap. It is
/// looked at again each time that their number doubles.
const FEWEST_TO_FOLD: u32 = 32;

impl Writer {
    /// Checks operations against the keyspaces as they are now.
    #[inline]
    pub(super) fn admit<'a>(
        &self,
        context: &Context,
        ops: impl Iterator<Item = Op<'a>>,
        has_new_operands: bool,
    ) -> Result<()> {
        for op in ops.filter(|op| op.code != Code::Define) {
            if op.code == Code::Policy {
                self.admit_amendment(op)?;
                continue;
            }
            self.memtable.prefetch(op.space, op.key);
            let space = self.catalog.require(op.space)?;
            if has_new_operands && op.is_operand() {
                space.operator()?;
            }
            note_refill(&self.catalog, &context.store, space, op);
        }
        Ok(())
    }

    /// The same without a look at each plain write.
    #[cold]
    pub(super) fn admit_prebuilt(
        &self,
        context: &Context,
        ops: &Ops,
        prebuilt: &Prebuilt,
    ) -> Result<()> {
        for (space, filled) in &prebuilt.keyspaces {
            let dead_ranges = &self.catalog.require(*space)?.dead_ranges;
            filled.iter().for_each(|span| dead_ranges.fill_somewhere_in(span));
        }
        self.admit(context, prebuilt.others(ops.encoded()), ops.has_new_operands)
    }

    #[cold]
    fn admit_amendment(&self, op: Op<'_>) -> Result<()> {
        let malformed = || Error::invalid("the position is ahead of any database");
        let (name, amendment) = op.amendment().ok_or_else(malformed)?;
        self.catalog.policy.admit(name, amendment, self.last)
    }

    /// Applies a commit that is in the log and has room in the memtable. Keys whose operands may
    /// be due to be folded go to `to_fold`.
    #[inline]
    pub(super) fn apply_all(
        &mut self,
        context: &Context,
        encoded: &[u8],
        to_fold: impl FnMut(KeyspaceId, &[u8]),
    ) {
        let numbers = (self.last.0 + 1..).map(Seq);
        self.apply(context, ops::decode(encoded).zip(numbers), to_fold);
    }

    /// The same for a commit that brings its own memtable.
    #[cold]
    pub(super) fn apply_prebuilt(
        &mut self,
        context: &Context,
        ops: &Ops,
        prebuilt: Prebuilt,
        to_fold: impl FnMut(KeyspaceId, &[u8]),
    ) {
        let last = self.last.plus(ops.footprint.count);
        let (memtable, others) = prebuilt.place_after(self.last, ops.encoded());
        self.start_memtable(context, memtable);
        self.mix.note_large_commit();
        self.apply(context, others, to_fold);
        self.last = last;
        context.alarms.flush.ring();
    }

    #[inline]
    fn apply<'a>(
        &mut self,
        context: &Context,
        ops: impl Iterator<Item = (Op<'a>, Seq)>,
        mut to_fold: impl FnMut(KeyspaceId, &[u8]),
    ) {
        let mut catalog_changed = false;
        for (op, seq) in ops {
            self.last = seq;
            let operands = self.memtable.apply(op, seq);
            if operands >= FEWEST_TO_FOLD && operands.is_power_of_two() {
                to_fold(op.space, op.key);
            }
            match op.code {
                Code::Write | Code::DeleteRange => continue,
                Code::Define => {
                    let info = op.info().expect("validated");
                    Arc::make_mut(&mut self.catalog).define(op.space, info, &context.operators);
                }
                Code::Drop => Arc::make_mut(&mut self.catalog).remove(op.space),
                Code::Policy => {
                    let (name, amendment) = op.amendment().expect("validated");
                    Arc::make_mut(&mut self.catalog).policy.amend(name, amendment);
                }
            }
            catalog_changed = true;
        }
        if catalog_changed {
            context.published.change(|view| view.catalog = self.catalog.clone());
        }
    }

    /// Applies a commit that was made earlier or elsewhere. Readers may be reading meanwhile.
    pub fn replay(&mut self, context: &Context, record: &Record<'_>) {
        for op in ops::decode(record.ops) {
            self.catalog
                .get(op.space)
                .inspect(|it| note_refill(&self.catalog, &context.store, it, op));
        }
        debug_assert_eq!(record.first, self.last.plus(1));
        self.apply_all(context, record.ops, |_, _| {});
    }
}

/// Gives new merge operands their commit's time.
#[inline]
pub(super) fn stamp_operands(context: &Context, ops: &mut Ops) {
    if !ops.has_new_operands {
        return;
    }
    let now = context.clock.now();
    let Ok(()) = ops.patch_writes(|_, payload| {
        if Entry::decode(payload).kind == Kind::Operand {
            Entry::restamp(payload, now);
        }
        Ok::<(), Infallible>(())
    });
}

/// A key that gets a value is no longer part of a dead range.
#[inline]
fn note_refill(catalog: &Catalog, store: &Store, space: &Space, op: Op<'_>) {
    if op.code == Code::Write
        && space.dead_ranges.exist()
        && Entry::decode(op.body).kind != Kind::Delete
        && space.dead_ranges.fill(op.key, &store.memory)
    {
        dead_ranges::forget_if_crowded(catalog, store);
    }
}
