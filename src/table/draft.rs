//! Tables that are written, and wait for their place in a version.

use std::ops::Range;
use std::sync::Arc;

use super::{SharedFiles, Store, Summary, Table, TableId};
use crate::env::fs::{DataFile, Name, StoredFile};
use crate::error::Result;
use crate::format::number::{FileNumber, Level};

/// If it is dropped, its files are deleted.
pub(crate) struct Draft {
    pub(super) body: Body,
    pub(super) salt: FileNumber,
    pub summary: Summary,
    /// In the order of `summary.blobs`.
    pub(super) blobs: Box<[Arc<DataFile>]>,
}

pub(super) enum Body {
    /// Synced, under a temporary name.
    File(StoredFile),
    /// Waits for a pack.
    Unwritten(Vec<u8>),
    Packed(TableId, Range<u64>),
}

impl Draft {
    /// A copy of `table`.
    pub(super) fn of(table: &Table, body: Body) -> Self {
        let summary = table.summary.clone();
        Self { body, salt: table.file.salt, summary, blobs: table.blobs.clone() }
    }

    /// A table that has a file of its own, under a second name. So it can change its level, which
    /// is in the name, and not be written again.
    pub fn linked_to(table: &Table) -> Result<Self> {
        debug_assert!(table.pack().is_none());
        Ok(Self::of(table, Body::File(table.file.stored.link()?)))
    }

    /// A handle through which to read a draft that has a file of its own.
    pub fn opened_in(&self, store: &Arc<Store>) -> Table {
        let Body::File(file) = &self.body else { unreachable!("a bulk load packs nothing") };
        let mut files = SharedFiles::new(store);
        let file = DataFile::whole(files.file(file.name, file.len), self.salt);
        files.table(TableId::new(self.salt, Level::TOP), file, self.summary.clone())
    }

    pub fn is_packed(&self) -> bool {
        matches!(self.body, Body::Packed(..))
    }

    /// The heap that it takes until a pack has it.
    pub fn unwritten_len(&self) -> usize {
        if let Body::Unwritten(bytes) = &self.body { bytes.len() } else { 0 }
    }

    /// Gives the table its name. Its number is new, so numbers order the tables of a level by age.
    /// `pack` is the one that has taken it, if any has.
    pub fn place(
        mut self,
        store: &Arc<Store>,
        level: Level,
        pack: Option<&Arc<StoredFile>>,
    ) -> Result<Arc<Table>> {
        let id = TableId::new(store.folder.new_number(), level);
        if let Body::File(file) = &mut self.body {
            file.rename(Name::Table(id.number, id.level))?;
        }
        Ok(self.into_table(store, id, pack))
    }

    /// A table that no manifest will list. Its files go when it does.
    pub fn into_private(self, store: &Arc<Store>, pack: Option<&Arc<StoredFile>>) -> Arc<Table> {
        let id = TableId::new(self.salt, Level::TOP);
        let table = self.into_table(store, id, pack);
        table.files().filter(|file| file.is_obsolete()).for_each(|file| file.retire());
        table
    }

    /// `id` serves unless a pack has given it one.
    fn into_table(
        self,
        store: &Arc<Store>,
        id: TableId,
        pack: Option<&Arc<StoredFile>>,
    ) -> Arc<Table> {
        let (id, file) = match (self.body, pack) {
            (Body::File(file), _) => (id, DataFile::whole(Arc::new(file), self.salt)),
            (Body::Packed(id, part), Some(pack)) => {
                (id, DataFile::within(pack.clone(), part, self.salt))
            }
            _ => unreachable!("a small table goes into the pack of its edit"),
        };
        Arc::new(Table::new(store, id, file, self.summary, self.blobs))
    }
}
