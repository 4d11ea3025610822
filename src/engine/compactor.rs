//! Decides which keyspace is compacted next, runs the jobs, and applies their edits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{LogSupply, Parts};
use crate::compaction::{self, Effort, Job, Policy, Site, Sweep, heal, newest_table, reclaim};
use crate::env::lock::FairMutex;
use crate::env::parallel;
use crate::error::{Error, Result};
use crate::format::number::{FileNumber, KeyspaceId, Level};
use crate::key::order::KeyRange;
use crate::read::Horizon;
use crate::version::catalog::{Catalog, Space};
use crate::version::manifest::Manifest;
use crate::version::{Edit, beneath, tables};

/// How long a keyspace is left alone after its compaction failed, so that the others get theirs.
const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Compactor {
    /// Held for the whole of a step.
    schedule: FairMutex<Schedule>,
}

#[derive(Default)]
struct Schedule {
    /// When each keyspace whose compaction failed may be tried again.
    retry_at: BTreeMap<KeyspaceId, Instant>,
    /// The newest table of each keyspace, when nothing in its quarantine could heal.
    unhealed_at: BTreeMap<KeyspaceId, FileNumber>,
    /// The same, when nothing could be reclaimed.
    unreclaimed_at: BTreeMap<KeyspaceId, FileNumber>,
}

/// The state that jobs are chosen in. It has no memtables, so a long job keeps none alive.
struct Plan<'a> {
    parts: &'a Parts,
    effort: Effort,
    manifest: Arc<Manifest>,
    /// The keyspaces as they are now, which may be ahead of the manifest.
    catalog: Arc<Catalog>,
    horizon: Horizon,
}

/// What became of some jobs.
#[derive(Default)]
struct Outcome {
    /// Some were not done, for a reason that the next choice will take into account.
    must_choose_again: bool,
    failed: Vec<(KeyspaceId, Error)>,
}

impl Outcome {
    fn unless_failed(mut self) -> Result<Self> {
        self.failed.pop().map_or(Ok(self), |(_, error)| Err(error))
    }
}

impl Compactor {
    pub fn await_running(&self) {
        self.schedule.await_turns();
    }

    /// Whether the next step may pass over a keyspace whose compaction has failed.
    pub fn is_backing_off(&self) -> bool {
        !self.schedule.lock().retry_at.is_empty()
    }

    /// Runs the most urgent job, or several small ones. Returns whether there was any.
    pub fn step(&self, parts: &Parts, effort: Effort) -> Result<bool> {
        let mut schedule = match (self.schedule.try_lock(), effort) {
            (Some(schedule), _) => schedule,
            // The step that is running may be all that the writer needs.
            (None, Effort::Urgent) => {
                self.await_running();
                return Ok(true);
            }
            (None, _) => self.schedule.lock(),
        };
        let plan = Plan::new(parts, effort)?;
        let jobs = schedule.choose(&plan);
        if jobs.is_empty() {
            return Ok(false);
        }
        let failed = plan.run(jobs)?.failed;
        let retry_at = Instant::now() + RETRY_AFTER;
        schedule.retry_at.extend(failed.iter().map(|(space, _)| (*space, retry_at)));
        failed.into_iter().next().map_or(Ok(true), |(_, error)| Err(error))
    }

    /// Sweeps one range, or else everything. All that it is to cover must have been flushed. Damage
    /// that keeps it from a part is reported when the rest is done.
    pub fn sweep(
        &self,
        parts: &Parts,
        logs: &LogSupply,
        only: Option<&(KeyspaceId, KeyRange)>,
    ) -> Result<()> {
        // The view itself would keep every file that the sweep replaces.
        let catalog = parts.published.view().catalog.clone();
        let mut damage = None;
        for space in catalog.iter().map(|space| space.id) {
            let range = match only {
                None => Some(KeyRange::all()),
                Some((id, range)) => (*id == space).then(|| range.clone()),
            };
            damage = damage.or(self.sweep_keyspace(parts, logs, space, range)?);
        }
        damage.map_or(Ok(()), Err)
    }

    /// Returns the damage that has kept it from a part.
    fn sweep_keyspace(
        &self,
        parts: &Parts,
        logs: &LogSupply,
        space: KeyspaceId,
        range: Option<KeyRange>,
    ) -> Result<Option<Error>> {
        let mut schedule = self.schedule.lock();
        let mut sweep = {
            let manifest = parts.versions.manifest();
            let runs = manifest.version.runs(space);
            if range.is_some() {
                // A file may have been put back, or a device may have recovered.
                tables(runs).for_each(|table| table.forget_survey());
                schedule.unhealed_at.remove(&space);
            }
            Sweep::new(runs, range, parts.store.folder.new_number())
        };
        // Commits wait while the reserve is being spent, so that lasts for one job at a time.
        let mut spending = None;
        loop {
            let plan = Plan::new(parts, Effort::Sweep)?;
            let Some(site) = plan.catalog.get(space).map(|space| plan.site(space)) else {
                return Ok(None);
            };
            let mut advanced = sweep.clone();
            let job = match schedule.heal(site) {
                None => advanced.next(site)?,
                healing => healing,
            };
            let Some(job) = job else { return Ok(advanced.damage_in_the_way(site.runs)) };
            // Another compaction would only join the pieces again.
            let must_go_on = job.only_splits();
            match plan.run(vec![(space, job)]).and_then(Outcome::unless_failed) {
                Err(error) if error.is_disk_full() && spending.is_none() => {
                    spending = Some(logs.spend_reserve(parts));
                    continue;
                }
                Err(error) => return Err(error),
                Ok(outcome) if outcome.must_choose_again => {}
                Ok(_) => sweep = advanced,
            }
            spending = None;
            if !must_go_on {
                drop(schedule);
                schedule = self.schedule.lock();
            }
        }
    }
}

