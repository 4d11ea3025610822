//! Creating, finding, changing and dropping keyspaces.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::Keyspace;
use crate::commit::{Durability, Latest};
use crate::engine::Engine;
use crate::engine::background::Running;
use crate::env::clock::{Timestamp, millis};
use crate::error::{Error, ErrorKind, Result};
use crate::format::number::KeyspaceId;
use crate::format::ops::Ops;
use crate::key::KeyType;
use crate::key::order::{Direction, KeyRange, head};
use crate::read::Scan;
use crate::uid::{Epoch, Uid64};
use crate::version::catalog::{Catalog, Compression, KeyspaceInfo, Space};

const MAX_NAME_LEN: usize = 255;
const MAX_KEYSPACES: usize = 10_000;

/// Options to store with a keyspace. Those that are not set keep their stored value or default.
///
/// ```
/// use firndb::{Keyspace, KeyspaceOptions, Uid64};
/// use std::time::Duration;
///
/// # let dir = tempfile::tempdir()?;
/// # let db = firndb::Db::open(&dir)?;
/// let a_week = KeyspaceOptions::new().retention(Duration::from_secs(7 * 86_400));
/// let events: Keyspace<Uid64> = db.keyspace_with("events", a_week)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KeyspaceOptions {
    epoch: Option<Epoch>,
    retention: Option<Option<Duration>>,
    compression: Option<Compression>,
    merge_operator: Option<String>,
    compaction_filter: Option<Option<String>>,
}

impl KeyspaceOptions {
    /// No option set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The instant from which the times in its IDs count. It cannot be changed later.
    pub fn epoch(self, epoch: Epoch) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    /// For [`Uid64`] keys: entries expire this long after their ID's time, and old tables are
    /// deleted without being rewritten. `None` keeps entries for good. What has expired stays so.
    pub fn retention(self, retention: impl Into<Option<Duration>>) -> Self {
        Self { retention: Some(retention.into()), ..self }
    }

    /// How tables are compressed from now on.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// The merge operator: [`COUNTER`](crate::COUNTER), or one that is registered with
    /// [`Options::merge_operator`](crate::Options::merge_operator). Once set, it cannot be changed.
    pub fn merge_operator(self, name: &str) -> Self {
        Self { merge_operator: Some(name.to_owned()), ..self }
    }

    /// The compaction filter: one that is registered with
    /// [`Options::compaction_filter`](crate::Options::compaction_filter), or `None`. A process that
    /// lacks it, such as the tool, filters nothing.
    pub fn compaction_filter<'a>(self, name: impl Into<Option<&'a str>>) -> Self {
        Self { compaction_filter: Some(name.into().map(str::to_owned)), ..self }
    }

    /// What a keyspace is to be, given what it is.
    fn apply(
        &self,
        name: &str,
        key_type: &str,
        stored: Option<&KeyspaceInfo>,
    ) -> Result<KeyspaceInfo> {
        let refuse = |why: String| Err(Error::invalid(format!("keyspace {name:?} {why}")));
        let mut info = stored.cloned().unwrap_or_else(|| KeyspaceInfo::new(name, key_type));
        if info.key_type != key_type {
            return refuse(format!("has keys of type {:?}, not {key_type:?}", info.key_type));
        }
        if stored.is_some() && self.epoch.is_some_and(|epoch| epoch != info.epoch) {
            return refuse(format!(
                "has the epoch {} (Unix ms), for good",
                info.epoch.unix_millis()
            ));
        }
        if let (Some(has), Some(wanted)) = (&info.merge_operator, &self.merge_operator)
            && has != wanted
        {
            return refuse(format!("has the merge operator {has:?}, not {wanted:?}"));
        }
        let retention = self.retention.unwrap_or(info.retention).map(millis);
        match retention {
            Some(_) if key_type != Uid64::name() => {
                return refuse("needs uid64 keys for retention".into());
            }
            Some(0) => return refuse("needs a retention of at least a millisecond".into()),
            _ => info.retention = retention.map(Duration::from_millis),
        }
        info.epoch = self.epoch.unwrap_or(info.epoch);
        info.compression = self.compression.unwrap_or(info.compression);
        info.merge_operator = info.merge_operator.or(self.merge_operator.clone());
        info.compaction_filter = self.compaction_filter.clone().unwrap_or(info.compaction_filter);
        Ok(info)
    }
}

fn check_names(info: &KeyspaceInfo) -> Result<()> {
    let names = [("keyspace", &info.name), ("key type", &info.key_type)].into_iter();
    let names = names.chain(info.merge_operator.iter().map(|name| ("merge operator", name)));
    let mut names =
        names.chain(info.compaction_filter.iter().map(|name| ("compaction filter", name)));
    names.try_for_each(|(what, name)| match name.len() {
        1..=MAX_NAME_LEN => Ok(()),
        len => Err(Error::invalid(format!("a {what}'s name must have 1 to 255 bytes, not {len}"))),
    })
}

