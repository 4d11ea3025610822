//! Blob files: large values, each sealed, followed by the range of their keys.

use std::borrow::Cow;
use std::sync::Arc;

use super::Store;
use crate::env::fs::{DataFile, FileWriter, Footer, Magic, Name};
use crate::error::{ErrorKind, Result};
use crate::format::encoding::{Decoder, Encode};
use crate::format::number::FileNumber;
use crate::key::order::KeyRange;

/// The body of an entry whose real body is in a blob file, followed there by a checksum.
#[derive(Clone, Copy)]
pub(super) struct BlobPointer {
    pub number: FileNumber,
    pub offset: u64,
    /// With the checksum.
    pub len: usize,
}

impl BlobPointer {
    pub fn encode(self, out: &mut Vec<u8>) {
        [self.number.0, self.offset, self.len as u64].into_iter().for_each(|n| out.varint(n));
    }

    pub fn decode(mut input: Decoder<'_>) -> Option<Self> {
        let number = input.file_number()?;
        let offset = input.amount()?;
        Some(Self { number, offset, len: input.amount()?.try_into().ok()? })
    }

    pub fn read(self, file: &DataFile) -> Result<Cow<'_, [u8]>> {
        file.fetch(self.offset..self.offset + self.len as u64);
        file.prefetch(self.offset, self.len);
        file.read(self.offset, self.len)
    }
}

pub(super) struct BlobWriter {
    file: FileWriter,
    first_key: Vec<u8>,
    last_key: Vec<u8>,
}

impl BlobWriter {
    pub fn new(store: &Store, first_key: &[u8]) -> Self {
        let file = FileWriter::new(&store.folder, store.sizes.write_buffer);
        Self { file, first_key: first_key.to_vec(), last_key: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        self.file.place().offset
    }

    pub fn add(&mut self, key: &[u8], body: &[u8]) -> Result<BlobPointer> {
        key.clone_into(&mut self.last_key);
        let (offset, len) = self.file.write_sealed(body)?;
        Ok(BlobPointer { number: self.file.place().file, offset, len })
    }

    /// Syncs the file. It gets its name once its footer shows it to be ours.
    pub fn finish(mut self) -> Result<DataFile> {
        let mut keys = Vec::new();
        KeyRange::inclusive(&self.first_key, &self.last_key).encode(&mut keys);
        Footer::write(&mut self.file, &keys, Magic::BLOB)?;
        let number = self.file.place().file;
        let mut file = self.file.finish()?;
        file.rename(Name::Blob(number))?;
        Ok(DataFile::whole(Arc::new(file), number))
    }
}

/// Whether a blob file, of which tables point to `used` bytes, may hold a dead value of `range`.
pub(crate) fn may_hold_garbage(file: &DataFile, used: u64, range: &KeyRange) -> Result<bool> {
    if used >= file.len {
        return Ok(false);
    }
    match read_end(file) {
        Ok((values_len, keys)) => Ok(used < values_len && keys.overlaps(range)),
        Err(error) if error.kind() != ErrorKind::Corruption => Err(error),
        // It is of format 1, or its end is damaged.
        _ => Ok(true),
    }
}

/// The length of a blob file's values, and the range of their keys. Format 1 has no such end.
pub(crate) fn read_end(file: &DataFile) -> Result<(u64, KeyRange)> {
    let footer = Footer::read(file, Magic::BLOB)?;
    let offset = footer.offset;
    let keys = KeyRange::decode(&mut Decoder(&footer.last_part(file)?));
    Ok((offset, keys.ok_or_else(|| file.corrupt(offset, "the range of keys is malformed"))?))
}
