//! A checkpoint: the tables of one moment, plus that moment's memtables written as tables.
//! The source is only read, so this works on a read-only database too.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::compaction::{Horizon, place, write_memtables};
use crate::engine::Engine;
use crate::error::Result;
use crate::read::View;
use crate::table::Store;
use crate::version::Version;
use crate::version::manifest::Manifest;

pub(crate) fn checkpoint(engine: &Engine, dir: &Path, may_link: bool) -> Result<()> {
    engine.check_open()?;
    let target = Store::new(engine.folder().sibling(dir)?, *engine.sizes());
    target.folder.establish_empty()?;
    let _lock = target.folder.lock()?;
    fill(engine, &target, may_link).inspect_err(|_| target.folder.discard())
}

fn fill(engine: &Engine, target: &Arc<Store>, may_link: bool) -> Result<()> {
    let writer = engine.writer.0.lock();
    engine.check_open()?;
    let (seq, id_ceiling, view) =
        (writer.last, writer.ids.next, View::clone(&engine.published.view()));
    let horizon = Horizon::of(engine, &view);
    drop(writer);

    let mut version = Version { flushed: seq, ..Version::clone(&view.version) };
    version.trees.retain(|&space, _| view.catalog.get(space).is_some());
    let mut copied = BTreeSet::new();
    for file in version.files().filter(|file| copied.insert(file.name)) {
        file.copy_to(&target.folder, may_link)?;
    }
    target.folder.skip_past(engine.folder().new_number());
    for (space, drafts) in write_memtables(target, &view, seq, horizon)? {
        place(target, &mut version, &[], space, drafts)?;
    }
    version
        .files()
        .filter(|file| !copied.contains(&file.name))
        .for_each(|file| file.set_obsolete(false));
    target.folder.sync()?;
    let (version, catalog) = (Arc::new(version), view.catalog.clone());
    Manifest { version, catalog, logs: Vec::new(), sealed: Some(seq), id_ceiling }
        .write(&target.folder)
}
