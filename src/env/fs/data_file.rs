//! Immutable data that is read in checksummed parts.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::StoredFile;
use crate::env::cache::Shelf;
use crate::env::cpu;
use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::{CHECKSUM_LEN, Place};
use crate::format::number::FileNumber;

/// A whole file, or one table of a pack. Offsets count from its own start, so it can be copied.
pub(crate) struct DataFile {
    /// Its bytes, once a read has found the file mapped. They drop before the file does.
    mapped: OnceLock<Bytes>,
    pub stored: Arc<StoredFile>,
    /// Where it starts in `stored`.
    pub start: u64,
    pub len: u64,
    /// The number under which it was written, which seeds its checksums.
    pub salt: FileNumber,
    /// For a blob file: those of its values that the cache holds.
    pub cached: Shelf,
    damage: OnceLock<Box<Error>>,
}

impl DataFile {
    pub fn whole(stored: Arc<StoredFile>, salt: FileNumber) -> Self {
        let len = stored.len;
        Self::within(stored, 0..len, salt)
    }

    pub fn within(stored: Arc<StoredFile>, part: Range<u64>, salt: FileNumber) -> Self {
        debug_assert!(part.start <= part.end && part.end <= stored.len);
        let Range { start, end } = part;
        Self {
            mapped: OnceLock::new(),
            stored,
            start,
            len: end - start,
            salt,
            cached: Shelf::default(),
            damage: OnceLock::new(),
        }
    }

    /// A fresh handle on the same place in `stored`, which has the same contents.
    pub fn reopened(&self, stored: Arc<StoredFile>) -> Self {
        Self::within(stored, self.start..self.start + self.len, self.salt)
    }

    #[cold]
    pub fn corrupt(&self, offset: u64, what: impl Display) -> Error {
        let StoredFile { folder, name, .. } = &*self.stored;
        self.note_damage(folder.corrupt(*name, self.start + offset, what))
    }

    /// The first error that showed it to be corrupt, unreadable or missing.
    pub fn damage(&self) -> Option<Error> {
        self.damage.get().map(|error| Error::clone(error))
    }

    #[cold]
    pub fn note_damage(&self, error: Error) -> Error {
        if self.damage.set(Box::new(error.clone())).is_ok() {
            self.stored.folder.report_damage();
        }
        error
    }

    /// A part's bytes, unchecked, if they can be had without a system call.
    #[inline]
    pub fn peek(&self, offset: u64, len: usize) -> Option<&[u8]> {
        self.mapped.get()?.get(usize::try_from(offset).ok()?..)?.get(..len)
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
        if let Some(map) = self.stored.map().map_err(|error| self.note_if_corrupt(error))? {
            let own = self.start as usize..(self.start + self.len) as usize;
            self.mapped.get_or_init(|| map.bytes.slice(own));
        }
        let start = self.start + offset;
        let note_failure = |error: &Error| _ = self.note_damage(error.clone());
        let read = self.stored.read(start..start + len as u64, note_failure);
        read.map_err(|error| self.note_if_corrupt(error))
    }

    /// A file that cannot be opened for another reason may be sound.
    fn note_if_corrupt(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::Corruption { self.note_damage(error) } else { error }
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
        self.stored.read_ahead(self.start + part.start..self.start + part.end.min(self.len));
    }

    /// Says that a part is about to be read. For a few pages, that costs more than it saves.
    pub fn fetch(&self, part: Range<u64>) {
        if part.end.saturating_sub(part.start) > 32 << 10 {
            self.read_ahead(part);
        }
    }
}
