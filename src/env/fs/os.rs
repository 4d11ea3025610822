//! The real file system.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::ops::Range;
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

use super::{File, FileSystem, Lock, Map, WriteMap};

/// Linux cuts each request to read ahead down to a limit of the device, which is rarely less.
#[cfg(unix)]
const ADVICE_LEN: usize = 128 << 10;

pub(crate) struct OsFileSystem;

impl FileSystem for OsFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        // Windows has no call for this.
        if cfg!(unix) { fs::File::open(dir)?.sync_all() } else { Ok(()) }
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Box::new(FileLock(file))),
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::create_new(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::open(path)?))
    }

    fn reopen(&self, path: &Path) -> io::Result<Option<Arc<dyn File>>> {
        // Windows does not say how many names a file has.
        #[cfg(unix)]
        if fs::symlink_metadata(path).map(|it| it.is_file() && MetadataExt::nlink(&it) == 1)? {
            return match OpenOptions::new().read(true).write(true).open(path) {
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(None),
                opened => Ok(Some(Arc::new(opened?))),
            };
        }
        let _ = path;
        Ok(None)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}

struct FileLock(fs::File);

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough: a child process shares the lock until it execs.
        let _ = self.0.unlock();
    }
}

impl File for fs::File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    #[cfg(unix)]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, buffer, offset)
    }

    #[cfg(unix)]
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::write_all_at(self, bytes, offset)
    }

    #[cfg(windows)]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut windows::At(self, offset), buffer)
    }

    #[cfg(windows)]
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        io::Write::write_all(&mut windows::At(self, offset), bytes)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if linux::reserves_space(self) {
            return linux::allocate(self, len);
        }
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn start_writeback(&self, part: Range<u64>) {
        linux::start_writeback(self, part);
    }

    fn map(&self) -> io::Result<Map> {
        // SAFETY: the engine never changes or truncates a file that it maps for reading. If
        // something else does, reads see wrong bytes, which checksums catch, or raise SIGBUS.
        let map = Arc::new(unsafe { Mmap::map(self)? });
        #[cfg(unix)]
        let _ = map.advise(memmap2::Advice::Random);
        let bytes = Bytes::from_owner(SharedMap(map.clone()));
        let read_ahead = Box::new(move |part: Range<usize>| {
            #[cfg(unix)]
            for start in part.clone().step_by(ADVICE_LEN) {
                let len = ADVICE_LEN.min(part.end - start);
                let _ = map.advise_range(memmap2::Advice::WillNeed, start, len);
            }
            #[cfg(not(unix))]
            let _ = (&map, part);
        });
        Ok(Map { bytes, read_ahead })
    }

    fn map_for_writing(&self) -> Option<Box<dyn WriteMap>> {
        #[cfg(target_os = "linux")]
        if linux::reserves_space(self) {
            return linux::map_for_writing(self);
        }
        None
    }
}

struct SharedMap(Arc<Mmap>);

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io;
    use std::ops::Range;
    use std::os::fd::AsRawFd;

    use memmap2::{Advice, MmapMut, UncheckedAdvice};
    use rustix::fs::{FallocateFlags, fallocate, fstatfs};
    use rustix::io::{Errno, retry_on_intr};

    use super::WriteMap;

    /// Whether the file is on a local file system that overwrites allocated space in place.
    pub fn reserves_space(file: &File) -> bool {
        const EXT4: u32 = 0xEF53;
        const XFS: u32 = 0x5846_5342;
        const TMPFS: u32 = 0x0102_1994;
        fstatfs(file).is_ok_and(|stat| [EXT4, XFS, TMPFS].contains(&(stat.f_type as u32)))
    }

    pub fn allocate(file: &File, len: u64) -> io::Result<()> {
        match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), 0, len)) {
            // ext2 and ext3 share ext4's magic number. `prepare` reserves their space.
            Err(Errno::OPNOTSUPP) => file.set_len(len),
            result => Ok(result?),
        }
    }

    pub fn start_writeback(file: &File, part: Range<u64>) {
        let (offset, len) = (part.start as _, (part.end - part.start) as _);
        // SAFETY: the descriptor is open, and no memory is passed. Without a waiting flag the
        // call does not consume write errors, so the sync that follows still reports them.
        unsafe {
            libc::sync_file_range(file.as_raw_fd(), offset, len, libc::SYNC_FILE_RANGE_WRITE)
        };
    }

    pub fn map_for_writing(file: &File) -> Option<Box<dyn WriteMap>> {
        // SAFETY: the file is a log, which only the lock's holder writes and nobody truncates.
        // The map is never read, so that writes through the descriptor cannot be observed in it.
        let mut map = unsafe { MmapMut::map_mut(file) }.ok()?;
        map.advise(Advice::Random).ok()?;
        // Kernels before 5.14 refuse this advice, and get no mapped writes.
        map.prepare(0..1).ok()?;
        Some(Box::new(map))
    }

    impl WriteMap for MmapMut {
        fn prepare(&mut self, part: Range<usize>) -> io::Result<()> {
            // A sync interrupts the other cores once for each dirty page that is still mapped. So
            // the pages well behind this part are unmapped, all at once.
            let [start, end] = [1 << 20, 64 << 10].map(|behind| part.start.saturating_sub(behind));
            // SAFETY: in a shared map of a file, this advice leaves the contents as they are.
            unsafe { self.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) }?;
            self.advise_range(Advice::PopulateWrite, part.start, part.len())
        }

        fn write_at(&mut self, offset: usize, bytes: &[u8]) {
            self[offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::File;
    use std::io;
    use std::os::windows::fs::FileExt;

    /// A file with a position of its own.
    pub struct At<'a>(pub &'a File, pub u64);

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
}
