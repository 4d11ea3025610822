//! A folder as a whole: making it, locking it, noticing that it is gone, and letting it go.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::{Folder, State};
use crate::env::fs::{FileSystem, IfAbsent, Lock, Name, lock};
use crate::error::{Context, Error, ErrorKind, Result};

impl Folder {
    /// Makes the folder and its parents exist, also after a power cut.
    pub fn establish(&self) -> Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        self.check_may_change()?;
        if self.find()?.is_none() {
            create_with_parents(&*self.fs, &self.dir)?;
            self.opened()?;
        }
        // Any of them may be new: made by the caller, or by an attempt that was cut short.
        for parent in self.dir.ancestors().skip(1) {
            // A service often has its folder inside one that it may not read, or on a fixed image.
            let out_of_reach = [PermissionDenied, ReadOnlyFilesystem, InvalidInput, Unsupported];
            match self.descriptors.making_room(|| self.fs.open_dir(parent)?.sync()) {
                Err(cause) if out_of_reach.contains(&cause.kind()) => {}
                result => result.context("sync", parent)?,
            }
        }
        Ok(())
    }

    /// Establishes a folder that must hold nothing yet.
    pub fn establish_empty(&self) -> Result<()> {
        if self.list()?.is_some_and(|found| !found.is_empty()) {
            return Err(self.not_empty());
        }
        self.expect_empty.store(true, Relaxed);
        self.establish()
    }

    fn not_empty(&self) -> Error {
        Error::invalid(format!("{} is not empty", self.dir.display()))
    }

    /// Whether this folder, which need not exist yet, is `other` or lies below it.
    pub fn is_inside(&self, other: &Self) -> bool {
        match other.opened() {
            Ok(other) => other.contains(&self.dir),
            Err(_) => self.dir.starts_with(&other.dir),
        }
    }

    /// Keeps other writers out until the result drops.
    pub fn lock(&self) -> Result<Lock> {
        self.check_may_change()?;
        let lock = self.lock_with(IfAbsent::Create)?;
        // Somebody else may have filled it since, with files that `discard` would take for ours.
        if self.expect_empty.swap(false, Relaxed)
            && let Ok(Some(found)) = self.list()
            && found.ours.iter().any(|&name| name != Name::Lock)
        {
            return Err(self.not_empty());
        }
        Ok(lock)
    }

    /// Like [`Self::lock`], but leaves the folder as it is.
    pub fn lock_without_creating(&self) -> Result<Lock> {
        self.lock_with(IfAbsent::Skip)
    }

    fn lock_with(&self, if_absent: IfAbsent) -> Result<Lock> {
        let dir = self.opened()?;
        match self.descriptors.making_room(|| dir.lock(if_absent)) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                let dir = self.dir.display();
                Err(Error::new(ErrorKind::Locked, format!("{dir} is already open for writing")))
            }
            result => result.context("lock", &self.path(Name::Lock)),
        }
    }

    /// Fails if the folder or its manifest has been deleted. It may have been renamed.
    pub fn check_present(&self) -> Result<()> {
        let dir = self.opened()?;
        if !dir.lacks(Name::Manifest) {
            return Ok(());
        }
        let what = if dir.is_deleted() { "the folder" } else { "its firndb.manifest" };
        let why = format!("{what} was deleted while the database was open");
        Err(Error::io("write to", &self.dir, io::Error::new(io::ErrorKind::NotFound, why)))
    }

    /// Closes the folder, which is about to be unlocked. Nothing more is opened or changed in it.
    pub fn release(&self) {
        if !self.origin.is_forked() {
            // From here on a reader is told of the close, and not of a missing file.
            let former = std::mem::replace(&mut *lock(&self.state), State::Released);
            self.descriptors.close_all_of(self.id);
            if let State::Open(dir) = former {
                self.remove_unwanted(&*dir);
            }
        }
    }

    /// Deletes a database that was not finished, from a folder that was empty. The manifest goes
    /// first, so that what may be left does not pass for a whole one.
    pub fn discard(&self) {
        let mut made = self.list().ok().flatten().unwrap_or_default().ours;
        made.retain(|name| !matches!(name, Name::Lock | Name::Format1Temp(_)));
        made.into_iter().for_each(|name| self.remove(name));
        self.remove(Name::Lock);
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
