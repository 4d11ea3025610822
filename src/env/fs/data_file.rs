//! Immutable files, which are read in checksummed parts.

use std::borrow::Cow;
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::descriptors::{Held, Slot};
use super::{File, Folder, Map, Name};
use crate::env::cpu;
use crate::error::{Error, Result};
use crate::format::encoding::{CHECKSUM_LEN, Place};
use crate::format::number::FileNumber;

const COPY_STEP: u64 = 256 << 10;

/// A table or blob file. It is opened at its first read, and if it is obsolete it is deleted when
/// the last version that holds it drops.
pub(crate) struct DataFile {
    pub(super) folder: Arc<Folder>,
    pub name: Name,
    /// The number under which the file was written, which seeds its checksums.
    pub salt: FileNumber,
    pub len: u64,
    obsolete: AtomicBool,
    handle: OnceLock<Handle>,
    damage: OnceLock<Error>,
}

enum Handle {
    Mapped(Map),
    Held(Held),
    /// Has a descriptor until the process needs it for something else.
    Cached(Arc<Slot>),
}

impl DataFile {
    pub fn new(folder: Arc<Folder>, name: Name, salt: FileNumber, len: u64) -> Self {
        let obsolete = AtomicBool::new(false);
        Self { folder, name, salt, len, obsolete, handle: OnceLock::new(), damage: OnceLock::new() }
    }

    /// A fresh handle on the file of this name in `folder`.
    pub fn reopened(&self, folder: &Arc<Folder>) -> Self {
        Self::new(folder.clone(), self.name, self.salt, self.len)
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
        self.note_damage(self.folder.corrupt(self.name, offset, what))
    }

    /// The first error that showed the file to be corrupt, unreadable or missing.
    pub fn damage(&self) -> Option<Error> {
        self.damage.get().cloned()
    }

    #[cold]
    pub fn note_damage(&self, error: Error) -> Error {
        if self.damage.set(error.clone()).is_ok() {
            self.folder.report_damage();
        }
        error
    }

    /// Opens the file now, so that it stays readable if another process deletes it. That takes a
    /// map or a descriptor, and is not promised once the process has run out of both.
    pub fn take_hold(&self) -> Result<()> {
        self.handle().map(drop)
    }

    #[inline]
    fn handle(&self) -> Result<&Handle> {
        self.handle.get().map_or_else(|| self.open(), Ok)
    }

    #[cold]
    fn open(&self) -> Result<&Handle> {
        let file = self.open_by_name()?.ok_or_else(|| self.missing())?;
        Ok(self.handle.get_or_init(|| self.keep(file)))
    }

    fn open_by_name(&self) -> Result<Option<Arc<dyn File>>> {
        let Some((file, len)) = self.folder.open_if_present(self.name)? else { return Ok(None) };
        if len != self.len {
            let what = format!("the file has {len} bytes instead of {}", self.len);
            return Err(self.corrupt(len.min(self.len), what));
        }
        Ok(Some(file))
    }

    fn keep(&self, file: Arc<dyn File>) -> Handle {
        let folder = &self.folder;
        if folder.may_map()
            && let Ok(map) = file.map()
        {
            return Handle::Mapped(map);
        }
        if folder.access.shared
            && let Some(held) = folder.descriptors.hold(&file)
        {
            return Handle::Held(held);
        }
        let slot = Slot::new(folder.id);
        folder.descriptors.cache(&slot, file);
        Handle::Cached(slot)
    }

    fn refill(&self, slot: &Arc<Slot>) -> Result<Arc<dyn File>> {
        let file = self.open_by_name()?.ok_or_else(|| self.vanished())?;
        self.folder.descriptors.cache(slot, file.clone());
        Ok(file)
    }

    fn missing(&self) -> Error {
        self.note_damage(self.folder.missing(self.name))
    }

    /// The file was there once. Beside a writer, its going is no sign of damage.
    fn vanished(&self) -> Error {
        if !self.folder.access.shared {
            return self.missing();
        }
        let why = "it was deleted, and no descriptor was left to hold it: open the database again";
        Error::io(
            "read",
            &self.folder.path(self.name),
            io::Error::new(io::ErrorKind::NotFound, why),
        )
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
            Handle::Held(held) => held.file.clone(),
            Handle::Cached(slot) => slot.get().map_or_else(|| self.refill(slot), Ok)?,
        };
        self.read_from(&*file, offset, len)
    }

    fn read_from(&self, file: &dyn File, offset: u64, len: usize) -> Result<Cow<'_, [u8]>> {
        let mut buffer = vec![0; len];
        let read = self.folder.read_at(self.name, file, offset, &mut buffer);
        read.map_err(|error| self.note_damage(error))?;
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

    /// Gives `target` a file of the same name and bytes, and says whether that is a hard link.
    pub fn copy_to(&self, target: &Folder, may_link: bool) -> Result<bool> {
        if may_link && self.folder.hard_link(self.name, target).is_ok() {
            return Ok(true);
        }
        // Under a map, a failing device raises a signal. So the handle serves only if the name is gone.
        let source = self.open_by_name()?;
        let copy = target.create(self.name)?;
        for offset in (0..self.len).step_by(COPY_STEP as usize) {
            let len = COPY_STEP.min(self.len - offset) as usize;
            let bytes = match &source {
                Some(source) => self.read_from(&**source, offset, len)?,
                None => {
                    self.read_ahead(offset..offset + 8 * COPY_STEP);
                    self.read_raw(offset, len)?
                }
            };
            target.write_at(self.name, &*copy, offset, &bytes)?;
        }
        target.sync_file(self.name, &*copy)?;
        Ok(false)
    }
}

impl Drop for DataFile {
    fn drop(&mut self) {
        // Windows cannot delete a file that is still mapped.
        drop(self.handle.take());
        if *self.obsolete.get_mut() {
            self.folder.remove(self.name);
        }
    }
}
