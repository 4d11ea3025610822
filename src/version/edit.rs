//! A change to the manifest, as plain data.

use std::collections::HashMap;
use std::sync::Arc;

use super::catalog::Catalog;
use super::manifest::Manifest;
use super::{Gaps, IdLease, Kept, Target, Tree, TreeChange, Version, overlapping};
use crate::env::fs::{Name, StoredFile};
use crate::error::Result;
use crate::format::number::{FileNumber, KeyspaceId, Level, Seq};
use crate::key::order::KeyRange;
use crate::table::{Draft, Store, Table};
use crate::uid::Uid64;

/// What is not set stays as it is. The files that it adds must have been synced.
#[derive(Default)]
pub(crate) struct Edit {
    pub flushed: Option<Seq>,
    /// The keyspaces as of `flushed`. The tables of all others go.
    pub catalog: Option<Arc<Catalog>>,
    pub trees: Vec<(KeyspaceId, TreeEdit)>,
    /// Holds the new tables that have no file of their own.
    pub pack: Option<StoredFile>,
    pub added_log: Option<FileNumber>,
    pub removed_logs: Vec<FileNumber>,
    pub kept: Option<Vec<Kept>>,
    /// Goes with `flushed`.
    pub gaps: Option<Arc<Gaps>>,
    /// Ends a restore.
    pub finishes: bool,
    /// Records a clean close.
    pub sealed: Option<Seq>,
    pub id_leases: Option<Vec<IdLease>>,
    /// Leaves no trace of earlier edits, which name keys and keyspaces.
    pub erases_history: bool,
}

pub(crate) enum TreeEdit {
    /// Tables that are newer than all others.
    Add(Vec<Draft>),
    Replace {
        inputs: Vec<Arc<Table>>,
        outputs: Vec<Draft>,
        target: Target,
    },
    /// Packed copies take the places of the tables with these numbers.
    Repack(HashMap<FileNumber, Draft>),
    /// Tables whose indexes take too much memory give those up, and load thinner ones.
    ThinIndexes,
    Quarantine(Arc<Table>),
    /// A retention has deleted this key, and perhaps some before it.
    Expire(Uid64),
}

/// What it takes to turn drafts into tables.
struct Placing<'a> {
    store: &'a Arc<Store>,
    pack: Option<Arc<StoredFile>>,
    /// Where a running compaction will put tables. Sorted by keyspace.
    reserved: &'a [(KeyspaceId, KeyRange)],
}

impl Edit {
    /// What `manifest` becomes, and how its trees have changed. New tables get their names here.
    /// `reserved` are the ranges where a running compaction will put tables, sorted by keyspace.
    pub(super) fn applied_to(
        self,
        manifest: &Manifest,
        store: &Arc<Store>,
        reserved: &[(KeyspaceId, KeyRange)],
    ) -> Result<(Manifest, Vec<TreeChange>)> {
        let mut next = manifest.clone();
        if let Some(log) = self.added_log {
            next.logs.push(log);
            next.sealed = None;
        }
        next.logs.retain(|log| !self.removed_logs.contains(log));
        next.sealed = self.sealed.or(next.sealed);
        next.id_leases = self.id_leases.unwrap_or(next.id_leases);
        next.kept = self.kept.map_or(next.kept, Arc::from);
        next.is_unfinished &= !self.finishes;

        let mut changes = Vec::new();
        if self.flushed.is_some() || !self.trees.is_empty() {
            let version = Arc::make_mut(&mut next.version);
            version.generation.0 += 1;
            debug_assert!(self.flushed.is_none_or(|flushed| flushed >= version.flushed));
            version.flushed = self.flushed.unwrap_or(version.flushed);
            version.gaps = self.gaps.unwrap_or_else(|| version.gaps.clone());
            if let Some(catalog) = self.catalog.filter(|it| !Arc::ptr_eq(it, &next.catalog)) {
                changes = drop_trees(version, &catalog);
                next.catalog = catalog;
            }
            let placing = Placing::new(store, self.pack, reserved)?;
            // A flush may have recorded that a keyspace was dropped while its compaction ran.
            let exists = |(space, _): &(KeyspaceId, TreeEdit)| next.catalog.get(*space).is_some();
            for (space, edit) in self.trees.into_iter().filter(exists) {
                let mut tree = version.tree(space).cloned().unwrap_or_default();
                edit.apply(space, &mut tree, &placing)?;
                changes.push(version.set_tree(space, tree));
            }
        }
        next.record(store, &manifest.catalog, &changes, self.erases_history)?;
        Ok((next, changes))
    }

