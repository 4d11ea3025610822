//! The one way in which the set of live files changes.

use parking_lot::MutexGuard;

use super::Engine;
use crate::env::fs::{Lock, Name};
use crate::error::{Error, Result};
use crate::format::number::KeyspaceId;
use crate::key::order::KeyRange;
use crate::version::manifest::Manifest;

pub(crate) struct Files {
    /// As it is on the disk.
    pub manifest: Manifest,
    /// Where running compactions will put tables, and a flush therefore may not.
    pub reserved: Vec<(KeyspaceId, KeyRange)>,
    /// `None` when read-only or closed.
    pub lock: Option<Lock>,
}

impl Engine {
    /// Makes `next` the manifest. Its new files must have been synced. The order is what makes a
    /// power cut safe: sync their names, commit the manifest, and only then give up old files.
    ///
    /// Old logs are the caller's to delete. Old tables go when their last reader does.
    pub fn amend(&self, files: &mut Files, next: Manifest) -> Result<()> {
        self.check_healthy()?;
        files.lock.as_ref().ok_or_else(Error::closed)?;
        let (folder, names) = (self.folder(), next.names());
        if !names.is_subset(&files.manifest.names()) {
            folder.sync().map_err(|error| self.fail(error))?;
        }
        let staged = next.stage(folder).map_err(|error| self.fail_unless_full(error))?;
        // From here on either manifest may be the one that lasts, so the files of both are kept.
        next.version.files().for_each(|file| file.set_obsolete(false));
        Manifest::publish(folder, staged).map_err(|error| self.fail(error))?;
        let old = std::mem::replace(&mut files.manifest, next);
        old.version.files().for_each(|file| file.set_obsolete(!names.contains(&file.name)));
        Ok(())
    }

    /// Shows readers the manifest's tables, and deletes the logs that it no longer lists. After a
    /// flush, `flushed_memtables` says how many of the oldest memtables the tables replace.
    pub fn show_tables(&self, files: MutexGuard<'_, Files>, flushed_memtables: Option<usize>) {
        let Manifest { version, logs, .. } = &files.manifest;
        let top_runs = version.top_runs();
        let mut writer = self.writer.0.lock();
        let old_view = self.published.change(|view| {
            view.version = version.clone();
            view.memtables.truncate(view.memtables.len() - flushed_memtables.unwrap_or(0));
        });
        writer.top_runs = top_runs;
        writer.last = writer.last.max(version.flushed);
        let unlisted = writer.logs.retired.extract_if(.., |log| !logs.contains(&log.number));
        let unlisted: Vec<_> = unlisted.collect();
        writer.recovering &= !writer.logs.retired.is_empty();
        if flushed_memtables.is_some() && !writer.recovering {
            writer.boundary.take_if(|boundary| boundary.seq <= version.flushed);
        }
        self.sync.advance(version.flushed);
        self.published.reveal(version.flushed);
        // Unmapping and deleting are slow, and need no lock.
        drop((writer, files, old_view));
        for log in unlisted {
            drop(log.open);
            self.folder().remove(Name::Log(log.number));
        }
        self.alarms.compactor.ring();
    }
}
