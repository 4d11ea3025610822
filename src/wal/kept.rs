//! Writes a file of kept changes: a log that is written once, from start to end.

use std::sync::Arc;

use super::{Record, RecordHeader, file_header};
use crate::env::fs::{FileWriter, Folder, Name, StoredFile};
use crate::error::Result;
use crate::format::number::Seq;
use crate::format::ops::{HEADER_LEN, Ops, Trailer};

const WRITE_LEN: usize = 256 << 10;

pub(crate) struct KeptWriter {
    file: FileWriter,
    record: Vec<u8>,
}

impl KeptWriter {
    pub fn new(folder: &Arc<Folder>) -> Result<Self> {
        let mut file = FileWriter::new(folder, WRITE_LEN);
        // Its length is not known yet. The manifest will have it.
        file.write(&file_header(file.place().file, 0))?;
        Ok(Self { file, record: Vec::new() })
    }

    pub fn len(&self) -> u64 {
        self.file.place().offset
    }

    pub fn copy(&mut self, record: &Record<'_>) -> Result<()> {
        let trailer = Trailer { is_internal: record.is_internal, time: record.time };
        self.write(record.first, record.ops, trailer)
    }

    /// Adds operations that have no place of their own in the order. They are numbered from 1.
    pub fn add_unplaced(&mut self, ops: &Ops) -> Result<()> {
        if ops.is_empty() {
            return Ok(());
        }
        self.write(Seq(1), ops.encoded(), Trailer { is_internal: ops.is_internal, time: None })
    }

    fn write(&mut self, first: Seq, ops: &[u8], trailer: Trailer) -> Result<()> {
        self.record.clear();
        self.record.resize(HEADER_LEN, 0);
        self.record.extend_from_slice(ops);
        trailer.encode(&mut self.record);
        let len = (self.record.len() - HEADER_LEN) as u32;
        RecordHeader { len, first, durable: first }.seal(&mut self.record, self.file.place());
        self.file.write(&self.record)
    }

    /// Syncs the file and names it. It is deleted unless a manifest comes to list it.
    pub fn finish(self) -> Result<Arc<StoredFile>> {
        let name = Name::Changes(self.file.place().file);
        let mut file = self.file.finish()?;
        file.rename(name)?;
        Ok(Arc::new(file))
    }
}
