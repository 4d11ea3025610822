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
use crate::key::order::{Direction, KeyRange, successor};
use crate::key::{AsKey, KeyType, Raw};
use crate::value::ValueType;

/// Small entries share allocations of up to this size, which is all that one of them keeps alive.
const MAX_CHUNK: usize = 4096;

/// The entries of a range, in key order from either end, all from one moment. It ends after an error.
#[must_use = "an iterator does nothing until it is consumed"]
pub struct Iter<K = Raw, V = Raw> {
    /// `None` once it has ended.
    walk: Option<Result<Walk>>,
    /// A copy of each end's batch, made at its first entry. Its entries are slices of that.
    batches: [Bytes; 2],
    chunks: Chunks,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: KeyType, V: ValueType> Iter<K, V> {
    pub(crate) fn new(walk: Result<Walk>) -> Self {
        Self::of(Some(walk))
    }

    fn of(walk: Option<Result<Walk>>) -> Self {
        Self { walk, batches: Default::default(), chunks: Chunks::default(), types: PhantomData }
    }

    /// Those of its entries whose keys are above `key`. With the last key of one page, that is the next
    /// page, however many entries come before it.
    ///
    /// ```
    /// let files = firndb::Db::temporary()?.keyspace("files")?;
    /// ["a/1", "a/2", "a/3", "b/1"].iter().try_for_each(|name| files.put(name, ""))?;
    /// assert_eq!(files.prefix("a/").after("a/2").keys().collect::<Result<Vec<_>, _>>()?, ["a/3"]);
    /// assert_eq!(files.prefix("a/").before("a/3").keys().next_back().unwrap()?, "a/2");
    /// # Ok::<(), firndb::Error>(())
    /// ```
    pub fn after(self, key: impl AsKey<K>) -> Self {
        self.within(KeyRange { start: key.with_encoded(successor), ..KeyRange::all() })
    }

    /// Those of its entries whose keys are below `key`. With `rev`, that pages backward.
    pub fn before(self, key: impl AsKey<K>) -> Self {
        self.within(KeyRange { end: key.with_encoded(Bytes::copy_from_slice), ..KeyRange::all() })
    }

    fn within(self, range: KeyRange) -> Self {
        Self::of(self.walk.map(|walk| Ok(walk?.rest_within(&range))))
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
        Keys(Iter {
            walk: self.walk,
            batches: self.batches,
            chunks: self.chunks,
            types: PhantomData,
        })
    }

    #[inline(always)]
    fn advance(&mut self, direction: Direction) -> Option<Result<(K::Owned, V::Owned)>> {
        let item = self.try_advance(direction).transpose();
        if !matches!(item, Some(Ok(_))) {
            self.walk = None;
        }
        item
    }

    #[inline(always)]
    fn try_advance(&mut self, direction: Direction) -> Result<Option<(K::Owned, V::Owned)>> {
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
            let owned_key = K::from_encoded(key, |_| copy.slice(start..middle))?;
            let own = |value: &[u8]| copy.slice(middle..middle + value.len());
            return Ok(Some((owned_key, walk.binding().decode::<V>(key, value, own)?)));
        }
        let owned_key = K::from_encoded(key, |key| self.chunks.copy(key, value.len()))?;
        let shared = scan.shared_value().cloned();
        let own = |value: &[u8]| shared.unwrap_or_else(|| self.chunks.copy(value, 0));
        Ok(Some((owned_key, walk.binding().decode::<V>(key, value, own)?)))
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

impl<K: KeyType, V: ValueType> Iterator for Iter<K, V> {
    type Item = Result<(K::Owned, V::Owned)>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.advance(Direction::Forward)
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl<K: KeyType, V: ValueType> DoubleEndedIterator for Iter<K, V> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.advance(Direction::Backward)
    }
}

impl<K: KeyType, V: ValueType> FusedIterator for Iter<K, V> {}

impl<K, V> fmt::Debug for Iter<K, V> {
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
