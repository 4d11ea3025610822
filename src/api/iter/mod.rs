//! Iterators, which give owned entries, and cursors, which lend them.

mod cursor;
mod walk;

use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;

use bytes::{Bytes, BytesMut};

pub use cursor::Cursor;
use walk::End;
pub(crate) use walk::Walk;

use crate::error::Result;
use crate::key::order::Direction;
use crate::key::{KeyType, Raw};

/// Small entries share allocations of up to this size, which is all that one of them keeps alive.
const MAX_CHUNK: usize = 4096;

/// The entries of a range, in key order from either end, all from one moment. It ends after an error.
#[must_use = "an iterator does nothing until it is consumed"]
pub struct Iter<K = Raw> {
    /// `None` once it has ended.
    walk: Option<Result<Walk>>,
    /// A copy of each end's batch, made at its first entry. Its entries are slices of that.
    batches: [Bytes; 2],
    chunks: Chunks,
    key: PhantomData<fn() -> K>,
}

impl<K: KeyType> Iter<K> {
    pub(crate) fn new(walk: Result<Walk>) -> Self {
        let (batches, chunks) = Default::default();
        Self { walk: Some(walk), batches, chunks, key: PhantomData }
    }

    /// The keys alone. No value is decoded, and no large value is fetched.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let files = firndb::Db::open(&dir)?.keyspace("files")?;
    /// files.put("a/large", vec![0; 1 << 20])?;
    /// assert_eq!(files.prefix("a/").keys().next().unwrap()?, "a/large");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn keys(mut self) -> Keys<K> {
        if let Some(Ok(walk)) = &mut self.walk {
            walk.leave_values_out();
        }
        Keys(self)
    }

    #[inline(always)]
    fn advance(&mut self, direction: Direction) -> Option<Result<(K::Owned, Bytes)>> {
        let item = self.try_advance(direction).transpose();
        if !matches!(item, Some(Ok(_))) {
            self.walk = None;
        }
        item
    }

    #[inline(always)]
    fn try_advance(&mut self, direction: Direction) -> Result<Option<(K::Owned, Bytes)>> {
        let Some(walk) = &mut self.walk else { return Ok(None) };
        let walk = walk.as_mut().map_err(|error| error.clone())?;
        let forward = direction == Direction::Forward;
        let (this, other) = if forward { (End::Front, End::Back) } else { (End::Back, End::Front) };
        walk.go(this, None, direction)?;
        let Some(scan) = walk.scan(this) else { return Ok(None) };
        let Some((key, value)) = scan.entry() else { return Ok(None) };
        if walk.scan(other).and_then(|scan| scan.key()) == Some(key) {
            return Ok(None);
        }
        if let Some((bytes, start)) = scan.place_in_batch() {
            let copy = &mut self.batches[this as usize];
            let middle = start + key.len();
            if start == 0 {
                *copy = Bytes::copy_from_slice(bytes);
            }
            let key = K::from_encoded(key, |_| copy.slice(start..middle))?;
            return Ok(Some((key, copy.slice(middle..middle + value.len()))));
        }
        let key = K::from_encoded(key, |key| self.chunks.copy(key, value.len()))?;
        Ok(Some((key, self.chunks.copy(value, 0))))
    }
}

/// Gives small entries their bytes from shared allocations, which grow with the length of the scan.
#[derive(Default)]
struct Chunks {
    chunk: BytesMut,
    copied: usize,
}

impl Chunks {
    /// `next_len` bytes will be wanted next.
    #[inline(always)]
    fn copy(&mut self, bytes: &[u8], next_len: usize) -> Bytes {
        match bytes.len() {
            0 => return Bytes::new(),
            len if len > MAX_CHUNK / 2 => return Bytes::copy_from_slice(bytes),
            len if len > self.chunk.capacity() => {
                self.chunk =
                    BytesMut::with_capacity((8 * self.copied).max(len + next_len).min(MAX_CHUNK));
            }
            _ => {}
        }
        self.copied += bytes.len();
        self.chunk.extend_from_slice(bytes);
        self.chunk.split().freeze()
    }
}

impl<K: KeyType> Iterator for Iter<K> {
    type Item = Result<(K::Owned, Bytes)>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.advance(Direction::Forward)
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl<K: KeyType> DoubleEndedIterator for Iter<K> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.advance(Direction::Backward)
    }
}

impl<K: KeyType> FusedIterator for Iter<K> {}

impl<K> fmt::Debug for Iter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}

/// The keys of an [`Iter`].
#[must_use = "an iterator does nothing until it is consumed"]
#[derive(Debug)]
pub struct Keys<K = Raw>(Iter<K>);

impl<K: KeyType> Iterator for Keys<K> {
    type Item = Result<K::Owned>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map(|(key, _)| key))
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl<K: KeyType> DoubleEndedIterator for Keys<K> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        Some(self.0.next_back()?.map(|(key, _)| key))
    }
}

impl<K: KeyType> FusedIterator for Keys<K> {}
