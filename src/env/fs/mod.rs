//! The seam for all file I/O.
//!
//! The engine assumes no more of a file system than this: what [`File::sync`] has covered survives
//! a power cut, and so do a folder's entries once [`FileSystem::sync_dir`] has covered them. Of
//! everything else, any part may be lost. A rename is all or nothing.
//!
//! Syncs track their callers, so that a simulated disk can tell them apart and leave out each.

mod data_file;
mod folder;
mod name;
mod os;

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

pub(crate) use data_file::{DataFile, FileWriter};
pub(crate) use folder::{Access, Folder, Listing};
pub(crate) use name::Name;
pub(crate) use os::OsFileSystem;

pub(crate) trait FileSystem: Send + Sync {
    /// Creates one folder, in a parent that exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;
    #[track_caller]
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Locks a file, creating it if need be, until the result drops. Fails with `WouldBlock`.
    fn lock(&self, path: &Path) -> io::Result<Lock>;
    /// Creates a file that does not exist yet.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Opens a file for writing too, unless that is not permitted or it has another name, whose
    /// owner would see the change.
    fn reopen(&self, path: &Path) -> io::Result<Option<Arc<dyn File>>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
}

pub(crate) type Lock = Box<dyn Send + Sync>;

pub(crate) trait File: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    /// Fills all of `buffer`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Grows an empty file to `len` zeros, and reserves their space where that is possible.
    fn allocate(&self, len: u64) -> io::Result<()>;
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Starts writing a part to the disk, so that a later sync has less to wait for.
    fn start_writeback(&self, _part: Range<u64>) {}
    /// Maps a file that will never change again.
    fn map(&self) -> io::Result<Map>;
    /// Maps an allocated file for writing, where such writes are known to be safe.
    fn map_for_writing(&self) -> Option<Box<dyn WriteMap>>;
}

/// A whole file in memory. It outlives the file's descriptor and name.
pub(crate) struct Map {
    pub bytes: Bytes,
    /// Asks for a part to be fetched from the disk. Nothing else is read ahead.
    pub read_ahead: Box<dyn Fn(Range<usize>) + Send + Sync>,
}

/// Writes without a system call. [`File::sync`] covers them.
pub(crate) trait WriteMap: Send {
    /// Readies a part for writing. Trouble shows here as an error, rather than later as a signal.
    fn prepare(&mut self, part: Range<usize>) -> io::Result<()>;
    fn write_at(&mut self, offset: usize, bytes: &[u8]);
}
