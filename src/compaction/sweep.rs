//! The compaction that a user asks for: a series of bounded jobs, after which no file holds anything
//! of a range that was dead when they began.
//!
//! Other compactions run in between. They only move data down, so one pass over the levels from the
//! top finds all of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::job::{Action, Changes, Job, Site, bytes_of};
use super::pick::{blob_usage, empty_top, first_step, next_overlapped, push_down};
use crate::error::{Error, Result};
use crate::format::number::{FileNumber, Level, Seq};
use crate::key::order::KeyRange;
use crate::table::Table;
use crate::table::blob::may_hold_garbage;
use crate::version::{Run, beneath, overlapping, tables, top_runs};

#[derive(Clone)]
pub(crate) struct Sweep {
    /// What was asked for, if anything. Tables of format 1 are rewritten in any case, since their
    /// symbols may have been learnt from any keyspace.
    asked: Option<KeyRange>,
    /// The same, widened so that no key that is being erased becomes the edge of a table.
    range: KeyRange,
    /// Tables with a salt from this number on were written after the sweep began.
    began: FileNumber,
    phase: Phase,
}

#[derive(Clone)]
enum Phase {
    /// The tables of the top level that reflect no later operation are yet to move down.
    EmptyTop(Seq),
    /// The tables of `level` that end after `from` are yet to move down.
    Push { level: Level, from: Bytes },
    /// Rewrites the tables that hold something dead without a newer entry saying so.
    Purge,
    /// Moves the live values out of these blob files, a few files at a time. Each has its live bytes.
    Relocate { blobs: Vec<(FileNumber, u64)>, done: usize },
}

impl Sweep {
    /// No flush or compaction from before `began` may still be running.
    pub fn new(runs: &[Arc<Run>], asked: Option<KeyRange>, began: FileNumber) -> Self {
        let nothing = KeyRange { start: Bytes::new(), end: Bytes::new() };
        let range = asked.as_ref().map_or(nothing, |asked| widen(asked, runs));
        let newest = tables(top_runs(runs)).map(|table| table.summary.seq).max();
        Self { asked, range, began, phase: Phase::EmptyTop(newest.unwrap_or_default()) }
    }

    /// The next job, which is taken to succeed.
    pub fn next(&mut self, site: Site<'_>) -> Result<Option<Job>> {
        let live = site.above_quarantine();
        loop {
            let job = match self.phase.clone() {
                Phase::EmptyTop(through) => self.empty_top(site, live, through),
                Phase::Push { level, from } => self.push(site, live, level, from),
                Phase::Purge => {
                    let job =
                        find_table(live, Changes::default(), |table| self.is_stale(site, table));
                    if job.is_none() {
                        self.phase =
                            Phase::Relocate { blobs: self.blobs_with_garbage(site.runs)?, done: 0 };
                    }
                    job
                }
                Phase::Relocate { blobs, done } if done == blobs.len() => return Ok(None),
                Phase::Relocate { blobs, done } => {
                    let relocate = numbers(first_step(&blobs[done..], &site.policy));
                    let changes = Changes { relocate: relocate.clone(), ..Changes::default() };
                    let job = find_table(live, changes, |table| table.summary.uses_any(&relocate));
                    if job.is_none() {
                        self.phase = Phase::Relocate { blobs, done: done + relocate.len() };
                    }
                    job
                }
            };
            if job.is_some() {
                return Ok(job);
            }
        }
    }

    /// Once there is no next job: the damage that keeps in quarantine a table that was to go.
    pub fn damage_in_the_way(&self, runs: &[Arc<Run>]) -> Option<Error> {
        let Phase::Relocate { blobs, .. } = &self.phase else { return None };
        let relocate = &numbers(blobs);
        let is_asked = |table: &Table| self.asked.iter().any(|asked| table.span().overlaps(asked));
        let quarantine = beneath(runs, Level::BOTTOM);
        let was_to_go = tables(quarantine).find(|table| {
            is_asked(table) || has_foreign_symbols(table) || table.summary.uses_any(relocate)
        })?;
        let damaged = overlapping(quarantine, was_to_go.span()).chain(tables(quarantine));
        damaged.filter(|table| table.is_damaged()).find_map(|table| table.survey().first_error())
    }

    /// An estimate: each level in the range merges with what it overlaps of the next.
    pub fn bytes_left(&self, runs: &[Arc<Run>]) -> u64 {
        let from = match &self.phase {
            Phase::EmptyTop(_) => Level::TOP,
            Phase::Push { level, .. } => *level,
            Phase::Purge => return 0,
            Phase::Relocate { blobs, done } => {
                return blobs[*done..].iter().map(|(_, used)| used).sum();
            }
        };
        let mut moving = Vec::<&Arc<Table>>::new();
        let mut left = 0;
        for run in runs.iter().filter(|run| (from..=Level::BOTTOM).contains(&run.level)) {
            let span = KeyRange::hull(moving.iter().map(|table| table.span()));
            if let Some(span) = span.filter(|_| run.level > Level::TOP) {
                left += bytes_of(moving.iter().copied()) + bytes_of(run.overlapping(&span));
            }
            if run.level < Level::BOTTOM {
                moving.extend(run.overlapping(&self.range));
            }
        }
        left.max(bytes_of(moving))
    }

