//! Takes a commit through the pipeline, and sees to whatever stalls it.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Engine;
use crate::commit::{Attempt, Durability, Latest, Minter, Privileges, Receipt, Relief, WriteStall};
use crate::compaction::Effort;
use crate::error::Result;
use crate::format::entry::Entry;
use crate::format::number::KeyspaceId;
use crate::format::ops::Ops;
use crate::read::Stack;

impl Engine {
    #[inline]
    pub fn commit(&self, ops: &mut Ops, durability: Durability) -> Result<()> {
        self.commit_if(ops, durability, |_, _| Ok(()))
    }

    /// Commits what `decide` leaves of `ops`. It sees every earlier commit, with no other in between,
    /// and runs again after a stall.
    #[inline]
    pub fn commit_if<T>(
        &self,
        ops: &mut Ops,
        durability: Durability,
        decide: impl FnMut(Latest<'_>, &mut Ops) -> Result<T>,
    ) -> Result<T> {
        let (receipt, decision) = self.write(ops, durability, decide)?;
        self.finish(receipt)?;
        Ok(decision)
    }

    /// Commits what `decide` makes of a keyspace's latest state.
    pub fn update<T>(
        &self,
        space: KeyspaceId,
        durability: Durability,
        mut decide: impl FnMut(Stack<'_>, &mut Ops) -> Result<T>,
    ) -> Result<T> {
        Ops::with_scratch(|ops| {
            self.commit_if(ops, durability, |latest, ops| {
                ops.clear();
                latest.with_stack(space, |stack| decide(stack, ops))
            })
        })
    }

    /// Like [`Self::commit_if`], for operations that `fill` completes with about `count` new IDs.
    /// It runs again if a `put` has occupied one of them.
    #[inline]
    pub fn commit_appends<T>(
        &self,
        ops: &mut Ops,
        durability: Durability,
        count: usize,
        mut fill: impl FnMut(&mut Minter<'_>, &mut Ops) -> Result<()>,
        mut decide: impl FnMut(Latest<'_>, &mut Ops) -> Result<T>,
    ) -> Result<T> {
        self.health().check_writable()?;
        let ((receipt, decision), pause) = self.ids.in_turn(count, |minter| {
            loop {
                fill(minter, ops)?;
                let mut unwritten = None;
                let (receipt, decision) = self.write(ops, durability, |latest, ops| {
                    if minter.are_all_free(latest)? {
                        return decide(latest, ops).map(Some);
                    }
                    unwritten = Some(std::mem::take(ops));
                    Ok(None)
                })?;
                if let Some(decision) = decision {
                    return Ok((receipt, decision));
                }
                *ops = unwritten.expect("there is no decision without it");
                minter.start_again(self.published().view().clone(), receipt.last());
            }
        })?;
        self.finish(receipt)?;
        if let Some(until) = pause {
            self.commits()
                .stall(|| std::thread::sleep(until.saturating_duration_since(Instant::now())));
        }
        Ok(decision)
    }

    /// Commits and clears operations that come from another database. Their operands keep their
    /// times, and need no operator.
    pub fn restore(&self, ops: &mut Ops) -> Result<()> {
        ops.has_new_operands = false;
        self.commit(ops, Durability::Deferred)?;
        ops.clear();
        Ok(())
    }

    #[inline]
    fn write<T>(
        &self,
        ops: &mut Ops,
        durability: Durability,
        mut decide: impl FnMut(Latest<'_>, &mut Ops) -> Result<T>,
    ) -> Result<(Receipt, T)> {
        let mut privileges = Privileges::default();
        let mut has_reclaimed = false;
        let mut spending = None;
        loop {
            let error = match self.commits().write(ops, durability, privileges, &mut decide) {
                Ok(Attempt::Written(receipt, decision)) => return Ok((receipt, decision)),
                Ok(Attempt::Stalled(stall)) => {
                    // Each attempt decides anew, and one that stores would wait for its own spending.
                    spending.take_if(|_| !ops.only_deletes());
                    privileges.relief = spending.as_ref().map(|_| Relief::by(ops));
                    match self.relieve(stall, ops, &mut privileges) {
                        Ok(()) => continue,
                        Err(error) => error,
                    }
                }
                // Its log has been given up, so it cannot take effect twice.
                Err(error) if error.is_disk_full() && ops.only_deletes() => error,
                Err(error) => return Err(error),
            };
            if !error.is_disk_full() || has_reclaimed {
                return Err(error);
            }
            has_reclaimed = true;
            privileges.skips_compaction = ops.only_deletes();
            let reclaimed = self.commits().stall(|| self.reclaim());
            spending = ops.only_deletes().then_some(reclaimed);
        }
    }

    #[cold]
    fn relieve(&self, stall: WriteStall, ops: &Ops, privileges: &mut Privileges) -> Result<()> {
        let parts = &self.parts;
        privileges.has_flushed |= stall == WriteStall::FlushAll;
        self.commits().stall(|| match stall {
            WriteStall::BulkLoad => {
                self.flusher.await_running();
                Ok(())
            }
            // Nothing has watched the folder meanwhile.
            WriteStall::Asleep => self.check_present().map(|()| self.commits().wake()),
            WriteStall::Flush => self.flusher.flush_for_room(parts),
            WriteStall::FlushAll => self.flusher.flush_all(parts),
            WriteStall::Compaction if ops.only_deletes() && self.compactor.is_backing_off() => {
                privileges.skips_compaction = true;
                Ok(())
            }
            WriteStall::Compaction => {
                // The runs of a dropped keyspace are not compacted, but go with the next flush.
                let compacted = self.compactor.step(parts, Effort::Urgent)?;
                let is_futile = !compacted && self.published().view().holds_dropped_tables();
                if is_futile { self.flusher.flush_all(parts) } else { Ok(()) }
            }
            WriteStall::Reserve => self.logs.restore_reserve(parts),
            WriteStall::Log(bytes) => self.logs.add_spare(parts, bytes, privileges.relief),
        })
    }

    #[inline]
    fn finish(&self, receipt: Receipt) -> Result<()> {
        self.commits().finish(&receipt)?;
        if !receipt.to_fold.is_empty() {
            self.fold(receipt.to_fold);
        }
        if !receipt.delay.is_zero() {
            self.commits().stall(|| std::thread::sleep(receipt.delay));
        }
        Ok(())
    }

    /// Replaces the operands of some keys by the values that they lead to.
    #[cold]
    fn fold(&self, keys: BTreeSet<(KeyspaceId, Vec<u8>)>) {
        for (space, key) in keys {
            let write_value = |stack: Stack<'_>, ops: &mut Ops| {
                let Some(found) = stack.get(&key)? else { return Ok(()) };
                let Entry { kind, time, .. } = found.entry();
                found.with_value(|value| ops.write(space, &key, Entry::plain(kind, time, value)))?
            };
            // This changes nothing that a reader could tell, so nothing is lost if it fails.
            let _ = self.health().guarded(|| self.update(space, Durability::Deferred, write_value));
        }
    }
}
