//! The write path. Every change but a bulk load is a commit, and every commit comes through here:
//! lock, decide, make room, log, apply, unlock, sync if asked, reveal.

mod ids;
mod room;

use std::collections::BTreeSet;
use std::time::Duration;

use room::Obstacle;

use crate::engine::{Durability, Engine, Writer};
use crate::error::{Error, Result};
use crate::format::entry::{Entry, Kind};
use crate::format::number::{KeyspaceId, Seq};
use crate::format::ops::{self, Code, Ops};
use crate::read::{Skipped, Stack};

/// Why a commit's decision was not made.
enum Halt {
    Error(Error),
    /// It is to be tried again once this is out of the way.
    Obstacle(Obstacle),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Engine {
    /// Commits `ops` as one atomic step.
    ///
    /// `decide` runs under the writer's lock, where it sees every earlier commit and may change or
    /// clear `ops`. It runs again if the lock had to be let go. Its result is returned only when all
    /// that it could see is visible to readers.
    #[inline]
    pub fn commit<T>(
        &self,
        ops: &mut Ops,
        durability: Durability,
        mut decide: impl FnMut(&mut Ops, &mut Writer) -> Result<T>,
    ) -> Result<T> {
        self.commit_when_able(ops, durability, |ops, writer| Ok(decide(ops, writer)?))
    }

    #[inline]
    fn commit_when_able<T>(
        &self,
        ops: &mut Ops,
        durability: Durability,
        mut decide: impl FnMut(&mut Ops, &mut Writer) -> Result<T, Halt>,
    ) -> Result<T> {
        self.check_open()?;
        let mut has_flushed = false;
        let (mut writer, decision) = loop {
            let mut writer = self.writer.0.lock();
            self.check_writable()?;
            let decided = match writer.obstacle() {
                Some(obstacle) => Err(Halt::Obstacle(obstacle)),
                None => decide(ops, &mut writer),
            };
            let obstacle = match decided {
                Ok(decision) => match self.make_room(&mut writer, ops, has_flushed)? {
                    Some(obstacle) => obstacle,
                    None => break (writer, decision),
                },
                Err(Halt::Obstacle(obstacle)) => obstacle,
                Err(Halt::Error(error)) => return Err(error),
            };
            drop(writer);
            has_flushed |= matches!(obstacle, Obstacle::FlushAll);
            self.remove(obstacle)?;
        };
        let (mut to_fold, mut delay) = (BTreeSet::new(), Duration::ZERO);
        if !ops.is_empty() {
            self.write(&mut writer, ops, durability, &mut to_fold)?;
            delay = self.back_pressure(&mut writer);
        }
        let last = writer.last;
        let must_be_durable =
            if durability == Durability::Synced { last } else { writer.last_synced };
        drop(writer);

        self.await_durable(must_be_durable)?;
        self.published.reveal(last);
        if !to_fold.is_empty() || !delay.is_zero() {
            self.after_commit(to_fold, delay);
        }
        Ok(decision)
    }

    pub fn commit_as_is(&self, ops: &mut Ops, durability: Durability) -> Result<()> {
        self.commit(ops, durability, |_, _| Ok(()))
    }

    /// Commits and clears operations that come from another database. Their operands keep their
    /// times, and need no operator.
    pub fn restore(&self, ops: &mut Ops) -> Result<()> {
        ops.has_new_operands = false;
        self.commit_as_is(ops, Durability::Deferred)?;
        ops.clear();
        Ok(())
    }

    /// Records a series of dead entries that a reader met, unless that would mean waiting.
    #[cold]
    pub fn note_skipped(&self, space: KeyspaceId, skipped: Skipped) {
        if let Some(writer) = self.writer.0.try_lock().filter(|writer| !writer.paused) {
            let view = self.published.view();
            // A gap is only a shortcut, and readers will meet the same error for themselves.
            let _ = view
                .stack(space, writer.last)
                .and_then(|latest| skipped.record(latest, self.clock.now()));
        }
    }

    /// Commits what `decide` makes of a keyspace's latest state.
    pub fn update<T>(
        &self,
        space: KeyspaceId,
        durability: Durability,
        mut decide: impl FnMut(Stack<'_>, &mut Ops) -> Result<T>,
    ) -> Result<T> {
        Ops::with_scratch(|ops| {
            self.commit(ops, durability, |ops, writer| {
                ops.clear();
                decide(self.published.view().stack(space, writer.last)?, ops)
            })
        })
    }

    fn write(
        &self,
        writer: &mut Writer,
        ops: &mut Ops,
        durability: Durability,
        to_fold: &mut BTreeSet<(KeyspaceId, Vec<u8>)>,
    ) -> Result<()> {
        for op in ops::decode(ops.encoded()).filter(|op| op.code != Code::Define) {
            let space = writer.catalog.require(op.space)?;
            if ops.has_new_operands && op.is_operand() {
                space.operator()?;
            }
            if op.code == Code::Write
                && space.gaps.exist()
                && Entry::decode(op.body).kind != Kind::Delete
            {
                space.gaps.fill(op.key);
            }
        }
        if ops.has_new_operands {
            let now = self.clock.now();
            ops.patch_writes(|_, payload| {
                if Entry::decode(payload).kind == Kind::Operand {
                    Entry::restamp(payload, now);
                }
                Ok::<_, Error>(())
            })?;
        }
        self.log(writer, ops, durability)?;
        writer.apply(ops.encoded(), (&self.published, &self.config.operators), |space, key| {
            to_fold.insert((space, key.to_vec()));
        });
        if durability == Durability::Synced {
            writer.last_synced = writer.last;
        }
        Ok(())
    }

    #[inline]
    fn log(&self, writer: &mut Writer, ops: &mut Ops, durability: Durability) -> Result<()> {
        let seqs = (writer.last.plus(1), self.sync.durable());
        let log = writer.logs.current.as_mut().expect("room was made");
        let appended = log.append(self.folder(), ops, seqs, durability == Durability::Synced);
        writer.logged += ops.record().len() as u64;
        appended.map_err(|error| self.abandon_logs(writer, error))
    }

    /// A record whose write failed may be intact all the same, and a replay would take it for the
    /// next commit, which has the same number. So no commit follows until the log is gone.
    #[cold]
    fn abandon_logs(&self, writer: &mut Writer, error: Error) -> Error {
        writer.recovering = true;
        writer.seal_all(&self.published);
        self.fail_unless_full(error)
    }

    #[cold]
    fn after_commit(&self, to_fold: BTreeSet<(KeyspaceId, Vec<u8>)>, delay: Duration) {
        for (space, key) in to_fold {
            // This changes nothing that a reader could tell, so nothing is lost if it fails.
            let fold = || {
                self.update(space, Durability::Deferred, |stack, ops| match stack.get(&key)? {
                    Some(found) => {
                        let Entry { kind, time, .. } = found.entry();
                        found.with_value(|value| {
                            ops.write(space, &key, Entry::plain(kind, time, value))
                        })?
                    }
                    None => Ok(()),
                })
            };
            let _ = self.guarded(fold);
        }
        if !delay.is_zero() {
            self.stall(|| std::thread::sleep(delay));
        }
    }

    /// Returns once `seq` survives a power cut, syncing the logs if need be.
    #[inline]
    pub fn await_durable(&self, seq: Seq) -> Result<()> {
        if self.sync.durable() >= seq {
            Ok(())
        } else {
            self.sync.await_durable(seq, || self.sync_logs())
        }
    }

    fn sync_logs(&self) -> Result<Seq> {
        // A failed sync may have dropped the pages, and a second one would then succeed falsely.
        self.check_healthy()?;
        let writer = self.writer.0.lock();
        let (last, durable) = (writer.last, self.sync.durable());
        let logs = writer.logs.retired.iter().flat_map(|log| &log.open).chain(&writer.logs.current);
        let unsynced: Vec<_> =
            logs.filter(|log| log.last > durable).map(|log| log.file.clone()).collect();
        drop(writer);
        unsynced
            .iter()
            .try_for_each(|log| log.sync(self.folder()))
            .map_err(|error| self.fail(error))?;
        Ok(last)
    }
}
