//! A checkpoint: the tables of one moment, plus that moment's memtables written as tables.
//!
//! The source is only read, so this works on a read-only database too. Nothing is read through a map,
//! and what is copied is then checked where it has arrived.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::verify::first_damage;
use crate::compaction::{Haste, write_memtables};
use crate::engine::Engine;
use crate::error::Result;
use crate::read::View;
use crate::table::{SharedFiles, Store, Table};
use crate::version::manifest::Manifest;
use crate::version::{Edit, FileUse, Version, tables};

pub(crate) fn checkpoint(engine: &Engine, dir: &Path, may_link: bool) -> Result<()> {
    engine.health().check_open()?;
    let target = engine.store().beside(engine.store().folder.sibling(dir)?);
    target.folder.establish_empty()?;
    let _lock = target.folder.lock()?;
    fill(engine, &target, may_link).inspect_err(|_| target.folder.discard())
}

fn fill(engine: &Engine, target: &Arc<Store>, may_link: bool) -> Result<()> {
    let (cut, id_leases) = engine.cut()?;
    let is_wanted = |space| cut.view.catalog.get(space).is_some();
    let copies = cut.view.version.reopened(target, is_wanted);
    copy(engine, &cut.view.version, &copies, target, may_link)?;

    target.folder.skip_past(engine.store().folder.new_number());
    let view = View { version: Arc::new(copies), ..cut.view };
    let added = write_memtables(target, &view, cut.seq, cut.horizon, Haste::Awaited)?;
    let edit = Edit { sealed: Some(cut.seq), ..added.into_edit(cut.seq, view.catalog) };
    let mut copied = Manifest::empty(id_leases, engine.clock().timeline());
    copied.version = view.version;
    copied.last_format_1_file = engine.last_format_1_file();
    edit.write_over(&copied, target)
}

/// Gives `target` the files that `copies` lists, from `originals`.
fn copy(
    engine: &Engine,
    originals: &Version,
    copies: &Version,
    target: &Store,
    may_link: bool,
) -> Result<()> {
    let mut linked = BTreeSet::new();
    for FileUse { file, .. } in originals.files().filter(|it| copies.has_file(it.file.name)) {
        if file.copy_to(&target.folder, may_link)? {
            linked.insert(file.name);
        }
    }
    let damage_in = |store: &Store, table: &Table| {
        let store = store.beside(store.folder.unmapped());
        first_damage(&SharedFiles::new(&store).reopen(table), engine.last_format_1_file())
    };
    let is_linked = |table: &Table| table.files().all(|file| linked.contains(&file.name));
    let copied = copies.trees().flat_map(|(space, _)| tables(originals.runs(space)));
    for table in copied.filter(|table| !is_linked(table)) {
        if let Some(in_the_copy) = damage_in(target, table) {
            let in_the_source = damage_in(engine.store(), table);
            return Err(in_the_source.map_or(in_the_copy, |error| table.file.note_damage(error)));
        }
    }
    Ok(())
}
