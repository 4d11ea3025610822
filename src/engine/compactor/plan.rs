//! The state in which jobs are chosen, and running them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use crate::compaction::{Effort, Job, Policy, Site, repack};
use crate::engine::Parts;
use crate::env::fs::Name;
use crate::env::parallel;
use crate::env::sizes::Sizes;
use crate::error::{Error, Result};
use crate::format::number::KeyspaceId;
use crate::read::Horizon;
use crate::table::pack::PackWriter;
use crate::version::catalog::{Catalog, Space};
use crate::version::manifest::Manifest;
use crate::version::{Edit, Tree, TreeEdit, Version, tables};

/// It has no memtables, so a long job keeps none alive.
pub(super) struct Plan<'a> {
    parts: &'a Parts,
    pub effort: Effort,
    /// A call of `compact` is under way.
    pub is_beside_a_tour: bool,
    manifest: Arc<Manifest>,
    /// The keyspaces as they are now, which may be ahead of the manifest.
    catalog: Arc<Catalog>,
    horizon: Horizon,
}

/// What became of some jobs.
#[derive(Default)]
pub(super) struct Outcome {
    /// The keyspaces whose jobs are not done, or not all of them.
    pub undone: BTreeSet<KeyspaceId>,
    /// Those of them for which the next choice will not know better.
    pub failed: BTreeMap<KeyspaceId, Error>,
}

impl<'a> Plan<'a> {
    pub fn new(parts: &'a Parts, effort: Effort) -> Result<Self> {
        parts.health.check_writable()?;
        // In this order, every operand that the tables lack is in the memtables of the horizon.
        let cut = parts.commits.cut();
        let manifest = parts.versions.manifest();
        Ok(Self {
            parts,
            effort,
            is_beside_a_tour: false,
            manifest,
            catalog: cut.view.catalog,
            horizon: cut.horizon,
        })
    }

    pub fn version(&self) -> &Version {
        &self.manifest.version
    }

    pub fn sizes(&self) -> &Sizes {
        &self.parts.store.sizes
    }

    pub fn may_pack(&self) -> bool {
        self.catalog.len() >= self.sizes().packing_keyspaces
    }