impl Schedule {
    /// At most one job for each keyspace, the most urgent first, until they add up to a table.
    fn choose(&mut self, plan: &Plan<'_>) -> Vec<(KeyspaceId, Job)> {
        let can_wait = matches!(plan.effort, Effort::Busy | Effort::Idle);
        self.retry_at.retain(|_, retry_at| Instant::now() < *retry_at);
        let mut jobs = Vec::new();
        for space in plan.manifest.version.trees.keys().filter_map(|&id| plan.catalog.get(id)) {
            if can_wait && self.retry_at.contains_key(&space.id) {
                continue;
            }
            let site = plan.site(space);
            let job = match plan.effort {
                Effort::Reclaim => compaction::pick(site).or_else(|| self.reclaim(site)),
                _ => self.heal(site).or_else(|| compaction::pick(site)),
            };
            jobs.extend(job.map(|job| (space.id, job)));
        }
        jobs.sort_by(|a, b| b.1.urgency.total_cmp(&a.1.urgency));
        let mut bytes = 0;
        jobs.retain(|(_, job)| {
            let has_room = bytes < plan.parts.store.sizes.table;
            bytes += job.input_bytes();
            has_room
        });
        jobs
    }

    fn reclaim(&mut self, site: Site<'_>) -> Option<Job> {
        let newest = newest_table(site.runs)?.id().0;
        let has_news = self.unreclaimed_at.remove(&site.space.id) != Some(newest);
        // What cannot be read is left to the other efforts.
        let job = reclaim::pick(site, has_news).ok()?;
        if job.is_none() {
            self.unreclaimed_at.insert(site.space.id, newest);
        }
        job
    }

    fn heal(&mut self, site: Site<'_>) -> Option<Job> {
        let newest = newest_table(site.runs)?.id().0;
        let job = heal::pick(site, self.unhealed_at.remove(&site.space.id) != Some(newest));
        if job.is_none() && !beneath(site.runs, Level::BOTTOM).is_empty() {
            self.unhealed_at.insert(site.space.id, newest);
        }
        job
    }
}

impl<'a> Plan<'a> {
    fn new(parts: &'a Parts, effort: Effort) -> Result<Self> {
        parts.health.check_writable()?;
        // In this order, every operand that the tables lack is in the memtables of the horizon.
        let cut = parts.commits.cut();
        let manifest = parts.versions.manifest();
        Ok(Self { parts, effort, manifest, catalog: cut.view.catalog, horizon: cut.horizon })
    }

    fn site<'s>(&'s self, space: &'s Space) -> Site<'s> {
        let store = &self.parts.store;
        let runs = self.manifest.version.runs(space.id);
        let table_len = store.sizes.table;
        let bytes: u64 = tables(runs).map(|table| table.file.len).sum();
        // A later time could drop what a retention that was lengthened since would keep.
        // One that was shortened counts only once a power cut can no longer undo that.
        let floor = |space: &Space| space.info.floor(|| self.horizon.vouched);
        let policy = Policy {
            effort: self.effort,
            top_runs: store.sizes.top_runs(self.catalog.len()),
            table_len,
            step_len: (bytes / 16).clamp(table_len, 8 * table_len),
            horizon: self.horizon.for_keyspace(space),
            floor: floor(space).min(self.manifest.catalog.get(space.id).and_then(floor)),
        };
        Site { store, space, runs, policy }
    }

    /// Runs jobs of different keyspaces side by side, and applies those that succeed.
    fn run(self, jobs: Vec<(KeyspaceId, Job)>) -> Result<Outcome> {
        let Parts { store, health, versions, .. } = self.parts;
        let spans = jobs.iter().map(|(space, job)| (*space, job.span())).collect();
        let Some(_reservation) = versions.reserve(spans, &self.manifest.version) else {
            return Ok(Outcome { must_choose_again: true, ..Outcome::default() });
        };
        let run = |(space, job): (KeyspaceId, Job)| {
            let site = self.site(self.catalog.require(space)?);
            let edits = health.guarded(|| job.clone().run(site, || health.check_open()));
            Ok((space, job.has_found_damage(), edits))
        };
        let mut edit = Edit::default();
        let mut outcome = Outcome::default();
        for (space, has_found_damage, edits) in parallel::map(jobs, store.sizes.table_writers, run)?
        {
            match edits {
                Ok(edits) => edit.trees.extend(edits.into_iter().map(|edit| (space, edit))),
                Err(error) if has_found_damage => {
                    log::error!("a compaction goes around damage: {error}");
                    outcome.must_choose_again = true;
                }
                Err(error) => outcome.failed.push((space, error)),
            }
        }
        drop(self.manifest);
        if !edit.trees.is_empty() {
            self.parts.apply(edit)?;
        }
        Ok(outcome)
    }
}
