//! A database's folder, and the operations on its files, whose errors name them.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{File, FileSystem, Lock, Name};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::number::FileNumber;

/// Descriptors kept for reading files that are not mapped.
const OPEN_FILES: usize = 16;

/// What a folder holds.
#[derive(Default)]
pub(crate) struct Listing {
    pub ours: BTreeSet<Name>,
    pub foreign: Vec<OsString>,
}

/// How the folder's files are read.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub map: bool,
    /// Another process may delete the files, so an unmapped one keeps its descriptor.
    pub shared: bool,
}

pub(crate) struct Folder {
    pub fs: Arc<dyn FileSystem>,
    pub dir: PathBuf,
    pub access: Access,
    pub bytes_written: AtomicU64,
    pub(super) maps: AtomicUsize,
    next_number: AtomicU64,
    /// The lock is gone, and with it the right to create and delete.
    released: AtomicBool,
    /// Most recently opened first.
    open_files: Mutex<VecDeque<(Name, Arc<dyn File>)>>,
}

impl Folder {
    pub fn new(fs: Arc<dyn FileSystem>, dir: &Path, access: Access) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            fs,
            // The process may change its working directory while the database is open.
            dir: std::path::absolute(dir).map_err(|cause| {
                Error::invalid(format!("{dir:?} is no path for a database: {cause}"))
            })?,
            access,
            bytes_written: AtomicU64::new(0),
            maps: AtomicUsize::new(0),
            next_number: AtomicU64::new(1),
            released: AtomicBool::new(false),
            open_files: Mutex::default(),
        }))
    }

    /// A handle on another folder of the same file system.
    pub fn sibling(&self, dir: &Path) -> Result<Arc<Self>> {
        Self::new(self.fs.clone(), dir, Access { shared: false, ..self.access })
    }

    pub fn path(&self, name: Name) -> PathBuf {
        self.dir.join(name.to_string())
    }

    pub fn corrupt(&self, name: Name, offset: u64, what: impl Display) -> Error {
        Error::corrupt(&self.path(name), offset, what)
    }

    pub fn missing(&self, name: Name) -> Error {
        self.corrupt(name, 0, "the file is missing")
    }

    pub fn new_number(&self) -> FileNumber {
        FileNumber(self.next_number.fetch_add(1, Relaxed))
    }

    /// Makes sure that new numbers are above `used`.
    pub fn skip_past(&self, used: FileNumber) {
        self.next_number.fetch_max(used.0 + 1, Relaxed);
    }

    /// What the folder holds, or `None` if there is no such folder.
    pub fn list(&self) -> Result<Option<Listing>> {
        let entries = match self.fs.list(&self.dir) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(cause) if cause.kind() == io::ErrorKind::NotADirectory => {
                let dir = self.dir.display();
                return Err(Error::invalid(format!("{dir} is not a folder: a file is in the way")));
            }
            result => result.context("list", &self.dir)?,
        };
        let mut listing = Listing::default();
        for entry in entries {
            match entry.to_str().and_then(Name::parse) {
                Some(name) => drop(listing.ours.insert(name)),
                None if entry == "lost+found" || entry == ".DS_Store" => {}
                None => listing.foreign.push(entry),
            }
        }
        Ok(Some(listing))
    }

    /// Makes the folder and its parents exist, also after a power cut.
    pub fn establish(&self) -> Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        create_with_parents(&*self.fs, &self.dir)?;
        // Any of them may be new: made by the caller, or by an attempt that was cut short.
        for parent in self.dir.ancestors().skip(1) {
            // A service often has its folder inside one that it may not read, or on a fixed image.
            let out_of_reach = [PermissionDenied, ReadOnlyFilesystem, InvalidInput, Unsupported];
            match self.fs.sync_dir(parent) {
                Err(cause) if out_of_reach.contains(&cause.kind()) => {}
                result => result.context("sync", parent)?,
            }
        }
        Ok(())
    }

    /// Establishes a folder that must hold nothing yet.
    pub fn establish_empty(&self) -> Result<()> {
        if self.list()?.is_some_and(|found| !found.ours.is_empty() || !found.foreign.is_empty()) {
            return Err(Error::invalid(format!("{} is not empty", self.dir.display())));
        }
        self.establish()
    }

    pub fn lock(&self) -> Result<Lock> {
        let path = self.path(Name::Lock);
        match self.fs.lock(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                let dir = self.dir.display();
                Err(Error::new(ErrorKind::Locked, format!("{dir} is already open for writing")))
            }
            result => result.context("lock", &path),
        }
    }

    /// Stops this handle from changing the folder, which is about to be unlocked.
    pub fn release(&self) {
        self.released.store(true, Relaxed);
        self.open_files.lock().clear();
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.fs.sync_dir(&self.dir).context("sync", &self.dir)
    }

    pub fn create(&self, name: Name) -> Result<Arc<dyn File>> {
        if self.released.load(Relaxed) {
            return Err(Error::closed());
        }
        let path = self.path(name);
        self.fs.create(&path).context("create", &path)
    }

    /// Opens a file that ought to exist, and gives its length.
    pub fn open(&self, name: Name) -> Result<(Arc<dyn File>, u64)> {
        let path = self.path(name);
        let file = match self.fs.open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Err(self.missing(name)),
            result => result.context("open", &path)?,
        };
        let len = file.len().context("read", &path)?;
        Ok((file, len))
    }

    /// Like [`Self::open`], through a small cache of descriptors.
    pub(super) fn open_cached(&self, name: Name) -> Result<Arc<dyn File>> {
        let mut open_files = self.open_files.lock();
        if let Some((_, file)) = open_files.iter().find(|(open, _)| *open == name) {
            return Ok(file.clone());
        }
        open_files.truncate(OPEN_FILES - 1);
        let (file, _) = self.open(name)?;
        open_files.push_front((name, file.clone()));
        Ok(file)
    }

    pub fn read_at(&self, name: Name, file: &dyn File, offset: u64, to: &mut [u8]) -> Result<()> {
        file.read_at(offset, to).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.corrupt(name, offset, "the file is cut short"),
            _ => Error::io("read", &self.path(name), cause),
        })
    }

    pub fn write_at(&self, name: Name, file: &dyn File, offset: u64, bytes: &[u8]) -> Result<()> {
        file.write_at(offset, bytes).map_err(|cause| Error::io("write", &self.path(name), cause))
    }

    #[track_caller]
    pub fn sync_file(&self, name: Name, file: &dyn File) -> Result<()> {
        file.sync().map_err(|cause| Error::io("sync", &self.path(name), cause))
    }

    pub fn rename(&self, from: Name, to: Name) -> Result<()> {
        let from = self.path(from);
        self.fs.rename(&from, &self.path(to)).context("rename", &from)
    }

    /// Deletes a database that was not finished. The manifest goes first, so that what may be left
    /// does not pass for a whole one.
    pub fn discard(&self) {
        let made = self.list().ok().flatten().unwrap_or_default().ours;
        made.into_iter().for_each(|name| self.remove(name));
    }

    /// Deletes a file that nothing needs. If that fails, the next open tries again.
    pub fn remove(&self, name: Name) {
        self.open_files.lock().retain(|(open, _)| *open != name);
        if !self.released.load(Relaxed)
            && let Err(cause) = self.fs.remove(&self.path(name))
            && cause.kind() != io::ErrorKind::NotFound
        {
            log::warn!("cannot delete {}: {cause}", self.path(name).display());
        }
    }
}

fn create_with_parents(fs: &dyn FileSystem, dir: &Path) -> Result<()> {
    let Some(parent) = dir.parent() else { return Ok(()) };
    let mut created = fs.create_dir(dir);
    if created.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound) {
        create_with_parents(fs, parent)?;
        created = fs.create_dir(dir);
    }
    match created {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result.context("create", dir),
    }
}
