//! Takes a commit through the pipeline, and sees to whatever stalls it.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Engine;
use crate::commit::{
    Attempt, Durability, Latest, Minter, Privileges, Receipt, Relief, Wait, WriteStall,
};
use crate::compaction::Effort;
use crate::env::meters::Stopwatch;
use crate::error::{Error, ErrorKind, Result};
use crate::format::entry::Entry;
use crate::format::number::KeyspaceId;
use crate::format::ops::Ops;
use crate::memtable::Prebuilt;
use crate::read::Stack;

/// A commit that has its place in the order, and what was decided for it.
pub(crate) type Written<T> = (Receipt, T);

/// A longer commit holds the writer's lock for so long that it counts as waiting.
const LONGEST_WITHOUT_WAIT: usize = 64 << 10;

/// The result of a write that was allowed to wait.
#[inline]
pub(super) fn waited<T>(written: Result<Option<Written<T>>>) -> Result<Written<T>> {
    Ok(written?.expect("it was allowed to wait"))
}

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
        mut decide: impl FnMut(Latest<'_>, &mut Ops) -> Result<T>,
    ) -> Result<T> {
        self.commit_by(|_, wait| self.write(ops, durability, wait, &mut decide))
    }

    /// Commits on this thread. `write` gives `None` only if it would have to wait and may not.
    #[inline]
    pub fn commit_by<T>(
        &self,
        write: impl FnOnce(&Self, Wait<'_>) -> Result<Option<Written<T>>>,
    ) -> Result<T> {
        self.finish(waited(write(self, Wait::Allowed))?)
    }

    /// Commits what `decide` makes of a keyspace's latest state.
    pub fn update<T>(
        &self,
        space: KeyspaceId,
        durability: Durability,
        decide: impl FnMut(Stack<'_>, &mut Ops) -> Result<T>,
    ) -> Result<T> {
        self.commit_by(|_, wait| self.write_update(space, durability, wait, decide))
    }

    /// The first half of [`Self::update`].
    #[inline]
    pub fn write_update<T>(
        &self,
        space: KeyspaceId,
        durability: Durability,
        wait: Wait<'_>,
        mut decide: impl FnMut(Stack<'_>, &mut Ops) -> Result<T>,
    ) -> Result<Option<Written<T>>> {
        Ops::with_scratch(|ops| {
            self.write(ops, durability, wait, |latest, ops| {
                ops.clear();
                latest.with_stack(space, |stack| decide(stack, ops))
            })
        })
    }

    /// Like [`Self::write`], for operations that `fill` completes with about `count` new IDs.
    /// It runs again if a `put` has occupied one of them. It must be allowed to wait.
    #[inline]
    pub fn write_appends<T>(
        &self,
        ops: &mut Ops,
        durability: Durability,
        wait: Wait<'_>,
        count: usize,
        mut fill: impl FnMut(&mut Minter<'_>, &mut Ops) -> Result<()>,
        mut decide: impl FnMut(Latest<'_>, &mut Ops) -> Result<T>,
    ) -> Result<Written<T>> {
        self.health().check_writable()?;
        let ((mut receipt, decision), pause) = self.ids.in_turn(count, |minter| {
            loop {
                fill(minter, ops)?;
                let mut unwritten = None;
                let if_free = |latest: Latest<'_>, ops: &mut Ops| {
                    if minter.are_all_free(latest)? {
                        return decide(latest, ops).map(Some);
                    }
                    unwritten = Some(std::mem::take(ops));
                    Ok(None)
                };
                let (receipt, decision) = waited(self.write(ops, durability, wait, if_free))?;
                if let Some(decision) = decision {
                    return Ok((receipt, decision));
                }
                *ops = unwritten.expect("there is no decision without it");
                minter.start_again(self.published().view().clone(), receipt.last());
            }
        })?;
        receipt.paused_until = pause;
        Ok((receipt, decision))
    }

    /// Commits and clears operations that come from another database. Their operands keep their
    /// times, and need no operator.
    pub fn commit_salvaged(&self, ops: &mut Ops) -> Result<()> {
        ops.has_new_operands = false;
        self.commit(ops, Durability::Deferred)?;
        ops.clear();
        Ok(())
    }

    /// The first half of [`Self::commit_if`]. `None` if it would have to wait and may not.
    #[inline]
    pub fn write<T>(
        &self,
        ops: &mut Ops,
        durability: Durability,
        wait: Wait<'_>,
        mut decide: impl FnMut(Latest<'_>, &mut Ops) -> Result<T>,
    ) -> Result<Option<Written<T>>> {
        let is_large = self.commits().needs_prebuilding(ops);
        if !wait.is_allowed() && (is_large || ops.encoded().len() > LONGEST_WITHOUT_WAIT) {
            return Ok(None);
        }
        let stopwatch = match durability {
            Durability::Synced => Some(Stopwatch::start()),
            Durability::Deferred => Stopwatch::sample(),
        };
        let _turn = is_large.then(|| self.commits().await_large_turn()).transpose()?;
        let mut prebuilt = is_large.then(|| Box::new(Prebuilt::new(ops)));
        let mut privileges = Privileges::default();
        let mut has_reclaimed = false;
        let mut spending = None;
        loop {
            let attempt =
                self.commits().write(ops, &mut prebuilt, durability, privileges, wait, &mut decide);
            let error = match attempt {
                Ok(Attempt::Written(mut receipt, decision)) => {
                    receipt.stopwatch = stopwatch.filter(|_| !ops.is_empty());
                    return Ok(Some((receipt, decision)));
                }
                Ok(Attempt::Busy) => return Ok(None),
                Ok(Attempt::Stalled(_)) if !wait.is_allowed() => return Ok(None),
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
                Err(error) => return Err(self.note_refusal(error)),
            };
            if !error.is_disk_full() || has_reclaimed {
                return Err(self.note_refusal(error));
            }
            if !wait.is_allowed() {
                return Ok(None);
            }
            has_reclaimed = true;
            privileges.skips_compaction = ops.only_deletes();
            // A sync, or a commit that has yet to decide, frees nothing.
            let is_delete = ops.only_deletes() && !ops.is_empty();
            let suspension = is_delete.then(|| self.suspend_history());
            let reclaimed = self.commits().stall(|| self.reclaim());
            spending = ops.only_deletes().then_some((reclaimed, suspension));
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

    /// Remembers why the database took no commit, if that was not the commit's own fault.
    #[cold]
    fn note_refusal(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::Io {
            *self.refusal.lock() = Some((self.commits().status().commits, error.clone()));
        }
        error
    }

    /// Why commits fail, if they do.
    pub fn write_error(&self) -> Option<Error> {
        let commits = self.commits().status().commits;
        let refusal = self.refusal.lock().clone().filter(|&(before, _)| before == commits);
        self.health().check_writable().err().or(refusal.map(|(_, error)| error))
    }

    pub fn can_finish_at_once(&self, receipt: &Receipt) -> bool {
        let has_pause = !receipt.delay.is_zero() || receipt.paused_until.is_some();
        !has_pause && receipt.to_fold.is_empty() && self.commits().is_durable_enough(receipt)
    }

    /// The second half of a commit: its sync, if it needs one, and any pause that it has earned.
    #[inline]
    pub fn finish<T>(&self, (receipt, decision): Written<T>) -> Result<T> {
        self.commits().finish(&receipt)?;
        if !receipt.to_fold.is_empty() {
            self.fold(receipt.to_fold);
        }
        if !receipt.delay.is_zero() {
            self.commits().stall(|| std::thread::sleep(receipt.delay));
        }
        if let Some(until) = receipt.paused_until {
            let pause = until.saturating_duration_since(Instant::now());
            self.commits().stall(|| std::thread::sleep(pause));
        }
        if let Some(stopwatch) = receipt.stopwatch {
            stopwatch.stop(&self.store().meters.commits);
        }
        Ok(decision)
    }

    /// Replaces the operands of some keys by the values that they lead to, where that pays.
    #[cold]
    fn fold(&self, keys: BTreeSet<(KeyspaceId, Vec<u8>)>) {
        for (space, key) in keys {
            // This changes nothing that a reader could tell, so nothing is lost if it fails.
            let _ = self.health().guarded(|| self.fold_if_due(space, &key));
        }
    }

    fn fold_if_due(&self, space: KeyspaceId, key: &[u8]) -> Result<()> {
        let (seq, view) = self.published().load();
        if !view.stack(space, seq)?.is_due_for_folding(key, self.clock().now())? {
            return Ok(());
        }
        drop(view);
        self.update(space, Durability::Deferred, |stack, ops| {
            let Some(found) = stack.get(key)? else { return Ok(()) };
            let Entry { kind, time, .. } = found.entry();
            ops.is_internal = true;
            found.with_value(|value| ops.write(space, key, Entry::plain(kind, time, value)))?
        })
    }
}
