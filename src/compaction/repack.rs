//! Keeps packs dense and few, by copying the live tables of some files to a new pack as they are.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::Effort;
use crate::env::fs::Name;
use crate::env::sizes::Sizes;
use crate::error::{Error, ErrorKind, Result};
use crate::format::number::KeyspaceId;
use crate::table::pack::{self, PackWriter};
use crate::table::{Store, Table};
use crate::version::{Edit, FileUse, TreeEdit, Version, tables};

/// This many small files are joined.
const SMALL_FILES: usize = 32;
/// Freeing less than a block of the disk gains nothing.
const LEAST_GAIN: u64 = 4096;

/// Whether dead tables take so much space that freeing it comes before other compactions.
pub(crate) fn is_overdue(version: &Version, sizes: &Sizes) -> bool {
    let dead: u64 = version.packs().map(FileUse::dead_len).sum();
    let live: u64 = version.packs().map(|pack| pack.live).sum();
    dead > live + 2 * sizes.table
}

/// The files to copy next: packs that are mostly dead, or else small files if there are many.
pub(crate) fn pick(
    version: &Version,
    sizes: &Sizes,
    effort: Effort,
    may_pack: bool,
) -> BTreeSet<Name> {
    let is_disk_full = effort == Effort::Reclaim;
    let worth_keeping = |pack: &FileUse| if is_disk_full { pack.live / 8 } else { pack.live };
    let is_sparse = |pack: &&FileUse| pack.dead_len() > worth_keeping(pack).max(LEAST_GAIN);
    let mut files =
        BTreeSet::from_iter(version.packs().filter(is_sparse).map(|pack| pack.file.name));
    leave_out_damaged(version, &mut files);
    if is_disk_full {
        return files.into_iter().min_by_key(|&name| version.live_len(name)).into_iter().collect();
    }
    if files.is_empty() && may_pack {
        files = small_files(version, sizes);
    }
    fill_one_pack(version, sizes, &files).0
}

/// None, unless there are many.
fn small_files(version: &Version, sizes: &Sizes) -> BTreeSet<Name> {
    let is_light = |table: &&Arc<Table>| table.weight() < sizes.packed_table().min(sizes.table / 4);
    let lone_tables = version.tables().filter(|table| table.pack().is_none()).filter(is_light);
    let packs = version.packs().filter(|pack| pack.live < sizes.table / 4);
    let mut files = BTreeSet::from_iter(packs.map(|pack| pack.file.name));
    files.extend(lone_tables.map(|table| table.file.stored.name));
    if files.len() >= SMALL_FILES {
        leave_out_damaged(version, &mut files);
    }
    if files.len() >= SMALL_FILES { files } else { BTreeSet::new() }
}

/// A file with a damaged table stays until that has healed. Returns the first such damage.
pub(crate) fn leave_out_damaged(version: &Version, files: &mut BTreeSet<Name>) -> Option<Error> {
    files.first()?;
    let damaged = version.tables().filter(|table| table.is_damaged());
    let left_out = Vec::from_iter(damaged.filter(|table| files.remove(&table.file.stored.name)));
    left_out.first()?.file.damage()
}

/// The smallest of `files`, until their live tables add up to a full one. Also returns that sum.
pub(crate) fn fill_one_pack(
    version: &Version,
    sizes: &Sizes,
    files: &BTreeSet<Name>,
) -> (BTreeSet<Name>, u64) {
    let by_size = BTreeSet::from_iter(files.iter().map(|&name| (version.live_len(name), name)));
    let mut chosen = BTreeSet::new();
    let mut bytes = 0;
    for (live, name) in by_size {
        if bytes >= sizes.table {
            break;
        }
        chosen.insert(name);
        bytes += live;
    }
    (chosen, bytes)
}

/// The packs that may hold a dead table of one keyspace, or else of any. Those of keyspaces that
/// are gone count in any case, since a new one may have the same name.
pub(crate) fn with_dead_tables(
    version: &Version,
    only: Option<KeyspaceId>,
) -> Result<BTreeSet<Name>> {
    let is_wanted = |space| only.is_none_or(|only| only == space) || version.tree(space).is_none();
    let trees = version.trees().filter(|&(space, _)| is_wanted(space));
    let mut live = HashMap::<_, usize>::new();
    for table in trees.flat_map(|(_, tree)| tables(&tree.runs)) {
        *live.entry(table.file.stored.name).or_default() += 1;
    }
    let mut packs = BTreeSet::new();
    for FileUse { file, .. } in version.packs() {
        let written = match pack::members(file) {
            Ok(members) => members.iter().filter(|member| is_wanted(member.space)).count(),
            Err(error) if error.kind() == ErrorKind::Corruption => usize::MAX,
            Err(error) => return Err(error),
        };
        if written > live.get(&file.name).copied().unwrap_or(0) {
            packs.insert(file.name);
        }
    }
    Ok(packs)
}

/// A table that cannot be read is then known to be damaged, and the next choice leaves it out.
pub(crate) fn run(store: &Store, version: &Version, files: &BTreeSet<Name>) -> Result<Edit> {
    let pack = PackWriter::new(store);
    let mut trees = Vec::new();
    for (space, tree) in version.trees() {
        let mut copies = HashMap::new();
        for table in tables(&tree.runs).filter(|table| files.contains(&table.file.stored.name)) {
            copies.insert(table.id.number, pack.copy(space, table)?);
        }
        if !copies.is_empty() {
            trees.push((space, TreeEdit::Repack(copies)));
        }
    }
    Ok(Edit { trees, pack: pack.finish()?, ..Edit::default() })
}
