//! The manifest's edits: a series of records that starts by stating all keyspaces and tables.
//!
//! The newest lie in the manifest's own file, and move to a file of edits when they outgrow that. Once
//! half of the records are out of date, the series starts again. So a change costs what it changes, and
//! the whole stays within twice what it describes.

use std::sync::Arc;

use super::contents::Contents;
use super::record::{ListedTable, Record};
use crate::env::fs::{DataFile, FileWriter, Folder, Footer, Magic, Name, StoredFile};
use crate::error::Result;
use crate::format::encoding::{Decoder, Encode};
use crate::table::Store;
use crate::version::catalog::Catalog;
use crate::version::{Tree, TreeChange, Version};

/// Each costs an open some system calls. Only a manifest of many megabytes has this many.
const MAX_FILES: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Journal {
    /// Oldest first.
    pub files: Vec<Arc<StoredFile>>,
    /// The records after those in the files.
    recent: Vec<u8>,
    record_count: usize,
}

impl Journal {
    pub fn restating(version: &Version, catalog: &Catalog) -> Self {
        let mut journal = Self::default();
        for space in catalog.iter() {
            journal.push(Record::Define(space.id, space.info.clone()));
        }
        for (space, tree) in version.trees() {
            journal.push_change(&tree.change_from(space, &Tree::default()));
        }
        journal
    }

    /// Returns whether there was anything to add.
    pub fn append(
        &mut self,
        former: &Arc<Catalog>,
        catalog: &Arc<Catalog>,
        changes: &[TreeChange],
    ) -> bool {
        let former_count = self.record_count;
        if !Arc::ptr_eq(former, catalog) {
            self.push_keyspaces(former, catalog);
        }
        // The record of a drop stands for its keyspace's tables too.
        for change in changes.iter().filter(|change| catalog.get(change.space).is_some()) {
            self.push_change(change);
        }
        self.record_count > former_count
    }

    /// One that has no files is written whole in any case.
    pub fn is_worth_restating(&self, live_records: usize) -> bool {
        self.files.is_empty()
            || self.files.len() >= MAX_FILES
            || self.record_count > 2 * live_records
    }

    /// Moves the recent records to a synced file, if they are too many for the manifest's own.
    pub fn spill(&mut self, store: &Store) -> Result<()> {
        if self.recent.len() <= store.sizes.manifest_edits {
            return Ok(());
        }
        let mut writer = FileWriter::new(&store.folder, store.sizes.write_buffer);
        Footer::write(&mut writer, &std::mem::take(&mut self.recent), Magic::EDITS)?;
        let name = Name::Edits(writer.place().file);
        let mut file = writer.finish()?;
        file.rename(name)?;
        self.files.push(Arc::new(file));
        Ok(())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.list(self.files.iter(), |file, out| {
            out.varint(file.name.number().unwrap_or_default().0);
            out.varint(file.len);
        });
        out.extend_from_slice(&self.recent);
    }

    /// Takes all that is left of `input`.
    pub fn decode(mut input: Decoder<'_>, folder: &Arc<Folder>) -> Option<Self> {
        let files = input.list(|input| {
            let name = Name::Edits(input.file_number()?);
            Some(Arc::new(StoredFile::new(folder.clone(), name, input.amount()?)))
        })?;
        Some(Self { files, recent: input.0.to_vec(), record_count: 0 })
    }

    /// Applies the records of a journal that has just been decoded.
    pub fn replay(&mut self, folder: &Folder, contents: &mut Contents) -> Result<()> {
        let mut apply = |name: Name, records: &[u8]| {
            let malformed = || folder.corrupt(name, 0, "the manifest is malformed");
            contents.apply_all(Decoder(records)).ok_or_else(malformed)
        };
        let unmapped = folder.unmapped();
        for StoredFile { name, len, .. } in self.files.iter().map(|file| &**file) {
            let stored = Arc::new(StoredFile::new(unmapped.clone(), *name, *len));
            let file = DataFile::whole(stored, name.number().unwrap_or_default());
            self.record_count +=
                apply(*name, &Footer::read(&file, Magic::EDITS)?.last_part(&file)?)?;
        }
        self.record_count += apply(Name::Manifest, &self.recent)?;
        Ok(())
    }

    fn push_keyspaces(&mut self, former: &Catalog, catalog: &Catalog) {
        for space in former.iter().filter(|space| catalog.get(space.id).is_none()) {
            self.push(Record::Drop(space.id));
        }
        for space in catalog.iter() {
            if former.get(space.id).is_none_or(|former| former.info != space.info) {
                self.push(Record::Define(space.id, space.info.clone()));
            }
        }
    }

    fn push_change(&mut self, change: &TreeChange) {
        let space = change.space;
        for table in &change.removed {
            self.push(Record::Remove(space, table.id.number));
        }
        for (run, table) in &change.added {
            self.push(Record::Add(space, ListedTable::of(*run, table)));
        }
        if let Some(key) = change.expired_through {
            self.push(Record::Expire(space, key));
        }
    }

    fn push(&mut self, record: Record) {
        record.encode(&mut self.recent);
        self.record_count += 1;
    }
}