pub(crate) fn find<K>(running: &Arc<Running>, name: &str) -> Result<Keyspace<K>> {
    let view = running.engine.published().view();
    running.engine.health().check_open()?;
    let missing = || Error::new(ErrorKind::NotFound, format!("there is no keyspace {name:?}"));
    Ok(Keyspace::bind(running.clone(), view.catalog.named(name).ok_or_else(missing)?.clone()))
}

pub(crate) fn define<K>(
    running: &Arc<Running>,
    name: &str,
    key_type: &str,
    options: &KeyspaceOptions,
) -> Result<Keyspace<K>> {
    let engine = &*running.engine;
    // A longer retention must not bring back what has expired and is not yet deleted. Nor may that
    // be deleted before it has been recorded for followers.
    let recorded_until = Cell::new(Timestamp(u64::MAX));
    let delete_expired = |space: &Space, ops: &mut Ops| {
        let lengthens =
            |kept: Duration| options.retention.is_some_and(|new| new.is_none_or(|new| new > kept));
        let floor = space.info.floor(|| engine.clock().reading().vouched.min(recorded_until.get()));
        let floor = floor.filter(|_| space.info.retention.is_some_and(lengthens));
        let end = floor.map_or(Vec::new(), Vec::from).into();
        ops.delete_range(space.id, &KeyRange { end, ..KeyRange::all() })
    };
    let plan = |catalog: &Catalog, ops: &mut Ops| {
        ops.clear();
        let stored = catalog.named(name);
        let info = options.apply(name, key_type, stored.map(|space| &space.info))?;
        check_names(&info)?;
        match stored {
            Some(stored) if stored.info == info => Ok(()),
            Some(stored) => delete_expired(stored, ops).and_then(|()| ops.define(stored.id, &info)),
            None if catalog.len() < MAX_KEYSPACES => ops.define(catalog.next_id, &info),
            None => {
                Err(Error::invalid(format!("a database holds at most {MAX_KEYSPACES} keyspaces")))
            }
        }
    };
    engine.health().check_open()?;
    if let Some(Some(filter)) = &options.compaction_filter
        && !engine.config().operators.filters.contains_key(filter)
    {
        return Err(Error::invalid(format!("the compaction filter {filter:?} is not registered")));
    }
    let mut ops = Ops::default();
    plan(&engine.published().view().catalog, &mut ops)?;
    if !ops.is_empty() {
        if engine.config().read_only {
            find::<K>(running, name)?;
        }
        // New options show a moment before their commit does, so the deletion also goes ahead.
        if let Ok(stored) = find::<K>(running, name) {
            if ops.footprint.count > 1 {
                recorded_until.set(record_expiry(engine, stored.binding.id)?);
            }
            engine.update(stored.binding.id, Durability::Deferred, |latest, ops| {
                delete_expired(latest.space, ops)
            })?;
        }
        let plan_anew = |latest: Latest<'_>, ops: &mut Ops| plan(&latest.view().catalog, ops);
        engine.commit_if(&mut ops, engine.config().durability, plan_anew)?;
    }
    let keyspace = find(running, name)?;
    // Another thread may have dropped it and made it anew since.
    options.apply(name, key_type, Some(&keyspace.binding.space.info))?;
    Ok(keyspace)
}

/// Notes, for followers, the last entry that a keyspace's retention is about to have deleted.
/// Returns the time up to which that holds.
fn record_expiry(engine: &Engine, space: KeyspaceId) -> Result<Timestamp> {
    /// More than usually passes between this and the deletion.
    const MARGIN_MS: u64 = 100;
    engine.flush_all()?;
    let (seq, view) = engine.published().load();
    let stack = view.stack(space, seq)?;
    let vouched = engine.clock().reading().vouched;
    let until = vouched.plus(MARGIN_MS);
    let end = stack.retained(KeyRange::all(), until).start;
    let expired = KeyRange { end, ..KeyRange::all() };
    let mut scan = Scan::new(stack, &expired, vouched);
    scan.keys_only = true;
    scan.step(Direction::Backward)?;
    scan.key().map_or(Ok(()), |key| engine.record_expiry(space, Uid64::from(head(key))))?;
    Ok(until)
}

pub(crate) fn remove(engine: &Engine, name: &str) -> Result<bool> {
    // On a full disk it must count as a delete before it has the lock.
    let mut ops = Ops::default();
    let known = engine.published().view().catalog.named(name).map(|space| space.id);
    known.map_or(Ok(()), |space| ops.drop_keyspace(space))?;
    engine.commit_if(&mut ops, engine.config().durability, |latest, ops| {
        ops.clear();
        let Some(space) = latest.view().catalog.named(name).map(|space| space.id) else {
            return Ok(false);
        };
        ops.drop_keyspace(space).map(|()| true)
    })
}
