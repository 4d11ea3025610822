//! An open folder on Windows. Its path is resolved once, and a handle that does not share the
//! right to delete keeps the folder, and those above it, from being renamed.
//!
//! Other handles can stand in the way of a rename. On NTFS under Windows 10 and later, only those
//! that do not share the right to delete, as a virus scanner's may not. Elsewhere, any on the target.

use std::any::Any;
use std::ffi::OsString;
use std::fs::{self, OpenOptions, TryLockError};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf, Prefix};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::resolve;
use crate::env::fs::{Dir, File, IfAbsent, Lock, Name};

const GENERIC_READ: u32 = 0x8000_0000;
/// The least right with which a folder can be synced.
const FILE_ADD_FILE: u32 = 2;
const FILE_SHARE_READ: u32 = 1;
const FILE_SHARE_WRITE: u32 = 2;
/// Allows a handle on a folder.
const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;

const ERROR_INVALID_FUNCTION: i32 = 1;
const ERROR_ACCESS_DENIED: i32 = 5;
const ERROR_SHARING_VIOLATION: i32 = 32;
const ERROR_NOT_SUPPORTED: i32 = 50;
const ERROR_INVALID_PARAMETER: i32 = 87;

/// How long a rename waits for other handles to close. A reader's lasts for one read.
const RENAME_PATIENCE: Duration = Duration::from_secs(10);
const RENAME_PAUSE: Duration = Duration::from_millis(1);

pub struct OpenDir {
    path: PathBuf,
    handle: fs::File,
    /// Whether `handle` has the right to add files, which a sync needs.
    writable: bool,
    /// The lock file could not be deleted, and is to go when it is unlocked.
    lock_unwanted: Arc<AtomicBool>,
}

/// Opens what can then be neither deleted nor renamed.
fn pinning() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE);
    options
}

fn open_folder(path: &Path, rights: u32) -> io::Result<fs::File> {
    pinning().access_mode(rights).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

/// An open target is reported just as a lack of permission is.
fn may_be_in_use(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION))
}

impl OpenDir {
    pub fn new(path: &Path) -> io::Result<Self> {
        let opened = open_folder(path, GENERIC_READ | FILE_ADD_FILE);
        let writable = opened.is_ok();
        let handle = match opened.or_else(|_| open_folder(path, GENERIC_READ)) {
            // Windows reports a path through a file as one that is not there.
            Err(_) if path.ancestors().any(Path::is_file) => {
                return Err(io::ErrorKind::NotADirectory.into());
            }
            opened => opened?,
        };
        if !handle.metadata()?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        // Some drivers, such as those of RAM disks, cannot resolve a path.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        Ok(Self { path, handle, writable, lock_unwanted: Arc::default() })
    }

    fn path_of(&self, name: Name) -> PathBuf {
        self.path.join(name.to_string())
    }
}

struct FileLock {
    /// Taken only by the drop.
    file: Option<fs::File>,
    path: PathBuf,
    unwanted: Arc<AtomicBool>,
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing unlocks too, but not at once.
        let _ = self.file.take().map(|file| file.unlock());
        if self.unwanted.swap(false, Relaxed) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Dir for OpenDir {
    fn list(&self) -> io::Result<Vec<OsString>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn sync(&self) -> io::Result<()> {
        let synced = match self.writable {
            true => self.handle.sync_all(),
            // Another program may have held the folder just when it was opened.
            false => open_folder(&self.path, GENERIC_READ | FILE_ADD_FILE)?.sync_all(),
        };
        synced.or_else(|cause| match cause.raw_os_error() {
            // Some network shares sync no folders. Their names are left to the server.
            Some(ERROR_INVALID_FUNCTION | ERROR_NOT_SUPPORTED | ERROR_INVALID_PARAMETER) => Ok(()),
            _ => Err(cause),
        })
    }

    fn lock(&self, if_absent: IfAbsent) -> io::Result<Lock> {
        let path = self.path_of(Name::Lock);
        let create = if_absent == IfAbsent::Create;
        let file = match pinning().write(true).create(create).truncate(false).open(&path) {
            Err(_) if !create => return Ok(Box::new(())),
            opened => opened?,
        };
        let unwanted = self.lock_unwanted.clone();
        match file.try_lock() {
            Ok(()) => Ok(Box::new(FileLock { file: Some(file), path, unwanted })),
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    fn create(&self, name: Name) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::create_new(self.path_of(name))?))
    }

    fn open(&self, name: Name) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::open(self.path_of(name))?))
    }

    fn open_to_sync(&self, name: Name) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OpenOptions::new().write(true).open(self.path_of(name))?))
    }

    /// The standard library does not say how many names a file has, so only the reserve is reopened.
    /// Nobody reads that, and any handle on it could keep it from being made anew.
    fn reopen(&self, name: Name) -> io::Result<Option<Arc<dyn File>>> {
        if name != Name::Reserve {
            return Ok(None);
        }
        match OpenOptions::new().write(true).open(self.path_of(name)) {
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            opened => Ok(Some(Arc::new(opened?))),
        }
    }

    fn rename(&self, from: Name, to: Name) -> io::Result<()> {
        let began = Instant::now();
        loop {
            let refusal = match fs::rename(self.path_of(from), self.path_of(to)) {
                Err(cause) if may_be_in_use(&cause) => cause,
                result => return result,
            };
            if began.elapsed() >= RENAME_PATIENCE {
                let why = format!("it or {to} is protected, or open in another program: {refusal}");
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
            }
            thread::sleep(RENAME_PAUSE);
        }
    }

    fn hard_link(&self, name: Name, target: &dyn Dir, to: Name) -> io::Result<()> {
        let target = (target as &dyn Any).downcast_ref::<Self>();
        let target = target.ok_or(io::ErrorKind::CrossesDevices)?;
        fs::hard_link(self.path_of(name), target.path_of(to))
    }

    fn remove(&self, name: Name) -> io::Result<()> {
        let is_locked_here = Arc::strong_count(&self.lock_unwanted) > 1;
        if name == Name::Lock && is_locked_here {
            self.lock_unwanted.store(true, Relaxed);
            return Ok(());
        }
        fs::remove_file(self.path_of(name))
    }

    fn reserved_len(&self, name: Name) -> io::Result<u64> {
        let found = fs::symlink_metadata(self.path_of(name))?;
        Ok(if found.is_file() { found.len() } else { 0 })
    }

    fn lacks(&self, name: Name) -> bool {
        matches!(fs::exists(self.path_of(name)), Ok(false))
    }

    fn is_deleted(&self) -> bool {
        matches!(fs::exists(&self.path), Ok(false))
    }

    fn contains(&self, path: &Path) -> bool {
        resolve(path).starts_with(&self.path)
    }

    /// A network drive's letter resolves to its share.
    fn is_local(&self) -> bool {
        let Some(Component::Prefix(prefix)) = self.path.components().next() else { return false };
        matches!(prefix.kind(), Prefix::VerbatimDisk(_))
    }
}

/// A file with a position of its own.
pub struct At<'a>(pub &'a fs::File, pub u64);

impl io::Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.seek_read(buffer, self.1).inspect(|&len| self.1 += len as u64)
    }
}

impl io::Write for At<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.seek_write(bytes, self.1).inspect(|&len| self.1 += len as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