    fn empty_top(&mut self, site: Site<'_>, live: &[Arc<Run>], through: Seq) -> Option<Job> {
        let is_wanted = |table: &Arc<Table>| self.holds(table) || has_foreign_symbols(table);
        if tables(top_runs(live)).filter(|table| table.summary.seq <= through).any(is_wanted) {
            return empty_top(live, &site.policy);
        }
        self.phase = self.push_phase(Level(1));
        None
    }

    fn holds(&self, table: &Table) -> bool {
        table.span().overlaps(&self.range)
    }

    fn push_phase(&self, level: Level) -> Phase {
        match level < Level::BOTTOM {
            true => Phase::Push { level, from: self.range.start.clone() },
            false => Phase::Purge,
        }
    }

    /// Moves the level's next table down, or first cuts it into pieces that are cheap to move.
    fn push(
        &mut self,
        site: Site<'_>,
        live: &[Arc<Run>],
        level: Level,
        from: Bytes,
    ) -> Option<Job> {
        let rest = KeyRange { start: from, end: self.range.end.clone() };
        let run = live.iter().find(|run| run.level == level && !rest.is_empty());
        let Some((run, table)) = run.and_then(|run| Some((run, run.overlapping(&rest).first()?)))
        else {
            self.phase = self.push_phase(Level(level.0 + 1));
            return None;
        };
        let split_keys = self.split_keys(table, next_overlapped(live, table), site.policy.step_len);
        if !split_keys.is_empty() {
            return Some(Job::on(
                run,
                table,
                Action::Rewrite(Changes { split_keys, ..Changes::default() }),
            ));
        }
        self.phase = Phase::Push { level, from: table.span().end.clone() };
        push_down(live, table)
    }

    /// The edges of the range within `table`, and keys between which `step_len` bytes lie under it.
    fn split_keys(&self, table: &Table, under: Option<&Arc<Run>>, step_len: u64) -> Vec<Bytes> {
        let span = table.span();
        let mut keys = vec![self.range.start.clone()];
        let mut bytes = 0;
        for older in under.map_or(&[][..], |run| run.overlapping(&span.intersection(&self.range))) {
            if bytes >= step_len {
                keys.push(older.span().start.clone());
                bytes = 0;
            }
            bytes += older.file.len;
        }
        keys.push(self.range.end.clone());
        keys.retain(|key| span.start < key && *key < span.end);
        keys
    }

    fn is_stale(&self, site: Site<'_>, table: &Table) -> bool {
        let summary = &table.summary;
        if has_foreign_symbols(table) {
            return true;
        }
        if table.id.level != Level::BOTTOM || !self.holds(table) {
            return false;
        }
        let Some(census) = summary.census else { return true };
        let quarantine = beneath(site.runs, Level::BOTTOM);
        let has_idle_tombstones =
            summary.deleted_bytes > 0 && overlapping(quarantine, table.span()).next().is_none();
        let has_expired = census.first_expiry.is_some_and(|time| time <= site.policy.horizon)
            || site.policy.floor.is_some_and(|floor| summary.span.start < floor[..]);
        // A process that lacked the merge operator, such as the tool, may have written it.
        let may_fold = census.has_unmerged && site.space.can_fold();
        has_idle_tombstones
            || table.file.salt < self.began
                && (has_expired || may_fold || site.space.filter.is_some())
    }

    /// Sorted.
    fn blobs_with_garbage(&self, runs: &[Arc<Run>]) -> Result<Vec<(FileNumber, u64)>> {
        let Some(asked) = &self.asked else { return Ok(Vec::new()) };
        // After a merge that was cut short, two runs point to the same values. So only one run counts.
        let mut usage = BTreeMap::new();
        for (number, (file, used)) in runs.chunks(1).flat_map(blob_usage) {
            let (_, most_used) = usage.entry(number).or_insert((file, 0));
            *most_used = used.max(*most_used);
        }
        let mut found = Vec::new();
        for (number, (file, used)) in usage {
            if may_hold_garbage(file, used, asked)? {
                found.push((number, used));
            }
        }
        Ok(found)
    }
}

/// Out to the starts of the bottom level's tables on either side, which are keys that stay.
fn widen(asked: &KeyRange, runs: &[Arc<Run>]) -> KeyRange {
    let bottom = runs.iter().filter(|run| run.level == Level::BOTTOM).flat_map(|run| &run.tables);
    let starts = bottom.map(|table| &table.span().start);
    let all = KeyRange::all();
    KeyRange {
        start: starts.clone().rfind(|start| **start < asked.start).unwrap_or(&all.start).clone(),
        end: starts.clone().find(|start| **start > asked.end).unwrap_or(&all.end).clone(),
    }
}

fn numbers(blobs: &[(FileNumber, u64)]) -> Vec<FileNumber> {
    blobs.iter().map(|&(number, _)| number).collect()
}

fn has_foreign_symbols(table: &Table) -> bool {
    table.summary.census.is_none() && !table.meta().is_ok_and(|meta| meta.symbols.is_none())
}

fn find_table(runs: &[Arc<Run>], changes: Changes, wanted: impl Fn(&Table) -> bool) -> Option<Job> {
    let (run, table) =
        runs.iter().find_map(|run| Some((run, run.tables.iter().find(|table| wanted(table))?)))?;
    Some(Job::on(run, table, Action::Rewrite(changes)))
}
