//! An immutable file on the disk: how it is opened, kept open, copied and deleted.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::UNIX_EPOCH;

use xxhash_rust::xxh3::xxh3_64;

use super::descriptors::{Held, Slot};
use super::{File, Folder, Map, Name};
use crate::error::{Context, Error, Result};

const COPY_STEP: u64 = 256 << 10;

/// It is opened at its first read, and if it is obsolete it is deleted when it drops.
pub(crate) struct StoredFile {
    pub(super) folder: Arc<Folder>,
    pub name: Name,
    pub len: u64,
    obsolete: AtomicBool,
    handle: OnceLock<Handle>,
}

enum Handle {
    Mapped(Map),
    Held(Held),
    /// Has a descriptor until the process needs it for something else.
    Cached(Arc<Slot>),
}

impl StoredFile {
    pub fn new(folder: Arc<Folder>, name: Name, len: u64) -> Self {
        Self { folder, name, len, obsolete: AtomicBool::new(false), handle: OnceLock::new() }
    }

    /// A file of which only the name is known.
    pub fn find(folder: &Arc<Folder>, name: Name) -> Result<Self> {
        let (_, len) = folder.open(name)?;
        Ok(Self::new(folder.clone(), name, len))
    }

    pub fn set_obsolete(&self, obsolete: bool) {
        self.obsolete.store(obsolete, Relaxed);
    }

    pub fn is_obsolete(&self) -> bool {
        self.obsolete.load(Relaxed)
    }

    /// Has it deleted when its last reader goes, or else at the close.
    pub fn retire(&self) {
        self.folder.note_obsolete(self.name);
        self.set_obsolete(true);
    }

    pub fn rename(&mut self, name: Name) -> Result<()> {
        // A rename that reports failure may have taken effect.
        self.folder.rename(self.name, name).inspect_err(|_| self.folder.remove(name))?;
        self.name = name;
        Ok(())
    }

    /// The same bytes under a second, temporary name, which starts out obsolete.
    pub fn link(&self) -> Result<Self> {
        self.link_as(Name::Temp(self.folder.new_number()))
    }

    pub fn link_as(&self, name: Name) -> Result<Self> {
        let link = Self::new(self.folder.clone(), name, self.len);
        link.set_obsolete(true);
        self.folder.hard_link(self.name, &self.folder, link.name)?;
        Ok(link)
    }

    /// Opens the file now, so that it stays readable if another process deletes it. That takes a
    /// map or a descriptor, and is not promised once the process has run out of both.
    pub fn take_hold(&self) -> Result<()> {
        self.handle().map(drop)
    }

    /// Its map, if it can have one.
    pub(super) fn map(&self) -> Result<Option<&Map>> {
        Ok(if let Handle::Mapped(map) = self.handle()? { Some(map) } else { None })
    }

    /// `part` lies within the file. `failed` is told if the file is open and its device refuses.
    pub(super) fn read(&self, part: Range<u64>, failed: impl Fn(&Error)) -> Result<Cow<'_, [u8]>> {
        let file = match self.handle()? {
            Handle::Mapped(map) => {
                return Ok(Cow::Borrowed(&map.bytes[part.start as usize..part.end as usize]));
            }
            Handle::Held(held) => held.file.clone(),
            Handle::Cached(slot) => slot.get().map_or_else(|| self.refill(slot), Ok)?,
        };
        self.read_from(&*file, part).inspect_err(failed)
    }

    /// Says that a part will soon be read.
    pub(super) fn read_ahead(&self, part: Range<u64>) {
        let part = part.start as usize..part.end.min(self.len) as usize;
        if !part.is_empty()
            && let Ok(Some(map)) = self.map()
        {
            (map.read_ahead)(part);
        }
    }

    /// Gives `target` a file of the same name and bytes, and says whether that is a hard link.
    pub fn copy_to(&self, target: &Folder, may_link: bool) -> Result<bool> {
        if may_link && self.folder.hard_link(self.name, target, self.name).is_ok() {
            return Ok(true);
        }
        let starts = (0..self.len).step_by(COPY_STEP as usize);
        let parts = starts.map(|start| self.read_to_copy(start..self.len.min(start + COPY_STEP)));
        target.write_whole(self.name, parts)?;
        Ok(false)
    }

    /// Under a map, a failing device raises a signal. So the handle serves only if the name is gone.
    pub fn read_to_copy(&self, part: Range<u64>) -> Result<Cow<'_, [u8]>> {
        if let Some(source) = self.open_by_name()? {
            return self.read_from(&*source, part);
        }
        self.read_ahead(part.start..part.end + 8 * COPY_STEP);
        self.read(part, |_| {})
    }

    /// Tells it from other files without reading much: by its length, its time and its end, where its
    /// salt is. It stays the same under a new name. `None` if it has no name any more.
    pub fn fingerprint(&self) -> Result<Option<u64>> {
        let Some(file) = self.open_by_name()? else { return Ok(None) };
        let modified = file.modified().context("read", &self.folder.path(self.name))?;
        let nanos = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let end = self.read_from(&*file, self.len.saturating_sub(256)..self.len)?;
        Ok(Some(xxh3_64(&[&self.len.to_le_bytes()[..], &nanos.to_le_bytes(), &end].concat())))
    }

    fn handle(&self) -> Result<&Handle> {
        self.handle.get().map_or_else(|| self.open(), Ok)
    }

    #[cold]
    fn open(&self) -> Result<&Handle> {
        let file = self.open_by_name()?.ok_or_else(|| self.folder.missing(self.name))?;
        Ok(self.handle.get_or_init(|| self.keep(file)))
    }

    fn open_by_name(&self) -> Result<Option<Arc<dyn File>>> {
        let Some((file, len)) = self.folder.open_if_present(self.name)? else { return Ok(None) };
        if len != self.len {
            let what = format!("the file has {len} bytes instead of {}", self.len);
            return Err(self.folder.corrupt(self.name, len.min(self.len), what));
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

    /// The file was there once. Beside a writer, its going is no sign of damage.
    fn vanished(&self) -> Error {
        if !self.folder.access.shared {
            return self.folder.missing(self.name);
        }
        let why = "it was deleted, and no descriptor was left to hold it: open the database again";
        let cause = io::Error::new(io::ErrorKind::NotFound, why);
        Error::io("read", &self.folder.path(self.name), cause)
    }

    fn read_from(&self, file: &dyn File, part: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let mut buffer = vec![0; (part.end - part.start) as usize];
        self.folder.read_at(self.name, file, part.start, &mut buffer)?;
        Ok(Cow::Owned(buffer))
    }
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        // Windows cannot delete a file that is still mapped.
        drop(self.handle.take());
        if *self.obsolete.get_mut() {
            self.folder.remove(self.name);
        }
    }
}
