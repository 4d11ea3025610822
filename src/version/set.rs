//! The owner of the manifest, and the one way in which the set of live files changes.

use std::sync::Arc;

use super::manifest::Manifest;
use super::{Edit, Version};
use crate::env::fs::Lock;
use crate::env::health::Health;
use crate::env::lock::Mutex;
use crate::env::timekeeper::Timekeeper;
use crate::error::{Error, Result};
use crate::format::encoding::Format;
use crate::format::number::KeyspaceId;
use crate::key::order::KeyRange;
use crate::table::Store;

pub(crate) struct VersionSet {
    store: Arc<Store>,
    health: Arc<Health>,
    clock: Arc<Timekeeper>,
    state: Mutex<State>,
}

struct State {
    /// As it is on the disk.
    manifest: Arc<Manifest>,
    /// Where the running compactions will put tables, and a flush therefore may not.
    reserved: Vec<(KeyspaceId, KeyRange)>,
    /// `None` when read-only or closed.
    folder_lock: Option<Lock>,
}

/// Keeps flushes out of some ranges of the bottom level, until it drops.
pub(crate) struct Reservation<'a>(&'a VersionSet);

impl VersionSet {
    pub fn new(
        store: Arc<Store>,
        health: Arc<Health>,
        clock: Arc<Timekeeper>,
        manifest: Manifest,
        folder_lock: Option<Lock>,
    ) -> Self {
        let state = State { manifest: Arc::new(manifest), reserved: Vec::new(), folder_lock };
        Self { store, health, clock, state: Mutex::new(state) }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.health.check_writable()
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.state.lock().manifest.clone()
    }

    /// Makes `edit` durable, and returns the version that it leads to. The order is what makes a
    /// power cut safe: sync the new names, commit the manifest, and only then give up old files.
    ///
    /// Old logs are the caller's to delete. Old tables go when their last reader does.
    pub fn apply(&self, edit: Edit) -> Result<Arc<Version>> {
        let mut state = self.state.lock();
        self.health.check_sound()?;
        state.folder_lock.as_ref().ok_or_else(Error::closed)?;
        let folder = &self.store.folder;
        // A new manifest would hide that the files which it lists have been deleted.
        folder.check_present().map_err(|error| self.health.fail(error))?;
        let mut next = edit.applied_to(&state.manifest, &self.store, &state.reserved)?;
        next.format = Format::CURRENT;
        next.timeline = self.clock.timeline();

        let names = next.names();
        if !names.is_subset(&state.manifest.names()) {
            folder.sync().map_err(|error| self.health.fail(error))?;
        }
        let staged = next.stage(folder).map_err(|error| self.health.fail_unless_full(error))?;
        // From here on either manifest may be the one that lasts, so the files of both are kept.
        next.version.files().for_each(|file| file.set_obsolete(false));
        Manifest::publish(folder, staged).map_err(|error| self.health.fail(error))?;

        let version = next.version.clone();
        let old = std::mem::replace(&mut state.manifest, Arc::new(next));
        for file in old.version.files().filter(|file| !names.contains(&file.name)) {
            folder.note_obsolete(file.name);
            file.set_obsolete(true);
        }
        drop(state);
        Ok(version)
    }

    /// Reserves ranges that were chosen in `chosen_in`. `None` if their keyspaces have changed since.
    pub fn reserve(
        &self,
        ranges: Vec<(KeyspaceId, KeyRange)>,
        chosen_in: &Version,
    ) -> Option<Reservation<'_>> {
        let mut state = self.state.lock();
        debug_assert!(state.reserved.is_empty(), "one compaction step runs at a time");
        let current = &state.manifest.version;
        let is_unchanged = |space| std::ptr::eq(current.runs(space), chosen_in.runs(space));
        ranges.iter().all(|&(space, _)| is_unchanged(space)).then(|| {
            state.reserved = ranges;
            Reservation(self)
        })
    }

    /// Lets go of all files, and unlocks the folder.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.manifest = Arc::default();
        self.store.folder.release();
        state.folder_lock = None;
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.state.lock().reserved.clear();
    }
}
