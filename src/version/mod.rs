//! Which files make up the database. A [`Version`] is an immutable value, and
//! [`VersionSet::apply`] is the one way to the next.

pub(crate) mod catalog;
pub(crate) mod dead_ranges;
mod edit;
mod id_lease;
pub(crate) mod manifest;
mod run;
mod set;
mod tree;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use edit::{Edit, TreeEdit};
pub(crate) use id_lease::IdLease;
pub(crate) use run::{Run, beneath, overlapping, tables, top_runs};
pub(crate) use set::VersionSet;
pub(crate) use tree::{Target, Tree};

use crate::env::fs::DataFile;
use crate::format::number::{Generation, KeyspaceId, Seq};
use crate::table::{BlobFiles, Store, Table};
use crate::uid::Uid64;

#[derive(Clone, Default)]
pub(crate) struct Version {
    pub generation: Generation,
    /// The tables hold the effects of all operations up to this one, and of no later one.
    pub flushed: Seq,
    /// A keyspace with nothing to record has no tree.
    pub trees: BTreeMap<KeyspaceId, Tree>,
}

impl Version {
    #[inline]
    pub fn runs(&self, space: KeyspaceId) -> &[Arc<Run>] {
        self.trees.get(&space).map_or(&[], |tree| &tree.runs)
    }

    pub fn expired_through(&self, space: KeyspaceId) -> Option<Uid64> {
        self.trees.get(&space)?.expired_through
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.trees.values().flat_map(|tree| tables(&tree.runs))
    }

    /// Every table and blob file. A blob file may come more than once.
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.tables().flat_map(|table| table.files())
    }

    /// The most runs in any keyspace's top level.
    pub fn top_runs(&self) -> usize {
        self.trees.values().map(|tree| top_runs(&tree.runs).len()).max().unwrap_or(0)
    }

    /// The same, of the files with these names in another store.
    pub fn reopened(&self, store: &Arc<Store>) -> Self {
        let mut blobs = BlobFiles::new();
        let mut reopen = |run: &Arc<Run>| {
            let tables = run.tables.iter().map(|table| table.reopened(store, &mut blobs));
            Run::new(run.level, tables.map(Arc::new).collect())
        };
        let mut version = self.clone();
        for tree in version.trees.values_mut() {
            tree.runs = tree.runs.iter().filter_map(&mut reopen).collect();
        }
        version
    }
}
