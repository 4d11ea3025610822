//! A checkpoint: the tables of one moment, plus that moment's memtables written as tables.
//!
//! The source is only read, so this works on a read-only database too. Nothing is read through a map,
//! and what is copied is then checked where it has arrived.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::verify::first_damage;
use crate::compaction::write_memtables;
use crate::engine::Engine;
use crate::env::fs::Name;
use crate::error::Result;
use crate::read::View;
use crate::table::{BlobFiles, Store};
use crate::version::manifest::Manifest;
use crate::version::{Edit, Version};

pub(crate) fn checkpoint(engine: &Engine, dir: &Path, may_link: bool) -> Result<()> {
    engine.health().check_open()?;
    let target = Store::new(engine.store().folder.sibling(dir)?, engine.store().sizes);
    target.folder.establish_empty()?;
    let _lock = target.folder.lock()?;
    fill(engine, &target, may_link).inspect_err(|_| target.folder.discard())
}

fn fill(engine: &Engine, target: &Arc<Store>, may_link: bool) -> Result<()> {
    let (cut, id_leases) = engine.cut()?;
    let mut originals = Version::clone(&cut.view.version);
    originals.trees.retain(|&space, _| cut.view.catalog.get(space).is_some());
    let (names, copies) = copy(engine, &originals, target, may_link)?;

    target.folder.skip_past(engine.store().folder.new_number());
    let view = View { version: Arc::new(copies), ..cut.view };
    let edit = Edit {
        flushed: Some(cut.seq),
        catalog: Some(view.catalog.clone()),
        trees: write_memtables(target, &view, cut.seq, cut.horizon)?,
        sealed: Some(cut.seq),
        id_leases: Some(id_leases),
        ..Edit::default()
    };
    let copied = Manifest {
        version: view.version,
        timeline: engine.clock().timeline(),
        last_format_1_file: engine.last_format_1_file(),
        ..Manifest::default()
    };
    let mut manifest = edit.applied_to(&copied, target, &[])?;
    let written = manifest.version.files().filter(|file| !names.contains(&file.name));
    written.for_each(|file| file.set_obsolete(false));
    target.folder.sync()?;
    manifest.write(&target.folder)
}

/// Gives `target` the files of `version`. Returns their names, and the version as it is there.
fn copy(
    engine: &Engine,
    version: &Version,
    target: &Arc<Store>,
    may_link: bool,
) -> Result<(BTreeSet<Name>, Version)> {
    let mut names = BTreeSet::new();
    let mut linked = BTreeSet::new();
    for file in version.files().filter(|file| names.insert(file.name)) {
        if file.copy_to(&target.folder, may_link)? {
            linked.insert(file.name);
        }
    }
    for table in version.tables().filter(|it| !it.files().all(|file| linked.contains(&file.name))) {
        let damage_in = |store: &Store| {
            let store = Store::new(store.folder.unmapped(), store.sizes);
            first_damage(
                &table.reopened(&store, &mut BlobFiles::new()),
                engine.last_format_1_file(),
            )
        };
        if let Some(in_the_copy) = damage_in(target) {
            let in_the_source = damage_in(engine.store());
            return Err(in_the_source.map_or(in_the_copy, |error| table.file.note_damage(error)));
        }
    }
    Ok((names, version.reopened(target)))
}
