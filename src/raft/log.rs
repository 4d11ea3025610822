//! The Raft log, with the vote and the committed and purged positions.
//!
//! A power cut keeps a prefix of the commits, so it leaves no hole in the log. It may take the
//! latest purge, which openraft works out again, and a committed position that no replay relies on.

use std::fmt::Debug;
use std::io;
use std::marker::PhantomData;
use std::mem;
use std::ops::{Bound, RangeBounds};

use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, OptionalSend, RaftLogReader, RaftTypeConfig};

use super::PIECE_BYTES;
use super::record::{self, decode, encode};
use super::replay::Replay;
use super::worker::{Caller, Worker};
use crate::{Batch, Db, Durability, Keyspace};

const VOTE: &str = "vote";
const COMMITTED: &str = "committed";
const PURGED: &str = "purged";

/// openraft's log storage, for any type config. A database holds one, so open it once.
///
/// An append returns when its entries are readable, and is acknowledged when they are on the disk.
/// All appends that arrive during one sync share the next.
#[derive(Debug)]
pub struct LogStore<C: RaftTypeConfig> {
    db: Db,
    reader: LogReader<C>,
    replay: Replay,
    writer: Caller,
    syncer: Worker<IOFlushed<C>>,
}

impl<C: RaftTypeConfig> LogStore<C> {
    /// Opens the log in `db`, creating it if it is missing.
    pub fn open(db: &Db) -> io::Result<Self> {
        record::sync_recovered(db)?;
        let entries = db.typed_keyspace("raft.log")?;
        let marks = db.keyspace("raft.marks")?;
        let to_sync = db.clone();
        let syncer = Worker::spawn("firndb-raft-sync", move |appends: Vec<IOFlushed<C>>| {
            let synced = to_sync.sync();
            for append in appends {
                append.io_completed(synced.clone().map_err(io::Error::from));
            }
        })?;
        let reader = LogReader { entries, marks, config: PhantomData };
        let replay = Replay::new(db)?;
        let writer = Caller::start("firndb-raft-log")?;
        Ok(Self { db: db.clone(), reader, replay, writer, syncer })
    }

    /// Saves the sync of each committed position, for a state machine that has all it applies on
    /// the disk before it replies or shows it. With any other, a power cut would undo what was read.
    ///
    /// [`StateMachine`](super::StateMachine) qualifies. In the log's own database it is noticed
    /// without this call.
    #[must_use]
    pub fn for_durable_machine(mut self) -> Self {
        self.replay = Replay::Needless;
        self
    }

    /// Even a deferred commit may wait, for room in a memtable.
    async fn commit(&self, batch: Batch, durability: Durability) -> io::Result<()> {
        self.writer.run::<C, _>(move || Ok(batch.commit_with(durability)?)).await
    }

    fn mark(&self, name: &str, value: &impl serde::Serialize) -> io::Result<Batch> {
        let mut batch = self.db.batch();
        batch.put(&self.reader.marks, name, encode(value)?);
        Ok(batch)
    }
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = LogReader<C>;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        let last_purged_log_id: Option<LogIdOf<C>> = record::read(&self.reader.marks, PURGED)?;
        let last_log_id = match self.reader.entries.last()? {
            Some((_, entry)) => Some(decode::<C::Entry>(&entry)?.log_id()),
            None => last_purged_log_id.clone(),
        };
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> LogReader<C> {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<C>) -> io::Result<()> {
        self.commit(self.mark(VOTE, vote)?, Durability::Synced).await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<C>>) -> io::Result<()> {
        let durability = self.replay.durability(&self.db)?;
        self.commit(self.mark(COMMITTED, &committed)?, durability).await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<C>>> {
        Ok(record::read(&self.reader.marks, COMMITTED)?.flatten())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let mut batch = self.db.batch();
        let mut bytes = 0;
        for entry in entries {
            if bytes >= PIECE_BYTES {
                let piece = mem::replace(&mut batch, self.db.batch());
                self.commit(piece, Durability::Deferred).await?;
                bytes = 0;
            }
            let encoded = encode(&entry)?;
            bytes += encoded.len();
            batch.put(&self.reader.entries, entry.index(), encoded);
        }
        self.commit(batch, Durability::Deferred).await?;
        self.syncer.send(callback)
    }

    async fn truncate_after(&mut self, last_log_id: Option<LogIdOf<C>>) -> io::Result<()> {
        let mut batch = self.db.batch();
        batch.delete_range(&self.reader.entries, last_log_id.next_index()..);
        // A snapshot may be installed next, in a state machine with a database of its own.
        self.commit(batch, Durability::Synced).await
    }

    async fn purge(&mut self, log_id: LogIdOf<C>) -> io::Result<()> {
        let mut batch = self.mark(PURGED, &log_id)?;
        batch.delete_range(&self.reader.entries, ..=log_id.index());
        self.commit(batch, Durability::Deferred).await
    }
}

/// Reads a [`LogStore`] for openraft's replication tasks. Reads run on the caller's thread.
#[derive(Clone, Debug)]
pub struct LogReader<C> {
    entries: Keyspace<u64>,
    marks: Keyspace,
    config: PhantomData<C>,
}

impl<C: RaftTypeConfig> LogReader<C> {
    /// The entries in `range`, from one moment, up to the one that reaches `max_bytes`.
    fn read(&self, range: impl RangeBounds<u64>, max_bytes: usize) -> io::Result<Vec<C::Entry>> {
        let bounds: (Bound<u64>, _) = (range.start_bound().cloned(), range.end_bound().cloned());
        let mut entries = Vec::<C::Entry>::new();
        let mut bytes = 0;
        for stored in self.entries.range(bounds) {
            let (index, entry) = stored?;
            if let Some(missing) = entries.last().map(|last| last.index() + 1)
                && missing != index
            {
                return Err(record::invalid(format!("entry {missing} is missing from the log")));
            }
            entries.push(decode(&entry)?);
            bytes += entry.len();
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogReader<C> {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        self.read(range, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<C::Entry>> {
        self.read(start..end, PIECE_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<C>>> {
        record::read(&self.marks, VOTE)
    }
}
