//! Writes an immutable file from start to end.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{File, Folder, Name, StoredFile};
use crate::error::Result;
use crate::format::encoding::{CHECKSUM_LEN, Place};
use crate::format::number::FileNumber;

/// Writes a [`StoredFile`] with a temporary name. That starts out obsolete: unless it is kept, it
/// deletes itself. No file is made until the buffer has filled once.
pub(crate) struct FileWriter {
    file: Option<Arc<dyn File>>,
    stored: StoredFile,
    salt: FileNumber,
    buffer: Vec<u8>,
    /// Writes are of this size and aligned to it, which lets the page cache use large pages.
    write_len: usize,
}

impl FileWriter {
    pub fn new(folder: &Arc<Folder>, write_len: usize) -> Self {
        let salt = folder.new_number();
        let stored = StoredFile::new(folder.clone(), Name::Temp(salt), 0);
        Self { file: None, stored, salt, buffer: Vec::new(), write_len }
    }

    /// Where the next byte goes.
    #[inline]
    pub fn place(&self) -> Place {
        Place { file: self.salt, offset: self.stored.len + self.buffer.len() as u64 }
    }

    #[inline]
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(fill) = bytes.split_off(..self.write_len - self.buffer.len()) {
            self.buffer.reserve_exact(fill.len());
            self.buffer.extend_from_slice(fill);
            let start = self.stored.len;
            self.drain()?.start_writeback(start..self.stored.len);
        }
        let needed = self.buffer.len() + bytes.len();
        if needed > self.buffer.capacity() {
            self.buffer.reserve_exact((4 * needed).min(self.write_len) - self.buffer.len());
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes `bytes` and their checksum. Returns where they lie, checksum included.
    #[inline]
    pub fn write_sealed(&mut self, bytes: &[u8]) -> Result<(u64, usize)> {
        let place = self.place();
        self.write(bytes)?;
        self.write(&place.checksum(bytes).to_le_bytes())?;
        Ok((place.offset, bytes.len() + CHECKSUM_LEN))
    }

    /// Writes zeros up to a multiple of `alignment`, which is at most 64.
    pub fn align(&mut self, alignment: usize) -> Result<()> {
        let offset = self.place().offset;
        let padding = offset.next_multiple_of(alignment as u64) - offset;
        self.write(&[0; 64][..padding as usize])
    }

    /// All that was written, which must be less than one buffer.
    pub fn into_bytes(self) -> Vec<u8> {
        assert!(self.file.is_none(), "a part is in a file already");
        self.buffer
    }

    /// Writes the rest and syncs the file. Its name is durable only once the folder is synced.
    pub fn finish(mut self) -> Result<StoredFile> {
        let file = self.drain()?;
        self.stored.folder.sync_file(self.stored.name, &*file)?;
        Ok(self.stored)
    }

    fn drain(&mut self) -> Result<Arc<dyn File>> {
        let file = self.file.clone().map_or_else(|| self.create(), Ok)?;
        let StoredFile { folder, name, len, .. } = &mut self.stored;
        folder.write_at(*name, &*file, *len, &self.buffer)?;
        folder.bytes_written.fetch_add(self.buffer.len() as u64, Relaxed);
        *len += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(file)
    }

    fn create(&mut self) -> Result<Arc<dyn File>> {
        let created = self.stored.folder.create(self.stored.name);
        // A creation that reports failure may have taken effect, unless the name was taken.
        let cause = created.as_ref().err().and_then(|error| error.io_error()).map(io::Error::kind);
        self.stored.set_obsolete(cause != Some(io::ErrorKind::AlreadyExists));
        Ok(self.file.insert(created?).clone())
    }
}
