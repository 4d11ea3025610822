//! The system's LevelDB, through its C interface.
//!
//! Every handle is owned by one [`Owned`], and whatever uses a handle is dropped before it.

mod ffi;

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;

use anyhow::{Result, bail};

use self::ffi::*;
use super::{Engine, Entry, MEMORY_BYTES, Mode, Reader, Start};

/// A handle and the function that frees it.
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is paired with its own destructor.
        unsafe { self.1(self.0) }
    }
}

/// Makes a call that can leave an error message.
fn checked<T>(call: impl FnOnce(ErrorOut) -> T) -> Result<T> {
    let mut error = std::ptr::null_mut();
    let value = call(&raw mut error);
    if error.is_null() {
        return Ok(value);
    }
    let _message = Owned(error.cast(), leveldb_free);
    // SAFETY: LevelDB left a C string there.
    bail!("{}", unsafe { CStr::from_ptr(error) }.to_string_lossy())
}

/// A LevelDB database. It is the first field, so it closes before its cache and filter are freed.
pub struct Level {
    db: Owned,
    reads: Owned,
    writes: Owned,
    _cache: Owned,
    _filter: Owned,
}

// SAFETY: a LevelDB database locks for itself, and the options are only read after the open.
unsafe impl Sync for Level {}

impl Engine for Level {
    fn open(dir: &Path, mode: Mode) -> Result<Self> {
        let path = CString::new(dir.as_os_str().as_bytes())?;
        // SAFETY: each handle is live. The open copies `options`, and the rest outlive the database.
        unsafe {
            let cache = Owned(leveldb_cache_create_lru(MEMORY_BYTES), leveldb_cache_destroy);
            let filter = Owned(leveldb_filterpolicy_create_bloom(10), leveldb_filterpolicy_destroy);
            let options = Owned(leveldb_options_create(), leveldb_options_destroy);
            leveldb_options_set_create_if_missing(options.0, 1);
            leveldb_options_set_write_buffer_size(options.0, 64 << 20);
            leveldb_options_set_cache(options.0, cache.0);
            leveldb_options_set_filter_policy(options.0, filter.0);
            let reads = Owned(leveldb_readoptions_create(), leveldb_readoptions_destroy);
            let writes = Owned(leveldb_writeoptions_create(), leveldb_writeoptions_destroy);
            leveldb_writeoptions_set_sync(writes.0, u8::from(mode == Mode::Synced));
            let db = checked(|error| leveldb_open(options.0, path.as_ptr(), error))?;
            Ok(Self { db: Owned(db, leveldb_close), reads, writes, _cache: cache, _filter: filter })
        }
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let db = self.db.0;
        let writes = self.writes.0;
        // SAFETY: the handles are live, and each pointer comes with its length.
        checked(|error| unsafe {
            leveldb_put(db, writes, key.as_ptr(), key.len(), value.as_ptr(), value.len(), error);
        })
    }

    fn put_batch<'a>(&self, entries: impl Iterator<Item = Entry<'a>>) -> Result<()> {
        // SAFETY: as in `put`. The batch copies what it is given.
        unsafe {
            let batch = Owned(leveldb_writebatch_create(), leveldb_writebatch_destroy);
            for (key, value) in entries {
                leveldb_writebatch_put(
                    batch.0,
                    key.as_ptr(),
                    key.len(),
                    value.as_ptr(),
                    value.len(),
                );
            }
            checked(|error| leveldb_write(self.db.0, self.writes.0, batch.0, error))
        }
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        // SAFETY: as in `put`.
        checked(|error| unsafe {
            leveldb_delete(self.db.0, self.writes.0, key.as_ptr(), key.len(), error);
        })
    }

    fn reader(&self) -> Result<impl Reader> {
        Ok(LevelReader { level: self, iterator: None })
    }
}

struct LevelReader<'a> {
    level: &'a Level,
    iterator: Option<Owned>,
}

impl Reader for LevelReader<'_> {
    fn get<T>(&mut self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let db = self.level.db.0;
        let reads = self.level.reads.0;
        let mut len = 0;
        // SAFETY: the handles are live. A result that is not null is `len` bytes, ours to free.
        unsafe {
            let value =
                checked(|error| leveldb_get(db, reads, key.as_ptr(), key.len(), &mut len, error))?;
            let value = (!value.is_null()).then(|| Owned(value, leveldb_free));
            Ok(value.map(|value| read(slice::from_raw_parts(value.0.cast(), len))))
        }
    }

    fn scan(&mut self, start: Start, mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let db = self.level.db.0;
        let reads = self.level.reads.0;
        // SAFETY: the reader borrows the database, so the iterator goes first. It is read and
        // stepped only while valid, and no entry is held across a step.
        unsafe {
            let create = || Owned(leveldb_create_iterator(db, reads), leveldb_iter_destroy);
            let iterator = self.iterator.get_or_insert_with(create).0;
            let entry = || {
                (leveldb_iter_valid(iterator) != 0).then(|| {
                    let mut key_len = 0;
                    let mut value_len = 0;
                    let key = leveldb_iter_key(iterator, &mut key_len);
                    let value = leveldb_iter_value(iterator, &mut value_len);
                    (slice::from_raw_parts(key, key_len), slice::from_raw_parts(value, value_len))
                })
            };
            match start {
                Start::First => leveldb_iter_seek_to_first(iterator),
                Start::Forward(key) => leveldb_iter_seek(iterator, key.as_ptr(), key.len()),
                Start::Backward(key) => {
                    leveldb_iter_seek(iterator, key.as_ptr(), key.len());
                    match entry() {
                        None => leveldb_iter_seek_to_last(iterator),
                        Some((found, _)) if found != key => leveldb_iter_prev(iterator),
                        Some(_) => {}
                    }
                }
            }
            while entry().is_some_and(|(key, value)| visit(key, value)) {
                match start {
                    Start::Backward(_) => leveldb_iter_prev(iterator),
                    _ => leveldb_iter_next(iterator),
                }
            }
            checked(|error| leveldb_iter_get_error(iterator, error))
        }
    }
}
