//! Commits an import's records in bounded memory, and counts what has been stored.
//!
//! Records go in batches. Once keys have ascended for long enough, they go into a bulk load for as
//! long as they still do. Either is committed before the other starts, so the order is kept.

use std::mem;

use anyhow::{Result, ensure};
use firndb::{Batch, BulkLoad, Db, Expiry, Keyspace, MAX_VALUE_LEN, Uid64};

const BATCH_BYTES: usize = 256 << 10;
/// A bulk load costs a flush and some syncs, which a small keyspace would not repay.
const MIN_ASCENT_BYTES: usize = 1 << 20;
/// Counted for each record, so that a batch of empty ones is bounded too.
const RECORD_OVERHEAD: usize = 32;

/// How far an import has come.
#[derive(Default)]
pub struct Tally {
    pub stored: u64,
    pub skipped: u64,
    /// The line of the last record that is stored.
    pub last_line: u64,
}

/// Records that are not yet committed.
enum Pending {
    Batch(Batch),
    Bulk(Box<BulkLoad>),
    /// Values that get their IDs when they are committed.
    Appends(Keyspace<Uid64>, Vec<Vec<u8>>),
}

/// The latest records, as far back as their keys ascend within one keyspace.
#[derive(Default)]
struct Ascent {
    keyspace: String,
    last_key: Vec<u8>,
    bytes: usize,
}

impl Ascent {
    /// Adds a record, and says whether it goes on from the one before.
    fn extend(&mut self, keyspace: &str, key: &[u8], bytes: usize) -> bool {
        let goes_on = self.keyspace == keyspace && self.last_key[..] < *key;
        if !goes_on {
            keyspace.clone_into(&mut self.keyspace);
            self.bytes = 0;
        }
        key.clone_into(&mut self.last_key);
        self.bytes = self.bytes.saturating_add(bytes);
        goes_on
    }
}

pub struct Loader<'a> {
    pub db: Db,
    pub tally: &'a mut Tally,
    pending: Option<Pending>,
    pending_records: u64,
    /// What the pending records take in memory.
    pending_bytes: usize,
    pending_line: u64,
    ascent: Ascent,
}

impl<'a> Loader<'a> {
    /// Runs `fill`, and makes all that it has added durable even if it then fails.
    pub fn run(
        db: Db,
        tally: &'a mut Tally,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut loader = Self {
            db,
            tally,
            pending: None,
            pending_records: 0,
            pending_bytes: 0,
            pending_line: 0,
            ascent: Ascent::default(),
        };
        let filled = fill(&mut loader);
        let committed = loader.commit();
        let closed = loader.db.close();
        committed.and(filled).and(Ok(closed?))
    }

    pub fn put(
        &mut self,
        line: u64,
        keyspace: &Keyspace,
        (key, value): (&[u8], &[u8]),
        expiry: Expiry,
    ) -> Result<()> {
        check(value)?;
        let bytes = key.len() + value.len() + RECORD_OVERHEAD;
        let ascends = self.ascent.extend(keyspace.name(), key, bytes);
        let is_bulk = matches!(self.pending, Some(Pending::Bulk(_)));
        if is_bulk && !ascends {
            self.commit()?;
        } else if !is_bulk && ascends && self.ascent.bytes >= MIN_ASCENT_BYTES {
            self.commit()?;
            self.pending = Some(Pending::Bulk(Box::new(keyspace.bulk_load()?)));
        }
        match self.pending.get_or_insert_with(|| Pending::Batch(self.db.batch())) {
            Pending::Batch(batch) => {
                batch.put_expiring(keyspace, key, value, expiry);
                self.added(line, bytes)
            }
            Pending::Bulk(load) => {
                load.put_expiring(key, value, expiry)?;
                self.added(line, 0)
            }
            Pending::Appends(..) => unreachable!("an import either puts or appends"),
        }
    }

    /// Adds a value under a new ID. All of one import's values go to the same keyspace.
    pub fn append(&mut self, line: u64, keyspace: &Keyspace, value: &[u8]) -> Result<()> {
        check(value)?;
        match &mut self.pending {
            Some(Pending::Appends(_, values)) => values.push(value.to_vec()),
            _ => {
                self.commit()?;
                let log = self.db.typed_keyspace(keyspace.name())?;
                self.pending = Some(Pending::Appends(log, vec![value.to_vec()]));
            }
        }
        self.added(line, value.len() + RECORD_OVERHEAD)
    }

    fn added(&mut self, line: u64, bytes_held: usize) -> Result<()> {
        self.pending_line = line;
        self.pending_records += 1;
        self.pending_bytes += bytes_held;
        if self.pending_bytes >= BATCH_BYTES { self.commit() } else { Ok(()) }
    }

    pub fn commit(&mut self) -> Result<()> {
        let records = mem::take(&mut self.pending_records);
        self.pending_bytes = 0;
        match self.pending.take() {
            None => return Ok(()),
            Some(Pending::Batch(batch)) => batch.commit()?,
            Some(Pending::Bulk(load)) => {
                // The next one must earn its cost anew.
                self.ascent.bytes = 0;
                load.commit()?;
            }
            Some(Pending::Appends(log, values)) => drop(log.append_many(values)?),
        }
        self.tally.stored += records;
        self.tally.last_line = self.pending_line;
        Ok(())
    }
}

/// A batch would refuse the value only at its commit, and take the good lines before it along.
fn check(value: &[u8]) -> Result<()> {
    let len = value.len();
    ensure!(len <= MAX_VALUE_LEN, "the value has {len} bytes, and the most is {MAX_VALUE_LEN}");
    Ok(())
}