    /// The keyspaces that have tables.
    pub fn sites(&self) -> impl Iterator<Item = Site<'_>> {
        let trees = self.version().trees();
        trees.filter_map(|(space, tree)| Some(self.site_of(self.catalog.get(space)?, tree)))
    }

    pub fn site(&self, space: KeyspaceId) -> Option<Site<'_>> {
        Some(self.site_of(self.catalog.get(space)?, self.version().tree(space)?))
    }

    fn site_of<'s>(&'s self, space: &'s Space, tree: &'s Tree) -> Site<'s> {
        // A later time could drop what a retention that was lengthened since would keep.
        // One that was shortened counts only once a power cut can no longer undo that.
        let floor = |space: &Space| space.info.floor(|| self.horizon.vouched);
        let durable_floor = || self.manifest.catalog.get(space.id).and_then(floor);
        let policy = Policy {
            horizon: self.horizon.for_keyspace(space),
            floor: floor(space).and_then(|floor| Some(floor.min(durable_floor()?))),
            is_beside_a_sweep: self.is_beside_a_tour,
            ..Policy::new(self.effort, self.sizes(), self.catalog.len(), &tree.runs)
        };
        Site {
            store: &self.parts.store,
            version: self.version(),
            space,
            runs: &tree.runs,
            generation: tree.generation,
            policy,
        }
    }

    /// Runs jobs of different keyspaces, and applies those that succeed. A long job takes several
    /// edits, so that the tables that it has replaced go as it proceeds.
    pub fn run(mut self, jobs: Vec<(KeyspaceId, Job)>) -> Result<Outcome> {
        let parts = self.parts;
        let effort = self.effort;
        let mut outcome = Outcome::default();
        let spans = jobs.iter().map(|(space, job)| (*space, job.span())).collect();
        let Some(_reservation) = parts.versions.reserve(spans, self.version()) else {
            outcome.undone.extend(jobs.iter().map(|(space, _)| space));
            return Ok(outcome);
        };
        let mut slices = VecDeque::new();
        for (space, job) in jobs {
            slices.extend(job.slices(self.sizes().table).into_iter().map(|slice| (space, slice)));
        }
        loop {
            let step_len = self.sizes().compaction_step(self.version().weight());
            self.run_together(take_front(&mut slices, step_len), &mut outcome)?;
            slices.retain(|(space, _)| !outcome.undone.contains(space));
            if slices.is_empty() {
                return Ok(outcome);
            }
            self = Self::new(parts, effort)?;
        }
    }

    fn run_together(self, slices: Vec<(KeyspaceId, Job)>, outcome: &mut Outcome) -> Result<()> {
        let Parts { store, health, .. } = self.parts;
        let pack = PackWriter::new(store);
        let run = |(space, slice): (KeyspaceId, Job)| {
            // Its keyspace has been dropped since an earlier slice.
            let Some(site) = self.site(space) else { return Ok((space, false, Ok(Vec::new()))) };
            let edits = health.guarded(|| slice.run(site, &pack, || health.check_open()));
            let has_found_damage = edits.is_err() && slice.has_found_damage();
            Ok((space, has_found_damage, edits))
        };
        let mut trees = Vec::new();
        for (space, has_found_damage, edits) in parallel::map(slices, self.threads(), run)? {
            match edits {
                Ok(edits) => trees.extend(edits.into_iter().map(|edit| (space, edit))),
                Err(error) => outcome.note_failure(space, error, has_found_damage),
            }
        }
        // The last slice of a job removes tables that the others have yet to replace.
        trees.retain(|(space, _)| !outcome.undone.contains(space));
        if trees.is_empty() {
            return Ok(());
        }
        self.apply(Edit { trees, pack: pack.finish()?, ..Edit::default() })
    }

    /// While commits go on, a core is left to them and to the flushes.
    fn threads(&self) -> usize {
        let spare_cores = parallel::cores() - usize::from(self.effort == Effort::Busy);
        self.sizes().table_writers.min(spare_cores)
    }

    /// Copies the live tables of some files to one new pack.
    pub fn repack(self, files: &BTreeSet<Name>) -> Result<()> {
        let edit = repack::run(&self.parts.store, self.version(), files)?;
        self.apply(edit)
    }

    /// Makes room for the indexes of new tables, at the expense of those from when there was less data.
    pub fn thin_indexes(self) -> Result<()> {
        let can_wait = matches!(self.effort, Effort::Reclaim | Effort::Urgent);
        if can_wait || !self.sizes().are_indexes_crowded(&self.parts.store.memory) {
            return Ok(());
        }
        let is_oversized =
            |tree: &Tree| tables(&tree.runs).any(|table| table.has_oversized_index());
        let crowded = self.version().trees().filter(|(_, tree)| is_oversized(tree));
        let trees = Vec::from_iter(crowded.map(|(space, _)| (space, TreeEdit::ThinIndexes)));
        if trees.is_empty() { Ok(()) } else { self.apply(Edit { trees, ..Edit::default() }) }
    }

    /// Lets go of the tables first, so that those that the edit replaces are deleted at once.
    fn apply(self, edit: Edit) -> Result<()> {
        drop(self.manifest);
        self.parts.apply(edit)
    }
}

impl Outcome {
    fn note_failure(&mut self, space: KeyspaceId, error: Error, has_found_damage: bool) {
        self.undone.insert(space);
        if has_found_damage {
            log::error!("a compaction goes around damage: {error}");
        } else {
            self.failed.insert(space, error);
        }
    }
}

/// The first slices, until they write `len` bytes.
fn take_front(slices: &mut VecDeque<(KeyspaceId, Job)>, len: u64) -> Vec<(KeyspaceId, Job)> {
    let mut taken = Vec::new();
    let mut bytes = 0;
    while let Some((space, slice)) = slices.pop_front_if(|_| bytes < len) {
        bytes += slice.output_bytes();
        taken.push((space, slice));
    }
    taken
}
