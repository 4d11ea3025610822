//! Gives each file one handle, however many of the tables that are being opened use it.

use std::collections::HashMap;
use std::sync::Arc;

use super::summary::BlobUse;
use super::{Store, Summary, Table, TableId};
use crate::env::fs::{DataFile, Name, StoredFile};
use crate::format::number::FileNumber;

pub(crate) struct SharedFiles<'s> {
    store: &'s Arc<Store>,
    files: HashMap<Name, Arc<StoredFile>>,
    blobs: HashMap<FileNumber, Arc<DataFile>>,
    tables: HashMap<FileNumber, Arc<Table>>,
}

impl<'s> SharedFiles<'s> {
    pub fn new(store: &'s Arc<Store>) -> Self {
        Self { store, files: HashMap::new(), blobs: HashMap::new(), tables: HashMap::new() }
    }

    /// Takes the handles of a table that is open already.
    pub fn share(&mut self, table: &Arc<Table>) {
        self.files.extend(table.files().map(|file| (file.name, file.clone())));
        self.blobs.extend(table.blobs.iter().map(|blob| (blob.salt, blob.clone())));
        self.tables.insert(table.id.number, table.clone());
    }

    pub fn shared(&self, id: TableId, file: Name) -> Option<Arc<Table>> {
        let is_same = |table: &&Arc<Table>| table.id == id && table.file.stored.name == file;
        self.tables.get(&id.number).filter(is_same).cloned()
    }

    /// The first length that is given for a name counts.
    pub fn file(&mut self, name: Name, len: u64) -> Arc<StoredFile> {
        let open = || Arc::new(StoredFile::new(self.store.folder.clone(), name, len));
        self.files.entry(name).or_insert_with(open).clone()
    }

    /// Describes a table without touching its files.
    pub fn table(&mut self, id: TableId, file: DataFile, summary: Summary) -> Table {
        let blobs = summary.blobs.iter().map(|blob| self.blob(blob)).collect();
        Table::new(self.store, id, file, summary, blobs)
    }

    /// A table of another store, in the files that have the same names here.
    pub fn reopen(&mut self, table: &Table) -> Table {
        let stored = self.file(table.file.stored.name, table.file.stored.len);
        self.table(table.id, table.file.reopened(stored), table.summary.clone())
    }

    fn blob(&mut self, blob: &BlobUse) -> Arc<DataFile> {
        let stored = self.file(Name::Blob(blob.number), blob.file_len);
        let open = || Arc::new(DataFile::whole(stored, blob.number));
        self.blobs.entry(blob.number).or_insert_with(open).clone()
    }
}
