//! firndb, with its defaults apart from the durability mode and the memory limit.

use std::path::Path;

use anyhow::Result;
use firndb::{
    COUNTER, Cursor, Db, Durability, Keyspace, KeyspaceOptions, Operation, Repository, RestoreTo,
};

use super::{
    AsyncPut, Counters, Counting, Engine, Entry, MEMORY_BYTES, Mode, Reader, Start, TIME_TO_LIVE,
    count, incremented, visit_all,
};

/// firndb, read through the calls that lend bytes, or else through those that return them.
pub struct Firn<const LENDING: bool> {
    db: Db,
    keyspace: Keyspace,
}

fn open_db(dir: &Path, mode: Mode) -> Result<Db> {
    let durability = if mode == Mode::Synced { Durability::Synced } else { Durability::Deferred };
    Ok(Db::options().durability(durability).memory_limit(MEMORY_BYTES).open(dir)?)
}

impl<const LENDING: bool> Engine for Firn<LENDING> {
    fn open(dir: &Path, mode: Mode) -> Result<Self> {
        let db = open_db(dir, mode)?;
        if mode == Mode::KeepingLogs {
            db.set_history_limit(u64::MAX)?;
            db.keep_history(true)?;
        }
        Ok(Self { keyspace: db.keyspace("data")?, db })
    }

    fn read_changes(&self, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut feed = self.db.changes_kept()?;
        while let Some(commit) = feed.try_next()? {
            for change in commit.changes() {
                if let Operation::Put { key, value, .. } = change?.operation {
                    visit(&key, &value);
                }
            }
        }
        Ok(())
    }

    fn back_up(&self, repository: &Path) -> Result<()> {
        Ok(self.db.back_up_to(&Repository::open(repository)?).map(drop)?)
    }

    fn restore(repository: &Path, dir: &Path) -> Result<()> {
        Ok(Repository::open(repository)?.restore(dir, RestoreTo::Latest).map(drop)?)
    }

    fn as_firndb(&self) -> Result<&Db> {
        Ok(&self.db)
    }

    fn close(self) -> Result<()> {
        Ok(self.db.close()?)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.keyspace.put(key, value)?)
    }

    fn async_put(&self) -> Option<impl AsyncPut> {
        let keyspace = self.keyspace.clone();
        Some(move |key: &[u8], value: &[u8]| {
            let put = keyspace.put_async(key, value);
            async { Ok(put.await?) }
        })
    }

    fn put_batch<'a>(&self, entries: impl Iterator<Item = Entry<'a>>) -> Result<()> {
        let mut batch = self.db.batch();
        entries.for_each(|(key, value)| batch.put(&self.keyspace, key, value));
        Ok(batch.commit()?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        Ok(self.keyspace.delete(key)?)
    }

    fn reader(&self) -> Result<impl Reader> {
        Ok(FirnReader::<LENDING> { keyspace: &self.keyspace, cursor: None })
    }

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        Ok(self.keyspace.delete_range(from..to)?)
    }

    fn put_expiring(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.keyspace.put_expiring(key, value, TIME_TO_LIVE)?)
    }

    fn multi_get(
        &self,
        keys: &[&[u8]],
        mut visit: impl FnMut(Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        self.keyspace.get_many(keys)?.iter().try_for_each(|value| visit(value.as_deref()))
    }

    fn bulk_load<'a>(&self, mut entries: impl Iterator<Item = Entry<'a>>) -> Result<()> {
        let mut load = self.keyspace.bulk_load()?;
        entries.try_for_each(|(key, value)| load.put(key, value))?;
        Ok(load.commit()?)
    }

    fn checkpoint(&self, dir: &Path) -> Result<()> {
        Ok(self.db.checkpoint(dir)?)
    }

    fn counters(dir: &Path, method: Counting) -> Result<Box<dyn Counters>> {
        let db =
            open_db(dir, if method == Counting::HotKey { Mode::Synced } else { Mode::Deferred })?;
        Ok(match method {
            Counting::Transactions | Counting::HotKey => {
                Box::new(Self { keyspace: db.keyspace("data")?, db })
            }
            Counting::Merges => {
                let options = KeyspaceOptions::new().merge_operator(COUNTER);
                Box::new(Merges(db.keyspace_with("data", options)?))
            }
        })
    }
}

struct FirnReader<'a, const LENDING: bool> {
    keyspace: &'a Keyspace,
    cursor: Option<Cursor>,
}

impl<const LENDING: bool> Reader for FirnReader<'_, LENDING> {
    fn get<T>(&mut self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        if LENDING {
            Ok(self.keyspace.get_with(key, read)?)
        } else {
            Ok(self.keyspace.get(key)?.as_deref().map(read))
        }
    }

    fn scan(&mut self, start: Start, mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        if !LENDING {
            return match start {
                Start::First => visit_all(self.keyspace.iter(), visit),
                Start::Forward(key) => visit_all(self.keyspace.range(key..), visit),
                Start::Backward(key) => visit_all(self.keyspace.range(..=key).rev(), visit),
            };
        }
        let cursor = self.cursor.get_or_insert_with(|| self.keyspace.cursor());
        match start {
            Start::First => cursor.seek(b"")?,
            Start::Forward(key) => cursor.seek(key)?,
            Start::Backward(key) => cursor.seek_back(key)?,
        }
        while cursor.entry().is_some_and(|(key, value)| visit(key, value)) {
            match start {
                Start::Backward(_) => cursor.prev()?,
                _ => cursor.next()?,
            }
        }
        Ok(())
    }

    fn scan_keys(&mut self, mut visit: impl FnMut(&[u8]) -> bool) -> Result<()> {
        let keys = self.keyspace.iter().keys();
        visit_all(keys.map(|key| key.map(|key| (key, b""))), |key, _| visit(key))
    }
}

impl<const LENDING: bool> Counters for Firn<LENDING> {
    fn increment(&self, key: &[u8]) -> Result<()> {
        self.db.try_transact(|transaction| {
            let next = incremented(transaction.get(&self.keyspace, key)?.as_deref())?;
            transaction.put(&self.keyspace, key, next);
            Ok(())
        })
    }

    fn read(&self, key: &[u8]) -> Result<u64> {
        count(self.keyspace.get(key)?.as_deref())
    }
}

struct Merges(Keyspace);

impl Counters for Merges {
    fn increment(&self, key: &[u8]) -> Result<()> {
        Ok(self.0.increment(key, 1)?)
    }

    fn read(&self, key: &[u8]) -> Result<u64> {
        Ok(self.0.counter(key)?.try_into()?)
    }
}
