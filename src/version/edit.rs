//! A change to the manifest, as plain data.

use std::sync::Arc;

use super::catalog::Catalog;
use super::manifest::Manifest;
use super::{IdLease, Target, Tree, overlapping};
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
    pub added_log: Option<FileNumber>,
    pub removed_logs: Vec<FileNumber>,
    /// Records a clean close.
    pub sealed: Option<Seq>,
    pub id_leases: Option<Vec<IdLease>>,
}

pub(crate) enum TreeEdit {
    /// Tables that are newer than all others.
    Add(Vec<Draft>),
    Replace {
        inputs: Vec<Arc<Table>>,
        outputs: Vec<Draft>,
        target: Target,
    },
    Quarantine(Arc<Table>),
    /// A retention has deleted this key, and perhaps some before it.
    Expire(Uid64),
}

impl Edit {
    /// What `manifest` becomes. New tables get their names here. `reserved` are the ranges where a
    /// running compaction will put tables.
    pub fn applied_to(
        self,
        manifest: &Manifest,
        store: &Arc<Store>,
        reserved: &[(KeyspaceId, KeyRange)],
    ) -> Result<Manifest> {
        let mut next = manifest.clone();
        if let Some(log) = self.added_log {
            next.logs.push(log);
            next.sealed = None;
        }
        next.logs.retain(|log| !self.removed_logs.contains(log));
        next.sealed = self.sealed.or(next.sealed);
        next.id_leases = self.id_leases.unwrap_or(next.id_leases);
        if self.flushed.is_none() && self.trees.is_empty() {
            return Ok(next);
        }

        let version = Arc::make_mut(&mut next.version);
        version.generation.0 += 1;
        debug_assert!(self.flushed.is_none_or(|flushed| flushed >= version.flushed));
        version.flushed = self.flushed.unwrap_or(version.flushed);
        if let Some(catalog) = self.catalog {
            version.trees.retain(|&space, _| catalog.get(space).is_some());
            next.catalog = catalog;
        }
        // A flush may have recorded that a keyspace was dropped while its compaction ran.
        for (space, edit) in
            self.trees.into_iter().filter(|(id, _)| next.catalog.get(*id).is_some())
        {
            let tree = version.trees.entry(space).or_default();
            let is_reserved =
                |span: &KeyRange| reserved.iter().any(|(id, it)| *id == space && it.overlaps(span));
            edit.apply(tree, store, is_reserved)?;
            if tree.is_empty() {
                version.trees.remove(&space);
            }
        }
        Ok(next)
    }
}

impl TreeEdit {
    fn apply(
        self,
        tree: &mut Tree,
        store: &Arc<Store>,
        is_reserved: impl Fn(&KeyRange) -> bool,
    ) -> Result<()> {
        let place = |drafts: Vec<Draft>, level| -> Result<Vec<_>> {
            drafts.into_iter().map(|draft| draft.place(store, level)).collect()
        };
        match self {
            // What overlaps nothing goes to the bottom, so ascending keys are written only once.
            Self::Add(drafts) => {
                let is_free = |draft: &Draft| {
                    let span = &draft.summary.span;
                    overlapping(&tree.runs, span).next().is_none() && !is_reserved(span)
                };
                let (free, rest) = drafts.into_iter().partition(is_free);
                for (drafts, level) in [(free, Level::BOTTOM), (rest, Level::TOP)] {
                    tree.replace(&[], place(drafts, level)?, Target::Level(level));
                }
            }
            Self::Replace { inputs, outputs, target } => {
                let level = match target {
                    Target::Level(level) => level,
                    Target::InPlace => tree.runs[Tree::position(&tree.runs, &inputs[0])].level,
                };
                tree.replace(&inputs, place(outputs, level)?, target);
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
