//! An open file of the simulated disk, and its maps.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::image::Inode;
use super::{Call, Disk, Effect, State, SyncSite};
use crate::env::fs::{File, Map, WriteMap};

pub(super) struct Handle {
    disk: Disk,
    inode: Inode,
    path: PathBuf,
}

impl Handle {
    /// Opens the inode that `find` gives, in the same step, so that no deletion comes in between.
    pub fn open(
        disk: &Disk,
        call: Call,
        path: &Path,
        find: impl FnOnce(&mut State) -> io::Result<Inode>,
    ) -> io::Result<Arc<dyn File>> {
        let mut handle = None;
        let opened = disk.call(call, |state| {
            let inode = find(state)?;
            state.open.push(inode);
            handle = Some(Self { disk: disk.clone(), inode, path: path.to_owned() });
            Ok(())
        });
        opened.map(|()| Arc::new(handle.expect("the call has taken effect")) as _)
    }

    fn bytes(&self, call: Call) -> io::Result<Arc<Vec<u8>>> {
        self.disk.call(call, |state| Ok(state.image.file(self.inode).cached.clone()))
    }

    /// Takes space for the file up to `end`, or as far as there is any, and says how far that is.
    fn take_space(&self, state: &mut State, end: usize) -> usize {
        let free = state.capacity.map_or(end, |all| all.saturating_sub(state.image.space_used()));
        let space = &mut state.image.file_mut(self.inode).space;
        *space = end.clamp(*space, *space + free);
        end.min(*space)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let open = &mut self.disk.0.lock().open;
        open.swap_remove(open.iter().position(|&inode| inode == self.inode).unwrap());
    }
}

fn full_unless(fits: bool) -> io::Result<()> {
    if fits { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
}

impl File for Handle {
    fn len(&self) -> io::Result<u64> {
        Ok(self.bytes(Call::Look)?.len() as u64)
    }

    /// Files are made in the order of their inodes, and long ago.
    fn modified(&self) -> io::Result<SystemTime> {
        Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(self.inode.0))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let bytes = self.bytes(Call::Read)?;
        let part = bytes.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(part.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.call_in_part(Call::Write, |state, effect| {
            let offset = offset as usize;
            let len = effect.share_of(bytes.len());
            let fits = self.take_space(state, offset + len).saturating_sub(offset);
            state.image.file_mut(self.inode).write(offset, &bytes[..fits]);
            full_unless(fits == bytes.len())
        })
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.disk.call(Call::Allocate, |state| {
            let len = len as usize;
            let fits = if state.sparse { len } else { self.take_space(state, len) };
            state.image.file_mut(self.inode).grow(fits);
            full_unless(fits == len)
        })
    }

    /// Only the space is simulated: the file has no bytes.
    fn reserve(&self, len: u64) -> io::Result<()> {
        let len = len as usize;
        self.disk.call(Call::Allocate, |state| {
            let used = state.image.space_used();
            let free = state.capacity.map_or(len, |all| all.saturating_sub(used));
            full_unless(len <= state.image.file(self.inode).space + free)
        })?;
        self.disk.0.lock().image.file_mut(self.inode).space = len;
        Ok(())
    }

    fn is_linked(&self) -> io::Result<bool> {
        Ok(self.disk.0.lock().image.named().contains(&self.inode))
    }

    #[track_caller]
    fn sync(&self) -> io::Result<()> {
        let site = SyncSite::new(self.path.extension().unwrap_or_default());
        self.disk.call_in_part(Call::Sync, |state, effect| {
            if state.obeys(site) {
                let file = state.image.file_mut(self.inode);
                if effect == Effect::Whole { file.sync() } else { file.fail_to_sync() }
            }
            Ok(())
        })
    }

    fn map(&self) -> io::Result<Map> {
        let bytes = Bytes::from_owner(Mapped(self.bytes(Call::Map)?));
        let len = bytes.len();
        let read_ahead = move |part: Range<usize>| assert!(part.end <= len, "advice past the end");
        Ok(Map { bytes, read_ahead: Box::new(read_ahead) })
    }

    fn map_for_writing(&self) -> Option<Box<dyn WriteMap>> {
        self.disk.call(Call::Map, |state| Ok(!state.sparse)).ok().filter(|&safe| safe)?;
        self.disk.0.lock().open.push(self.inode);
        let file = Self { disk: self.disk.clone(), inode: self.inode, path: self.path.clone() };
        Some(Box::new(MappedLog { file, prepared: 0 }))
    }
}

struct Mapped(Arc<Vec<u8>>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

struct MappedLog {
    file: Handle,
    prepared: usize,
}

impl WriteMap for MappedLog {
    fn prepare(&mut self, part: Range<usize>) -> io::Result<()> {
        assert!(part.end <= self.file.bytes(Call::Map)?.len(), "advice past the end");
        self.prepared = self.prepared.max(part.end);
        Ok(())
    }

    fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.prepared, "a store to this page could raise SIGBUS");
        let mut state = self.file.disk.0.lock();
        state.announce_change();
        state.image.file_mut(self.file.inode).write(offset, bytes);
    }
}
