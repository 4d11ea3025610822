//! Checks one random read against the model. A wrong answer panics, and an error is returned.

use std::collections::VecDeque;

use super::dice::Dice;
use super::model::{Entries, within};
use crate::{Bytes, Codec, CodecError, Keyspace, Prefixes, Result, Snapshot};

/// Calls a method on the snapshot if there is one, and otherwise its twin on the keyspace.
macro_rules! read {
    ($snapshot:ident, $keyspace:ident.$method:ident($($argument:expr),*)) => {
        match $snapshot {
            Some(snapshot) => snapshot.$method($keyspace, $($argument),*),
            None => $keyspace.$method($($argument),*),
        }
    };
}

/// A codec that any bytes suit.
enum Plain {}

impl Codec for Plain {
    type Value = Vec<u8>;

    fn encode(value: &Vec<u8>) -> Result<impl AsRef<[u8]>, CodecError> {
        Ok(value)
    }

    fn decode(bytes: &[u8]) -> Result<Vec<u8>, CodecError> {
        Ok(bytes.to_vec())
    }
}

pub(super) fn check(
    dice: &mut Dice,
    at: Option<&Snapshot>,
    space: &Keyspace,
    expected: &Entries,
) -> Result<()> {
    let key = |dice: &mut Dice| match expected.keys().nth(dice.roll(256) * expected.len() / 170) {
        Some(present) => present.to_vec(),
        None => dice.key(),
    };
    let pair = |(key, (value, _)): (&Bytes, &(Bytes, _))| (key.clone(), value.clone());
    let value_of = |key: &[u8]| expected.get(key).map(|(value, _)| value.clone());
    match dice.roll(8) {
        0..3 => {
            let key = key(dice);
            assert_eq!(read!(at, space.get(&key))?, value_of(&key), "get {key:?}");
            let typed = &space.with_codec::<Plain>();
            assert_eq!(read!(at, typed.get(&key))?, value_of(&key).map(Vec::from));
            assert_eq!(
                read!(at, space.expiry(&key))?,
                expected.get(&key[..]).and_then(|entry| entry.1)
            );
        }
        3 => {
            let keys: Vec<_> = (0..dice.roll(40)).map(|_| key(dice)).collect();
            assert_eq!(
                read!(at, space.get_many(&keys))?,
                Vec::from_iter(keys.iter().map(|key| value_of(key)))
            );
        }
        4 => {
            let prefix = dice.key();
            let wanted = expected.keys().rev().filter(|key| key.starts_with(&prefix)).cloned();
            let keys: Result<Vec<_>> = read!(at, space.prefix(&prefix)).keys().rev().collect();
            assert_eq!(keys?, Vec::from_iter(wanted), "prefix {prefix:?}");
            let edge = key(dice);
            let page = read!(at, space.range(Prefixes(..=&prefix))).after(&edge).keys().take(5);
            let is_on_page =
                |key: &&Bytes| **key > edge && (**key < prefix || key.starts_with(&prefix));
            let wanted = expected.keys().filter(is_on_page).take(5).cloned();
            assert_eq!(page.collect::<Result<Vec<_>>>()?, Vec::from_iter(wanted), "after {edge:?}");
            assert_eq!(read!(at, space.first())?, expected.first_key_value().map(pair));
            assert_eq!(read!(at, space.last())?, expected.last_key_value().map(pair));
        }
        5 | 6 => {
            let bounds = (dice.bound(key), dice.bound(key));
            let back_share = dice.roll(5);
            let wanted = expected.iter().filter(|(key, _)| within(&bounds, key)).map(pair);
            let mut wanted = VecDeque::from_iter(wanted);
            let mut iter = read!(at, space.range(bounds.clone()));
            for step in 0..wanted.len() + 2 {
                let (got, want) = match step % 4 < back_share {
                    true => (iter.next_back(), wanted.pop_back()),
                    false => (iter.next(), wanted.pop_front()),
                };
                assert_eq!(got.transpose()?, want, "step {step} of {bounds:?}");
            }
        }
        _ => {
            let entries = Vec::from_iter(expected.iter().map(pair));
            let mut cursor = read!(at, space.cursor());
            // 0 is before the first entry, and one more than their count is after the last.
            let mut position = 0;
            for step in 0..12 {
                let target = key(dice);
                let (moved, to) = match dice.roll(if step == 0 { 2 } else { 8 }) {
                    0 => (
                        cursor.seek(&target),
                        1 + entries.partition_point(|(key, _)| *key < target),
                    ),
                    1 => (
                        cursor.seek_back(&target),
                        entries.partition_point(|(key, _)| *key <= target),
                    ),
                    2..5 => (cursor.next(), (position + 1).min(entries.len() + 1)),
                    _ => (cursor.prev(), usize::saturating_sub(position, 1)),
                };
                moved?;
                position = to;
                let want = entries
                    .get(position.wrapping_sub(1))
                    .map(|(key, value)| (&key[..], &value[..]));
                assert_eq!(cursor.entry(), want, "step {step}");
            }
        }
    }
    Ok(())
}
