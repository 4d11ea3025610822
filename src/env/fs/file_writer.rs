//! Writes an immutable file from start to end.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{DataFile, File, Folder, Name};
use crate::error::Result;
use crate::format::encoding::{CHECKSUM_LEN, Place};
use crate::format::number::FileNumber;

/// Writes a [`DataFile`], which starts out obsolete: unless it is kept, it deletes itself.
pub(crate) struct FileWriter {
    file: Arc<dyn File>,
    data: DataFile,
    buffer: Vec<u8>,
    /// Writes are of this size and aligned to it, which lets the page cache use large pages.
    write_len: usize,
}

impl FileWriter {
    pub fn create(
        folder: &Arc<Folder>,
        name: fn(FileNumber) -> Name,
        write_len: usize,
    ) -> Result<Self> {
        let number = folder.new_number();
        let data = DataFile::new(folder.clone(), name(number), number, 0);
        data.set_obsolete(true);
        // A creation that reports failure may have taken effect, unless the name was taken.
        let file = folder.create(data.name).inspect_err(|error| {
            let cause = error.io_error().map(io::Error::kind);
            data.set_obsolete(cause != Some(io::ErrorKind::AlreadyExists));
        })?;
        Ok(Self { file, data, buffer: Vec::new(), write_len })
    }

    /// Where the next byte goes.
    #[inline]
    pub fn place(&self) -> Place {
        Place { file: self.data.salt, offset: self.data.len + self.buffer.len() as u64 }
    }

    #[inline]
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(fill) = bytes.split_off(..self.write_len - self.buffer.len()) {
            self.buffer.reserve_exact(fill.len());
            self.buffer.extend_from_slice(fill);
            let start = self.data.len;
            self.drain()?;
            self.file.start_writeback(start..self.data.len);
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

    fn drain(&mut self) -> Result<()> {
        let DataFile { folder, name, len, .. } = &mut self.data;
        folder.write_at(*name, &*self.file, *len, &self.buffer)?;
        folder.bytes_written.fetch_add(self.buffer.len() as u64, Relaxed);
        *len += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Writes the rest and syncs the file. Its name is durable only once the folder is synced.
    pub fn finish(mut self) -> Result<DataFile> {
        self.drain()?;
        self.data.folder.sync_file(self.data.name, &*self.file)?;
        Ok(self.data)
    }
}
