//! What all formats but an export have in common: records, one after another, for one keyspace.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use firndb::{MAX_KEY_LEN, Uid64};

use crate::database::Destination;
use crate::key::KeyFormat;
use crate::output::quoted;

/// A reader of one format. It starts before its first record.
pub trait Source {
    /// Moves to the next record, and says whether there is one.
    fn advance(&mut self) -> Result<bool>;

    /// The number of the current record's last line.
    fn line(&self) -> u64;

    /// The current record. One that is passed over is not asked for, and so may be malformed.
    fn record(&self, destination: &Destination) -> Result<Record<'_>>;
}

pub struct Record<'a> {
    pub key: RecordKey<'a>,
    pub value: Cow<'a, [u8]>,
}

pub enum RecordKey<'a> {
    /// As it is stored.
    Given(Cow<'a, [u8]>),
    /// A free ID in the millisecond of this one.
    Timed(Uid64),
    /// An ID from the database's clock.
    New,
}

impl<'a> Record<'a> {
    /// A record of another store, whose key is taken for the stored form of one of `keys`.
    pub fn dumped(key: Cow<'a, [u8]>, value: Cow<'a, [u8]>, keys: &KeyFormat) -> Result<Self> {
        let len = key.len();
        ensure!(len <= MAX_KEY_LEN, "the key has {len} bytes, and the most is {MAX_KEY_LEN}");
        ensure!(
            keys.admits(&key),
            "the key {} is not how a {} is stored; a raw keyspace takes any key",
            quoted(&key),
            keys.type_name
        );
        Ok(Self { key: RecordKey::Given(key), value })
    }
}

/// Faster than `hex::decode`, whose vector grows as it goes.
pub fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let mut bytes = vec![0; digits.len() / 2];
    hex::decode_to_slice(digits, &mut bytes).ok().map(|()| bytes)
}
