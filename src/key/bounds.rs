//! Ranges of typed keys, turned into ranges of bytes.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use super::order::{KeyRange, is_end};
use super::{AsKey, AsPrefix};

/// A range of keys of type `K`: any range expression, or a pair of [`Bound`]s, over [`AsKey`].
///
/// Unlike [`RangeBounds`], it leaves no type to infer for `..` or for a range of references.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a range in a `Keyspace<{K}>`")]
pub trait KeyBounds<K> {
    /// The start and the end, as stored bytes.
    fn encode(self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>);
}

impl<K> KeyBounds<K> for RangeFull {
    fn encode(self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
        (Bound::Unbounded, Bound::Unbounded)
    }
}

/// A range whose ends are [prefixes](AsPrefix), such as a tuple's leading fields. An end that is
/// included takes in all keys that start with it, and one that is excluded leaves all of those out.
///
/// ```
/// use firndb::{Keyspace, Prefixes};
///
/// let sales: Keyspace<(u16, String)> = firndb::Db::temporary()?.typed_keyspace("sales by year")?;
/// (2020..2030).try_for_each(|year| sales.put((year, "pears"), ""))?;
/// assert_eq!(sales.range(Prefixes(2024..=2026)).count(), 3);
/// # Ok::<(), firndb::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Prefixes<R>(pub R);

fn around_prefixes(
    start: Bound<KeyRange>,
    end: Bound<KeyRange>,
) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
    let start = match start {
        Bound::Included(keys) => Bound::Included(keys.start.into()),
        Bound::Excluded(keys) if is_end(&keys.end) => {
            return (Bound::Unbounded, Bound::Excluded(Vec::new()));
        }
        Bound::Excluded(keys) => Bound::Included(keys.end.into()),
        Bound::Unbounded => Bound::Unbounded,
    };
    let end = match end {
        Bound::Included(keys) if !is_end(&keys.end) => Bound::Excluded(keys.end.into()),
        Bound::Excluded(keys) => Bound::Excluded(keys.start.into()),
        _ => Bound::Unbounded,
    };
    (start, end)
}

macro_rules! ranges {
    ($($range:ty),*) => {$(
        impl<K, Q: AsKey<K>> KeyBounds<K> for $range {
            fn encode(self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
                let encode = |key: &Q| key.with_encoded(<[u8]>::to_vec);
                (self.start_bound().map(encode), self.end_bound().map(encode))
            }
        }

        impl<K, Q: AsPrefix<K>> KeyBounds<K> for Prefixes<$range> {
            fn encode(self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
                let keys = |prefix: &Q| prefix.with_prefix(KeyRange::prefixed);
                around_prefixes(self.0.start_bound().map(keys), self.0.end_bound().map(keys))
            }
        }
    )*};
}

ranges!(Range<Q>, RangeInclusive<Q>, RangeFrom<Q>, RangeTo<Q>, RangeToInclusive<Q>);
ranges!((Bound<Q>, Bound<Q>));
