//! Flush and compaction: the work that moves data into tables and down through the levels.

mod flush;
mod horizon;
mod output;
mod pick;
mod rewrite;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

pub(crate) use flush::{newest_table, place, write_memtables};
pub(crate) use horizon::Horizon;
pub(crate) use output::Output;
pub(crate) use pick::Effort;
use pick::{Job, Policy};
use rewrite::Rewrite;

use crate::engine::Engine;
use crate::env::clock::Timestamp;
use crate::env::parallel;
use crate::error::{Error, Result};
use crate::format::number::{KeyspaceId, Level};
use crate::key::order::{Direction, KeyRange};
use crate::read::{Merger, Stack, View};
use crate::table::{Draft, Table};
use crate::version::catalog::Space;
use crate::version::manifest::Manifest;
use crate::version::{Run, Version, beneath, tables};

/// How long a keyspace is left alone after its compaction failed, so that the others get theirs.
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// A job that has been run and not yet installed.
struct Done {
    space: KeyspaceId,
    job: Job,
    drafts: Vec<Draft>,
}

impl Engine {
    /// Runs the most urgent job, or several small ones. Returns whether there was any.
    pub fn compact_step(&self, effort: Effort) -> Result<bool> {
        let mut failed = match (self.compacting.try_lock(), effort) {
            (Some(failed), _) => failed,
            // The step that is running may be all that the writer needs.
            (None, Effort::Urgent) => {
                drop(self.compacting.lock());
                return Ok(true);
            }
            (None, _) => self.compacting.lock(),
        };
        self.check_writable()?;
        failed.retain(|_, retry_at| {
            matches!(effort, Effort::Busy | Effort::Idle) && Instant::now() < *retry_at
        });
        let (view, horizon, jobs) = self.choose_jobs(effort, |space| !failed.contains_key(&space));
        let (any, mut done, mut result) = (!jobs.is_empty(), Vec::new(), Ok(()));
        let run = |(space, job)| {
            let (keyspace, runs) = (view.catalog.require(space)?, view.version.runs(space));
            let horizon = horizon.for_keyspace(keyspace);
            Ok((space, self.guarded(|| self.run_job(keyspace, runs, job, horizon))))
        };
        for (space, outcome) in parallel::map(jobs, self.sizes().table_writers, run)? {
            match outcome {
                Ok(job) => done.push(job),
                Err(error) => {
                    failed.insert(space, Instant::now() + RETRY_AFTER);
                    result = result.and(Err(error));
                }
            }
        }
        drop(view);
        let installed = self.install(done);
        parking_lot::MutexGuard::unlock_fair(failed);
        result.and(installed).map(|()| any)
    }

    /// Picks at most one job for each keyspace, and reserves their ranges.
    fn choose_jobs(
        &self,
        effort: Effort,
        allowed: impl Fn(KeyspaceId) -> bool,
    ) -> (View, Horizon, Vec<(KeyspaceId, Job)>) {
        let mut files = self.files.lock();
        let writer = self.writer.0.lock();
        let view = self.published.view();
        let horizon = Horizon::of(self, &view);
        drop(writer);
        // The memtables are left out, so that a long job does not keep them alive.
        let view = View { memtables: Vec::new(), ..View::clone(&view) };

        let (table_len, top_runs) = (self.sizes().table, self.sizes().top_runs(view.catalog.len()));
        let pick = |space: &Space| {
            // A later time could drop what a retention that was lengthened since would keep.
            // One that was shortened counts only once a power cut can no longer undo that.
            let floor = |space: &Space| space.info.floor(|| horizon.now);
            let floor = floor(space).min(files.manifest.catalog.get(space.id).and_then(floor));
            let horizon = horizon.for_keyspace(space);
            let policy =
                Policy { effort, top_runs, table_len, horizon, floor, can_fold: space.can_fold() };
            Some((space.id, pick::pick(view.version.runs(space.id), &policy)?))
        };
        let mut jobs: Vec<_> =
            view.catalog.iter().filter(|space| allowed(space.id)).filter_map(pick).collect();
        jobs.sort_by(|a, b| b.1.urgency.total_cmp(&a.1.urgency));
        let mut bytes = 0;
        jobs.retain(|(_, job)| {
            let room = bytes < table_len;
            bytes += tables(&job.inputs).map(|table| table.file.len).sum::<u64>();
            room
        });
        files.reserved = jobs.iter().map(|(space, job)| (*space, job.span())).collect();
        (view, horizon, jobs)
    }

