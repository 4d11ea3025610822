//! The reserve: a file that only holds disk space, to be given up when the disk is full.

use std::io;

use super::Folder;
use super::removal::remove_if_present;
use crate::env::fs::Name;
use crate::error::{Context, Result};

impl Folder {
    /// How much space the reserve holds. One that is a link, or a copy with holes, holds none.
    pub fn reserve_len(&self) -> Result<u64> {
        let Some(dir) = self.find()? else { return Ok(0) };
        match dir.reserved_len(Name::Reserve) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(0),
            result => result.context("read", &self.path(Name::Reserve)),
        }
    }

    /// Makes the reserve hold `len` bytes, or fails and leaves it as much as it had. Nothing is synced.
    pub fn set_reserve(&self, len: u64) -> Result<()> {
        let dir = self.opened_to_change()?;
        let path = self.path(Name::Reserve);
        if len == 0 {
            return remove_if_present(&*dir, Name::Reserve).context("delete", &path);
        }
        let former = self.reserve_len()?;
        if former == len {
            return Ok(());
        }
        if former > 0
            && let Some(file) = self.reopen(Name::Reserve)?
        {
            return file.reserve(len).context("allocate", &path);
        }
        remove_if_present(&*dir, Name::Reserve).context("delete", &path)?;
        self.create_reserve(len).inspect_err(|_| {
            if former > 0 {
                let _ = self.create_reserve(former);
            }
        })
    }

    fn create_reserve(&self, len: u64) -> Result<()> {
        let path = self.path(Name::Reserve);
        self.create(Name::Reserve)
            .and_then(|file| file.reserve(len).context("allocate", &path))
            .inspect_err(|_| self.remove(Name::Reserve))
    }
}