    /// Writes what `base` becomes as the first manifest of a folder that nobody else uses.
    pub fn write_over(self, base: &Manifest, store: &Arc<Store>) -> Result<()> {
        let (mut manifest, _) =
            Self { erases_history: true, ..self }.applied_to(base, store, &[])?;
        manifest.files().for_each(|file| file.set_obsolete(false));
        store.folder.sync()?;
        manifest.write(&store.folder)
    }
}

/// Removes the trees of the keyspaces that `catalog` lacks.
fn drop_trees(version: &mut Version, catalog: &Catalog) -> Vec<TreeChange> {
    let spaces = version.trees().map(|(space, _)| space);
    let dropped = Vec::from_iter(spaces.filter(|&space| catalog.get(space).is_none()));
    dropped.into_iter().map(|space| version.set_tree(space, Tree::default())).collect()
}

impl<'a> Placing<'a> {
    /// Names the pack. So the numbers of packs follow the order of their edits.
    fn new(
        store: &'a Arc<Store>,
        mut pack: Option<StoredFile>,
        reserved: &'a [(KeyspaceId, KeyRange)],
    ) -> Result<Self> {
        if let Some(pack) = &mut pack {
            pack.rename(Name::Pack(store.folder.new_number()))?;
        }
        Ok(Self { store, pack: pack.map(Arc::new), reserved })
    }

    fn place(&self, draft: Draft, level: Level) -> Result<Arc<Table>> {
        draft.place(self.store, level, self.pack.as_ref())
    }

    fn place_all(&self, drafts: Vec<Draft>, level: Level) -> Result<Vec<Arc<Table>>> {
        drafts.into_iter().map(|draft| self.place(draft, level)).collect()
    }

    fn is_reserved(&self, space: KeyspaceId, span: &KeyRange) -> bool {
        let from = self.reserved.partition_point(|(other, _)| *other < space);
        let mut own = self.reserved[from..].iter().take_while(|(other, _)| *other == space);
        own.any(|(_, range)| range.overlaps(span))
    }
}

impl TreeEdit {
    fn apply(self, space: KeyspaceId, tree: &mut Tree, placing: &Placing<'_>) -> Result<()> {
        match self {
            // What overlaps nothing goes to the bottom, so ascending keys are written only once.
            // A pack has been written already, and says that its tables are for the top.
            Self::Add(drafts) => {
                let can_sink = |draft: &Draft| {
                    let span = &draft.summary.span;
                    !draft.is_packed()
                        && overlapping(&tree.runs, span).next().is_none()
                        && !placing.is_reserved(space, span)
                };
                let (sinking, rest): (Vec<_>, _) = drafts.into_iter().partition(can_sink);
                for (drafts, level) in [(sinking, Level::BOTTOM), (rest, Level::TOP)] {
                    if !drafts.is_empty() {
                        tree.replace(&[], placing.place_all(drafts, level)?, Target::Level(level));
                    }
                }
            }
            Self::Replace { inputs, outputs, target } => {
                let level = target.level(&tree.runs, &inputs);
                tree.replace(&inputs, placing.place_all(outputs, level)?, target);
            }
            Self::Repack(copies) => {
                let place = |(number, copy)| Ok((number, placing.place(copy, Level::TOP)?));
                let mut copies =
                    copies.into_iter().map(place).collect::<Result<HashMap<_, _>>>()?;
                tree.swap(|table| copies.remove(&table.id.number));
            }
            Self::ThinIndexes => {
                tree.swap(|table| table.has_oversized_index().then(|| table.unloaded().into()))
            }
            Self::Quarantine(table) => {
                if !tree.quarantine(&table) {
                    return Err(table.file.corrupt(0, "too many damaged tables lie beneath it"));
                }
            }
            Self::Expire(key) => tree.expired_through = tree.expired_through.max(Some(key)),
        }
        Ok(())
    }
}