    fn run_job(
        &self,
        space: &Space,
        runs: &[Arc<Run>],
        mut job: Job,
        horizon: Timestamp,
    ) -> Result<Done> {
        let Some(level) = job.output else {
            return Ok(Done { space: space.id, job, drafts: Vec::new() });
        };
        let fences = spare_untouched(space, &mut job, self.sizes().table / 32)?;
        let seq = tables(&job.inputs).map(|table| table.summary.seq).max().unwrap_or_default();
        let model = tables(&job.inputs).max_by_key(|table| table.file.len);
        let rewrite = Rewrite {
            inputs: Stack::of_runs(space, &job.inputs),
            part: KeyRange::all(),
            beneath: beneath(runs, level),
            fences,
            horizon,
            relocate: &pick::sparse_blobs(runs, self.sizes().table / 128),
        };
        let drafts =
            rewrite.run(Output::new(&self.store, space, seq, model), || self.check_open())?;
        if !fits(&drafts, &job, runs) {
            let what = format!("a table of keyspace {:?} has keys out of order", space.info.name);
            return Err(Error::corrupt(&self.folder().dir, 0, what));
        }
        let (name, inputs) = (&space.info.name, tables(&job.inputs).count());
        log::debug!(
            "compacted {inputs} tables of {name:?} into {} at level {}",
            drafts.len(),
            level.0
        );
        Ok(Done { space: space.id, job, drafts })
    }

    fn install(&self, done: Vec<Done>) -> Result<()> {
        let mut files = self.files.lock();
        files.reserved.clear();
        if done.is_empty() {
            return Ok(());
        }
        let mut version = Version::clone(&files.manifest.version);
        // A flush may have recorded since that a keyspace was dropped.
        for Done { space, job, drafts } in
            done.into_iter().filter(|done| files.manifest.catalog.get(done.space).is_some())
        {
            let place = |draft: Draft| Some(draft.place(&self.store, job.output?));
            let added = drafts.into_iter().filter_map(place).collect::<Result<_>>()?;
            version.replace(space, &Vec::from_iter(tables(&job.inputs).cloned()), added);
        }
        let next = Manifest { version: Arc::new(version), ..files.manifest.clone() };
        self.amend(&mut files, next)?;
        self.show_tables(files, None);
        Ok(())
    }

    /// Moves all that has been committed so far to the bottom level.
    pub fn compact_all(&self) -> Result<()> {
        self.flush_all()?;
        let through = self.published.view().version.flushed;
        let effort = Effort::Full(through, self.folder().new_number());
        while self.compact_step(effort)? {}
        Ok(())
    }
}

/// Whether a job's new tables can join their level, as they always can if its inputs were sound.
fn fits(drafts: &[Draft], job: &Job, runs: &[Arc<Run>]) -> bool {
    let spans = drafts.iter().map(|draft| &draft.summary.span);
    let is_input = |table: &Arc<Table>| tables(&job.inputs).any(|input| Arc::ptr_eq(input, table));
    let joined = runs.iter().find(|run| Some(run.level) == job.output && run.level != Level::TOP);
    let is_free = |span| joined.is_none_or(|run| run.overlapping(span).iter().all(is_input));
    spans.clone().is_sorted_by(|a, b| a.end <= b.start)
        && spans.into_iter().all(|span| !span.is_empty() && is_free(span))
}

/// Takes out of a job the sizeable tables of its output level that the newer inputs pass over
/// without touching. Returns their starts, at which the new tables must be cut.
fn spare_untouched(space: &Space, job: &mut Job, min_len: u64) -> Result<Vec<Bytes>> {
    let several = job.inputs.len() > 1;
    let Some(target) = job.inputs.pop_if(|run| several && Some(run.level) == job.output) else {
        return Ok(Vec::new());
    };
    let newer = Stack::of_runs(space, &job.inputs);
    let (mut merger, ranges) = (Merger::new(&newer), newer.deleted_ranges()?);
    let (mut touched, mut fences) = (Vec::<Arc<Table>>::new(), Vec::new());
    for table in &target.tables {
        let span = table.span();
        merger.seek(&span.start, Direction::Forward)?;
        let next_range = ranges.get(ranges.partition_point(|range| range.end <= span.start));
        let next = merger.key().into_iter().chain(next_range.map(|range| &range.start[..])).min();
        if table.file.len < min_len || next.is_some_and(|key| key < &span.end[..]) {
            touched.push(table.clone());
        } else {
            fences.push(span.start.clone());
        }
    }
    drop(merger);
    job.inputs.extend(Run::new(touched));
    Ok(fences)
}
