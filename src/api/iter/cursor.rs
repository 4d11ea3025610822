//! Cursors.

use std::fmt;
use std::marker::PhantomData;
use std::time::SystemTime;

use super::walk::{End, Walk};
use crate::error::Result;
use crate::key::order::Direction::{self, Backward, Forward};
use crate::key::{AsKey, Key, KeyBuf, Raw};
use crate::read::Scan;

/// A position among the entries of one moment. It lends each entry, and turns round at any point.
///
/// A new cursor is on no entry: [`Self::next`] takes it to the first, and [`Self::prev`] to the
/// last. Past either end, or after an error, it is on no entry and stays so until it turns round or
/// seeks.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let fruit = firndb::Db::open(&dir)?.keyspace("fruit")?;
/// fruit.put("apple", "red")?;
/// fruit.put("pear", "green")?;
/// let mut cursor = fruit.cursor();
/// cursor.seek("b")?;
/// assert_eq!(cursor.entry(), Some((&b"pear"[..], &b"green"[..])));
/// cursor.prev()?;
/// assert_eq!(cursor.entry(), Some((&b"apple"[..], &b"red"[..])));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Cursor<K = Raw> {
    walk: Result<Walk>,
    key: PhantomData<fn() -> K>,
}

impl<K> Cursor<K> {
    pub(crate) fn new(walk: Result<Walk>) -> Self {
        Self { walk, key: PhantomData }
    }

    #[inline]
    fn go(&mut self, target: Option<&[u8]>, direction: Direction) -> Result<()> {
        self.walk.as_mut().map_err(|error| error.clone())?.go(End::Front, target, direction)
    }

    #[inline]
    fn scan(&self) -> Option<&Scan<'_>> {
        self.walk.as_ref().ok()?.scan(End::Front)
    }

    /// Moves to the first entry at or after `key`.
    pub fn seek(&mut self, key: impl AsKey<K>) -> Result<()> {
        key.with_encoded(|key| self.go(Some(key), Forward))
    }

    /// Moves to the last entry at or before `key`.
    pub fn seek_back(&mut self, key: impl AsKey<K>) -> Result<()> {
        let mut after = KeyBuf::new();
        key.with_encoded(|key| after.extend_from_slice(key));
        after.extend_from_slice(&[0]);
        self.go(Some(&after), Backward)
    }

    /// Moves to the next entry.
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "an iterator cannot lend")]
    pub fn next(&mut self) -> Result<()> {
        self.go(None, Forward)
    }

    /// Moves to the previous entry.
    #[inline]
    pub fn prev(&mut self) -> Result<()> {
        self.go(None, Backward)
    }

    /// When the current entry expires, retention aside.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.scan().filter(|scan| scan.key().is_some())?.expiry().map(SystemTime::from)
    }
}

impl Cursor<Raw> {
    /// The current key and value.
    #[inline]
    pub fn entry(&self) -> Option<(&[u8], &[u8])> {
        self.scan()?.entry()
    }
}

impl<K: Key> Cursor<K> {
    /// The current key and value. It is an error if a raw view stored a key that is no `K`.
    #[inline]
    pub fn entry(&self) -> Result<Option<(K, &[u8])>> {
        self.scan()
            .and_then(Scan::entry)
            .map(|(key, value)| Ok((K::from_key_bytes(key)?, value)))
            .transpose()
    }
}

impl<K> fmt::Debug for Cursor<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor").finish_non_exhaustive()
    }
}
