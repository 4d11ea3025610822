//! Which files make up the database. A [`Version`] is an immutable value, and
//! [`VersionSet::apply`] is the one way to the next.

pub(crate) mod catalog;
pub(crate) mod dead_ranges;
mod edit;
mod history;
mod id_lease;
mod identity;
mod lineage;
pub(crate) mod manifest;
mod run;
mod set;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use immutable_chunkmap::map::Map;

pub(crate) use edit::{Edit, TreeEdit};
pub(crate) use history::{Gap, Gaps, Kept};
pub(crate) use id_lease::IdLease;
pub(crate) use identity::Identity;
pub(crate) use lineage::Milestone;
use lineage::{Lineage, Session};
pub(crate) use run::{Run, beneath, overlapping, tables, top_runs};
pub(crate) use set::VersionSet;
use tree::TreeChange;
pub(crate) use tree::{Target, Tree};

use crate::env::fs::{Name, StoredFile};
use crate::format::number::{FileNumber, Generation, KeyspaceId, Seq};
use crate::table::{SharedFiles, Store, Table};
use crate::uid::Uid64;

/// A map of which a change copies 64 entries at most, and shares the rest with older versions.
type SharedMap<K, V> = Map<K, V, 64>;

#[derive(Clone, Default)]
pub(crate) struct Version {
    pub generation: Generation,
    /// The tables hold the effects of all operations up to this one, and of no later one.
    pub flushed: Seq,
    /// Among the numbers up to `flushed`.
    pub gaps: Arc<Gaps>,
    /// A keyspace with nothing to record has no tree. The other fields follow from these.
    trees: SharedMap<KeyspaceId, Tree>,
    files: SharedMap<Name, FileUse>,
    table_count: usize,
    weight: u64,
    /// How many keyspaces have each number of runs in their top level.
    top_run_counts: BTreeMap<usize, usize>,
    ailing: BTreeSet<KeyspaceId>,
}

/// A file, and what the tables of a version use of it.
#[derive(Clone)]
pub(crate) struct FileUse {
    pub file: Arc<StoredFile>,
    users: usize,
    /// The length of the tables that lie in it.
    pub live: u64,
}

impl FileUse {
    /// For a pack: about what its dead tables take.
    pub fn dead_len(&self) -> u64 {
        const PADDING_AND_ENTRY: u64 = 96;
        self.file.len.saturating_sub(self.live + PADDING_AND_ENTRY * self.users as u64)
    }
}

impl Version {
    #[inline]
    pub fn tree(&self, space: KeyspaceId) -> Option<&Tree> {
        self.trees.get(&space)
    }

    #[inline]
    pub fn runs(&self, space: KeyspaceId) -> &[Arc<Run>] {
        self.tree(space).map_or(&[], |tree| &tree.runs)
    }

    pub fn expired_through(&self, space: KeyspaceId) -> Option<Uid64> {
        self.tree(space)?.expired_through
    }

    pub fn trees(&self) -> impl Iterator<Item = (KeyspaceId, &Tree)> {
        self.trees.into_iter().map(|(&space, tree)| (space, tree))
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.trees().flat_map(|(_, tree)| tables(&tree.runs))
    }

    /// Every table file, pack and blob file.
    pub fn files(&self) -> impl Iterator<Item = &FileUse> {
        self.files.into_iter().map(|(_, usage)| usage)
    }

    pub fn has_file(&self, name: Name) -> bool {
        self.files.get(&name).is_some()
    }

    /// The length of the tables that lie in a file.
    pub fn live_len(&self, name: Name) -> u64 {
        self.files.get(&name).map_or(0, |usage| usage.live)
    }

    /// Oldest first.
    pub fn packs(&self) -> impl DoubleEndedIterator<Item = &FileUse> {
        let names = Name::Pack(FileNumber(0))..=Name::Pack(FileNumber(u64::MAX));
        self.files.range(names).map(|(_, usage)| usage)
    }

    /// The highest number of a pack, or 0.
    pub fn last_pack(&self) -> FileNumber {
        self.packs().next_back().and_then(|pack| pack.file.name.number()).unwrap_or_default()
    }

    /// The sum of [`Table::weight`].
    pub fn weight(&self) -> u64 {
        self.weight
    }

    /// The most runs in any keyspace's top level.
    pub fn top_runs(&self) -> usize {
        self.top_run_counts.last_key_value().map_or(0, |(&runs, _)| runs)
    }

    /// The keyspaces that a flush may heal: see [`Tree::is_ailing`].
    pub fn ailing(&self) -> impl Iterator<Item = KeyspaceId> {
        self.ailing.iter().copied()
    }

    /// The trees of some keyspaces, in the files that have the same names in another store.
    pub fn reopened(&self, store: &Arc<Store>, is_wanted: impl Fn(KeyspaceId) -> bool) -> Self {
        let mut files = SharedFiles::new(store);
        let mut version = Self { flushed: self.flushed, ..Self::default() };
        for (space, tree) in self.trees().filter(|&(space, _)| is_wanted(space)) {
            let mut tree = tree.clone();
            tree.swap(|table| Some(Arc::new(files.reopen(table))));
            version.set_tree(space, tree);
        }
        version
    }

    /// Puts tables over all others of a keyspace, in a version that no manifest will list.
    pub fn add_private(&mut self, space: KeyspaceId, tables: Vec<Arc<Table>>) {
        let mut tree = self.tree(space).cloned().unwrap_or_default();
        tree.replace(&[], tables, Target::TOP);
        self.set_tree(space, tree);
    }

    fn set_tree(&mut self, space: KeyspaceId, mut tree: Tree) -> TreeChange {
        tree.generation = self.generation;
        let old = match tree.is_empty() {
            true => self.trees.remove_cow(&space),
            false => self.trees.insert_cow(space, tree.clone()),
        };
        let old = old.unwrap_or_default();
        self.recount_top_runs(top_runs(&old.runs).len(), top_runs(&tree.runs).len());
        match tree.is_ailing() {
            true => self.ailing.insert(space),
            false => self.ailing.remove(&space),
        };
        let change = tree.change_from(space, &old);
        change.added.iter().for_each(|(_, table)| self.count_in(table));
        change.removed.iter().for_each(|table| self.count_out(table));
        change
    }

    fn recount_top_runs(&mut self, old: usize, new: usize) {
        if old > 0 {
            *self.top_run_counts.entry(old).or_insert(1) -= 1;
        }
        if new > 0 {
            *self.top_run_counts.entry(new).or_default() += 1;
        }
        self.top_run_counts.retain(|_, keyspaces| *keyspaces > 0);
    }

    fn count_in(&mut self, table: &Table) {
        self.table_count += 1;
        self.weight = self.weight.wrapping_add(table.weight());
        for (file, len) in parts(table) {
            let unused = || FileUse { file: file.clone(), users: 0, live: 0 };
            let usage = self.files.get_or_insert_cow(file.name, unused);
            usage.users += 1;
            usage.live += len;
        }
    }

    fn count_out(&mut self, table: &Table) {
        self.table_count -= 1;
        self.weight = self.weight.wrapping_sub(table.weight());
        for (file, len) in parts(table) {
            let usage = self.files.get_mut_cow(&file.name).expect("its table was counted in");
            usage.users -= 1;
            usage.live -= len;
            if usage.users == 0 {
                self.files.remove_cow(&file.name);
            }
        }
    }
}

/// A table's files, each with the length of the table in it.
fn parts(table: &Table) -> impl Iterator<Item = (&Arc<StoredFile>, u64)> {
    table.files().zip([table.file.len].into_iter().chain(std::iter::repeat(0)))
}
