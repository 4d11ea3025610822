//! Writes that depend on the current value: compare-and-swap, and merges.

use super::Keyspace;
use crate::env::clock::Timestamp;
use crate::error::{Error, Result};
use crate::format::entry::Entry;
use crate::format::operator;
use crate::format::ops::Ops;
use crate::key::{AsKey, KeyType};
use crate::read::{Found, Stack};
use crate::value::ValueType;

impl<K: KeyType, V: ValueType> Keyspace<K, V> {
    /// Commits what `decide` makes of the latest state, with no other commit in between.
    pub(super) fn update<T>(
        &self,
        mut decide: impl FnMut(Stack<'_>, Timestamp, &mut Ops) -> Result<T>,
    ) -> Result<T> {
        let engine = self.engine();
        let space = self.binding.id;
        engine.update(space, engine.config().durability, |stack, ops| {
            decide(stack, engine.clock().now(), ops)
        })
    }

    /// If the value of `key` is `expected`, replaces it with `new`, and says whether it did.
    /// On either side, `None` means that the key is absent.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let locks = firndb::Db::open(&dir)?.keyspace("locks")?;
    /// assert!(locks.compare_and_swap("door", None, Some(b"worker 1"))?);
    /// assert!(!locks.compare_and_swap("door", None, Some(b"worker 2"))?);
    /// assert!(locks.compare_and_swap("door", Some(b"worker 1"), None)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compare_and_swap(
        &self,
        key: impl AsKey<K>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        key.with_encoded(|key| {
            self.update(|stack, now, ops| {
                let is_expected =
                    |found: Found<'_>| found.with_value(|value| Some(value) == expected);
                let matches =
                    stack.get_live(key, || now)?.map_or(Ok(expected.is_none()), is_expected)?;
                if matches {
                    ops.write(stack.space.id, key, new.map_or(Entry::TOMBSTONE, Entry::put))?;
                }
                Ok(matches)
            })
        })
    }

    /// Has the keyspace's merge operator apply `operand` to the value of `key`, without reading it
    /// now. The result keeps the expiry of the value that is live at this commit, if there is one.
    pub fn merge(&self, key: impl AsKey<K>, operand: impl AsRef<[u8]>) -> Result<()> {
        self.write(key, Entry::operand(operand.as_ref(), Timestamp::default()))
    }

    /// Adds to a counter, in a keyspace whose merge operator is [`COUNTER`](crate::COUNTER).
    ///
    /// ```
    /// use firndb::{COUNTER, Keyspace, KeyspaceOptions};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let db = firndb::Db::open(&dir)?;
    /// let hits: Keyspace = db.keyspace_with("hits", KeyspaceOptions::new().merge_operator(COUNTER))?;
    /// hits.increment("/home", 5)?;
    /// hits.increment("/home", -2)?;
    /// assert_eq!((hits.counter("/home")?, hits.counter("/about")?), (3, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn increment(&self, key: impl AsKey<K>, by: i64) -> Result<()> {
        self.merge(key, by.to_le_bytes())
    }

    /// The value of `key` as a counter, which is 0 if the key is absent.
    pub fn counter(&self, key: impl AsKey<K>) -> Result<i64> {
        self.get_with(key, operator::count)?.unwrap_or(Ok(0)).map_err(Error::invalid)
    }
}
