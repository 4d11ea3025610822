//! The ways to write that only Linux has: into allocated space, ahead of a sync, and through a map.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use memmap2::{Advice, MmapMut, UncheckedAdvice};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};

use super::limits::MapPermit;
use crate::env::cpu;
use crate::env::fs::WriteMap;

/// Grows a file by `part`.
pub fn allocate(file: &File, part: Range<u64>) -> io::Result<()> {
    let len = part.end - part.start;
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), part.start, len)) {
        // As on ext2 and ext3, which share ext4's magic number. A log then reserves as it goes.
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => file.set_len(part.end),
        result => Ok(result?),
    }
}

pub fn start_writeback(file: &File, part: Range<u64>) {
    let offset = part.start as _;
    let len = (part.end - part.start) as _;
    // SAFETY: the descriptor is open, and no memory is passed. Without a waiting flag the
    // call does not consume write errors, so the sync that follows still reports them.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset, len, libc::SYNC_FILE_RANGE_WRITE) };
}

struct MappedLog {
    map: MmapMut,
    _permit: MapPermit,
}

pub fn map_for_writing(file: &File) -> Option<Box<dyn WriteMap>> {
    let permit = MapPermit::new(file.metadata().ok()?.len()).ok()?;
    // SAFETY: the file is a log, which only the lock's holder writes and nobody truncates.
    // The map is never read, so that writes through the descriptor cannot be observed in it.
    let map = unsafe { MmapMut::map_mut(file) }.ok()?;
    map.advise(Advice::Random).ok()?;
    let mut log = MappedLog { map, _permit: permit };
    // Kernels before 5.14 refuse this advice, and get no mapped writes.
    log.prepare(0..1).ok()?;
    Some(Box::new(log))
}

impl WriteMap for MappedLog {
    fn prepare(&mut self, part: Range<usize>) -> io::Result<()> {
        // A sync interrupts the other cores once for each dirty page that is still mapped. So
        // the pages well behind this part are unmapped, all at once.
        let start = part.start.saturating_sub(1 << 20);
        let end = part.start.saturating_sub(64 << 10);
        // SAFETY: in a shared map of a file, this advice leaves the contents as they are.
        unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) }?;
        self.map.advise_range(Advice::PopulateWrite, part.start, part.len())
    }

    fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        let target = &mut self.map[offset..][..bytes.len()];
        target.copy_from_slice(bytes);
        cpu::prefetch_for_appends(target.as_ptr_range().end, bytes.len());
    }
}
