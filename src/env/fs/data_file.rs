//! Immutable files: written once from start to end, then read in checksummed parts.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::{File, Folder, Map, Name};
use crate::env::cpu;
use crate::error::{Error, Result};
use crate::format::encoding::{CHECKSUM_LEN, Place};
use crate::format::number::FileNumber;

/// Half of what Linux allows a process by default. Further files are read without a map.
const MAX_MAPS: usize = 32_000;

/// A table or blob file. It is opened at its first read, and if it is obsolete it is deleted when
/// the last version that holds it drops.
pub(crate) struct DataFile {
    folder: Arc<Folder>,
    pub name: Name,
    /// The number under which the file was written, which seeds its checksums.
    pub salt: FileNumber,
    pub len: u64,
    obsolete: AtomicBool,
    handle: OnceLock<Handle>,
}

enum Handle {
    Mapped(Map),
    Held(Arc<dyn File>),
    /// Borrows a descriptor from the folder for each read.
    Cached,
}

impl DataFile {
    pub fn new(folder: Arc<Folder>, name: Name, salt: FileNumber, len: u64) -> Self {
        Self { folder, name, salt, len, obsolete: AtomicBool::new(false), handle: OnceLock::new() }
    }

    pub fn set_obsolete(&self, obsolete: bool) {
        self.obsolete.store(obsolete, Relaxed);
    }

    pub fn rename(&mut self, name: Name) -> Result<()> {
        // A rename that reports failure may have taken effect.
        self.folder.rename(self.name, name).inspect_err(|_| self.folder.remove(name))?;
        self.name = name;
        Ok(())
    }

    #[cold]
    pub fn corrupt(&self, offset: u64, what: impl Display) -> Error {
        self.folder.corrupt(self.name, offset, what)
    }

    /// Opens the file now, so that it stays readable if another process deletes it.
    pub fn take_hold(&self) -> Result<()> {
        self.handle().map(drop)
    }

    #[inline]
    fn handle(&self) -> Result<&Handle> {
        self.handle.get().map_or_else(|| self.open(), Ok)
    }

    #[cold]
    fn open(&self) -> Result<&Handle> {
        let Folder { access, maps, .. } = &*self.folder;
        let (file, len) = self.folder.open(self.name)?;
        if len != self.len {
            let what = format!("the file has {len} bytes instead of {}", self.len);
            return Err(self.corrupt(len.min(self.len), what));
        }
        Ok(self.handle.get_or_init(|| {
            let may_map = access.map && maps.load(Relaxed) < MAX_MAPS;
            match may_map.then(|| file.map()) {
                Some(Ok(map)) => {
                    maps.fetch_add(1, Relaxed);
                    Handle::Mapped(map)
                }
                _ if access.shared => Handle::Held(file),
                _ => Handle::Cached,
            }
        }))
    }

    /// A part's bytes, unchecked, if they can be had without a system call.
    #[inline]
    pub fn peek(&self, offset: u64, len: usize) -> Option<&[u8]> {
        match self.handle.get()? {
            Handle::Mapped(map) => map.bytes.get(usize::try_from(offset).ok()?..)?.get(..len),
            _ => None,
        }
    }

    /// Starts loading a part into the processor's cache, if the file is mapped.
    #[inline]
    pub fn prefetch(&self, offset: u64, len: usize) {
        self.peek(offset, len).inspect(|bytes| cpu::prefetch_all(bytes));
    }

    /// A part's bytes, unchecked.
    #[inline]
    pub fn read_raw(&self, offset: u64, len: usize) -> Result<Cow<'_, [u8]>> {
        match self.peek(offset, len) {
            Some(bytes) => Ok(Cow::Borrowed(bytes)),
            None => self.read_slowly(offset, len),
        }
    }

    fn read_slowly(&self, offset: u64, len: usize) -> Result<Cow<'_, [u8]>> {
        if offset.checked_add(len as u64).is_none_or(|end| end > self.len) {
            return Err(self.corrupt(offset.min(self.len), "a part lies past the end of the file"));
        }
        let file = match self.handle()? {
            Handle::Mapped(map) => return Ok(Cow::Borrowed(&map.bytes[offset as usize..][..len])),
            Handle::Held(file) => file.clone(),
            Handle::Cached => self.folder.open_cached(self.name)?,
        };
        let mut buffer = vec![0; len];
        self.folder.read_at(self.name, &*file, offset, &mut buffer)?;
        Ok(Cow::Owned(buffer))
    }

    /// A part's bytes less its trailing checksum, which is checked on every read.
    #[inline]
    pub fn read(&self, offset: u64, len: usize) -> Result<Cow<'_, [u8]>> {
        let mut bytes = self.read_raw(offset, len)?;
        self.check(offset, &bytes)?;
        match &mut bytes {
            Cow::Borrowed(bytes) => *bytes = &bytes[..len - CHECKSUM_LEN],
            Cow::Owned(bytes) => bytes.truncate(len - CHECKSUM_LEN),
        }
        Ok(bytes)
    }

    #[inline]
    pub fn check(&self, offset: u64, sealed: &[u8]) -> Result<()> {
        match (Place { file: self.salt, offset }).unseal(sealed) {
            Some(_) => Ok(()),
            None => Err(self.corrupt(offset, "the checksum does not match")),
        }
    }

    /// Says that a part will soon be read.
    pub fn read_ahead(&self, part: Range<u64>) {
        let part = part.start as usize..part.end.min(self.len) as usize;
        if let (Ok(Handle::Mapped(map)), false) = (self.handle(), part.is_empty()) {
            (map.read_ahead)(part);
        }
    }

    /// Says that a part is about to be read. For a few pages, that costs more than it saves.
    pub fn fetch(&self, part: Range<u64>) {
        if part.end - part.start > 32 << 10 {
            self.read_ahead(part);
        }
    }

    /// Gives `target` a file of the same name and bytes: a hard link if allowed and possible.
    pub fn copy_to(&self, target: &Folder, may_link: bool) -> Result<()> {
        let (from, to) = (self.folder.path(self.name), target.path(self.name));
        if may_link && target.fs.hard_link(&from, &to).is_ok() {
            return Ok(());
        }
        const STEP: u64 = 256 << 10;
        let file = target.create(self.name)?;
        for offset in (0..self.len).step_by(STEP as usize) {
            self.read_ahead(offset..offset + 8 * STEP);
            let bytes = self.read_raw(offset, STEP.min(self.len - offset) as usize)?;
            target.write_at(self.name, &*file, offset, &bytes)?;
        }
        target.sync_file(self.name, &*file)
    }
}

impl Drop for DataFile {
    fn drop(&mut self) {
        // Windows cannot delete a file that is still mapped.
        if matches!(self.handle.take(), Some(Handle::Mapped(_))) {
            self.folder.maps.fetch_sub(1, Relaxed);
        }
        if *self.obsolete.get_mut() {
            self.folder.remove(self.name);
        }
    }
}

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
        Ok(Self { file: folder.create(data.name)?, data, buffer: Vec::new(), write_len })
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
