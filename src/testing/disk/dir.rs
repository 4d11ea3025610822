//! An open folder of the simulated disk. Folders there never move, so a path stands for one.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::handle::Handle;
use super::image::Node;
use super::{Call, Disk, State, SyncSite};
use crate::env::fs::{Dir, File, IfAbsent, Lock, Name};

pub(super) struct OpenDir {
    pub disk: Disk,
    pub path: PathBuf,
}

impl OpenDir {
    fn path_of(&self, name: Name) -> PathBuf {
        self.path.join(name.to_string())
    }
}

struct Locked(Disk, PathBuf);

impl Drop for Locked {
    fn drop(&mut self) {
        self.0.0.lock().locked.remove(&self.1);
    }
}

impl Dir for OpenDir {
    fn list(&self) -> io::Result<Vec<OsString>> {
        self.disk.call(Call::Look, |state| state.image.list(&self.path))
    }

    #[track_caller]
    fn sync(&self) -> io::Result<()> {
        let site = SyncSite::new("folder".as_ref());
        self.disk.call(Call::Sync, |state| match state.obeys(site) {
            true => state.image.sync_dir(&self.path, &state.open),
            false => Ok(()),
        })
    }

    fn lock(&self, if_absent: IfAbsent) -> io::Result<Lock> {
        let path = self.path_of(Name::Lock);
        self.disk.call(Call::Name, |state| match state.image.inode(&path) {
            Err(_) if if_absent == IfAbsent::Create => state.create(&path).map(drop),
            _ => Ok(()),
        })?;
        if !self.disk.0.lock().locked.insert(self.path.clone()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Locked(self.disk.clone(), self.path.clone())))
    }

    fn create(&self, name: Name) -> io::Result<Arc<dyn File>> {
        let path = self.path_of(name);
        Handle::open(&self.disk, Call::Name, &path, |state| state.create(&path))
    }

    fn open(&self, name: Name) -> io::Result<Arc<dyn File>> {
        let path = self.path_of(name);
        Handle::open(&self.disk, Call::Look, &path, |state| state.image.inode(&path))
    }

    fn reopen(&self, name: Name) -> io::Result<Option<Arc<dyn File>>> {
        self.open(name).map(Some)
    }

    fn rename(&self, from: Name, to: Name) -> io::Result<()> {
        let from = self.path_of(from);
        let to = self.path_of(to);
        self.disk.call(Call::Name, |State { image, .. }| {
            let file = Node::File(image.inode(&from)?);
            image.change(&[(&from, None), (&to, Some(file))])
        })
    }

    fn hard_link(&self, name: Name, target: &dyn Dir, to: Name) -> io::Result<()> {
        let target: &Self = (target as &dyn Any).downcast_ref().ok_or(ErrorKind::CrossesDevices)?;
        self.disk.call(Call::Name, |State { image, .. }| {
            let file = Node::File(image.inode(&self.path_of(name))?);
            image.link(&target.path_of(to), file)
        })
    }

    fn remove(&self, name: Name) -> io::Result<()> {
        let path = self.path_of(name);
        self.disk.call(Call::Name, |State { image, .. }| {
            image.inode(&path).and_then(|_| image.change(&[(&path, None)]))
        })
    }

    fn reserved_len(&self, name: Name) -> io::Result<u64> {
        self.disk.call(Call::Look, |State { image, .. }| {
            Ok(image.file(image.inode(&self.path_of(name))?).space as u64)
        })
    }

    fn lacks(&self, name: Name) -> bool {
        self.disk.0.lock().image.inode(&self.path_of(name)).is_err()
    }

    fn is_deleted(&self) -> bool {
        self.disk.0.lock().image.list(&self.path).is_err()
    }

    fn contains(&self, path: &Path) -> bool {
        path.starts_with(&self.path)
    }

    fn is_local(&self) -> bool {
        true
    }
}
