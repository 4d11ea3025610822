//! Random operations on a database, each mirrored in the model.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::dice::Dice;
use super::model::{EVENTS, Model, RETENTION, Write, concatenate};
use super::promise::{Duplicate, Promise};
use super::reads;
use crate::compaction::Effort;
use crate::env::fs::Name;
use crate::env::lock::Mutex;
use crate::{
    BusinessId, Clock, Compression, Db, Durability, Error, ErrorKind, Expiry, Keyspace,
    KeyspaceOptions, ManualClock, Options, Result, Snapshot, Uid64, Verdict,
};

const NAMES: [&str; 4] = ["main", "main", "side", EVENTS];
/// Where appends put their index entries.
const INDEXED: &str = "side";
const FILTER: &str = "copy";
/// The name of [`concatenate`].
pub const OPERATOR: &str = "concatenate";

/// Adds a [`Write`] to a batch or a transaction.
macro_rules! add {
    ($target:expr, $space:expr, $write:expr) => {
        match $write.clone() {
            Write::Put(key, value, expiry) => {
                $target.put_expiring($space, key, value, expiry.map_or(Expiry::Never, Expiry::At))
            }
            Write::Delete(key) => $target.delete($space, key),
            Write::Merge(key, operand) => $target.merge($space, key, operand),
            Write::DeleteRange(bounds) => $target.delete_range($space, bounds),
            Write::DeletePrefix(prefix) => $target.delete_prefix($space, prefix),
        }
    };
}

/// A database, and the states that it has gone through.
pub struct Workload {
    /// With the workload's clock and merge operator.
    pub options: Options,
    /// Where the database is.
    pub dir: PathBuf,
    /// Steps forward now and then.
    pub clock: ManualClock,
    /// While this is `None`, the next step opens the database.
    pub db: Option<Db>,
    /// Shared, so that it can be read in the middle of a step.
    pub promise: Arc<Mutex<Promise>>,
    /// Makes more steps flush, compact and reopen, so that a short run meets all of those.
    pub restless: bool,
    opened_with: Model,
    snapshots: Vec<(Snapshot, Keyspace, Model, SystemTime)>,
}

impl Workload {
    /// A workload whose first step creates a database in `dir`. Checkpoints go beside it.
    pub fn new(options: Options, dir: PathBuf) -> Self {
        let clock = ManualClock::new(UNIX_EPOCH + Duration::from_secs(1_800_000_000));
        let operator = |value, operand: &[u8]| Ok(concatenate(value, operand));
        let options = options.clock(clock.clone()).merge_operator(OPERATOR, operator);
        // It takes the path of a replacement, and changes nothing that the model would have to foresee.
        let options =
            options.compaction_filter(FILTER, |_, value| Verdict::Replace(value.to_vec()));
        let (db, promise, restless, opened_with, snapshots) = Default::default();
        Self { options, dir, clock, db, promise, restless, opened_with, snapshots }
    }

    /// Tells the time, even while the wall clock slips.
    pub fn right_time(&self) -> impl Fn() -> SystemTime + use<> {
        let clock = self.clock.clone();
        let began = clock.now();
        let uptime = clock.uptime();
        move || began + Duration::from_millis(clock.uptime().millis_since(uptime).unwrap())
    }

    /// The last acknowledged state.
    pub fn model(&self) -> Model {
        self.promise.lock().latest().clone()
    }

    /// Drops every handle, which closes the database as far as its file system still allows.
    pub fn let_go(&mut self) {
        self.snapshots.clear();
        self.db = None;
    }

    /// Opens the database, checks that it has kept its promise, and carries on from what it holds.
    pub fn reopen(&mut self) -> Result<()> {
        self.let_go();
        let db = self.options.open(&self.dir)?;
        let found = Model::read(&db)?;
        self.promise.lock().settle(&found, self.clock.now());
        (self.db, self.opened_with) = (Some(db), self.model());
        Ok(())
    }

    /// Checks all of the open database. A commit that has failed may turn out to be in it.
    pub fn observe(&self) -> Result<()> {
        let Some(db) = &self.db else { return Ok(()) };
        let found = Model::read(db)?;
        self.promise.lock().observe(&found, self.clock.now());
        Ok(())
    }

    /// Checks the latest checkpoint or backup.
    pub fn check_duplicate(&self) -> Result<()> {
        let Some(duplicate) = self.promise.lock().duplicate.clone() else { return Ok(()) };
        let lacks_manifest = |error: &Error| match error.location() {
            Some((path, _)) => path.ends_with(Name::Manifest.to_string()),
            None => error.kind() == ErrorKind::NotFound,
        };
        match self.options.clone().read_only(true).open(&duplicate.dir) {
            Err(error) if !duplicate.finished && lacks_manifest(&error) => Ok(()),
            opened => self.check_among(&opened?, &duplicate.states),
        }
    }

    fn check_among(&self, db: &Db, states: &[Model]) -> Result<()> {
        let found = Model::read(db)?;
        let now = self.clock.now();
        assert!(states.iter().any(|state| state.at(now) == found), "{db:?} has other contents");
        Ok(())
    }

    /// Syncs the database, if it is open.
    pub fn sync(&self) -> Result<()> {
        self.db.iter().try_for_each(|db| db.sync().map(|()| self.all_durable()))
    }

    fn all_durable(&self) {
        self.promise.lock().make_durable();
    }

    /// Runs a commit that leads to `next`.
    fn commit<T>(
        &self,
        next: Model,
        how: Durability,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.promise.lock().attempt(next);
        let outcome = run()?;
        self.acknowledge(how);
        Ok(outcome)
    }

    fn acknowledge(&self, how: Durability) {
        self.promise.lock().acknowledge();
        if how == Durability::Synced {
            self.all_durable();
        }
    }

    fn note_handed_out(&self, id: Uid64) {
        let mut promise = self.promise.lock();
        let tick = |id: &Uid64| (id.millis(), id.sequence());
        assert!(
            promise.ids.iter().map(tick).max() < Some(tick(&id)),
            "an ID is not after all others"
        );
        Arc::make_mut(&mut promise.ids).insert(id);
    }

    fn after(&self, writes: &[(&str, Write)]) -> Model {
        let mut next = self.model();
        writes.iter().for_each(|(name, write)| next.apply(name, write, self.clock.now()));
        next
    }

    fn random_write(&self, dice: &mut Dice, name: &str) -> Write {
        let key = |dice: &mut Dice| match self.promise.lock().ids.iter().nth_back(dice.roll(64)) {
            _ if name != EVENTS => dice.key(),
            id => id.map_or(0, |&id| u64::from(id)).to_be_bytes().into(),
        };
        let soon = self.clock.now() + Duration::from_secs(dice.roll(20) as u64);
        match dice.roll(64) {
            0 => Write::DeleteRange((dice.bound(key), dice.bound(key))),
            1 => Write::DeletePrefix(key(dice)),
            2..14 => Write::Delete(key(dice)),
            14..24 => Write::Merge(key(dice), vec![dice.roll(256) as u8]),
            24..32 => Write::Put(key(dice), dice.value(), Some(soon)),
            _ => Write::Put(key(dice), dice.value(), None),
        }
    }

    /// Does one random operation. A wrong answer panics. After an error, call [`Self::observe`].
    pub fn step(&mut self, dice: &mut Dice) -> Result<()> {
        let Some(db) = self.db.clone() else { return self.reopen() };
        let name = dice.pick(&NAMES);
        let now = self.clock.now();
        if !self.model().0.contains_key(name) {
            return self.define(dice, &db, name);
        }
        let space = db.raw_view(name)?;
        let least = if self.restless && dice.roll(4) == 3 { 104 } else { 0 };
        match least + dice.roll(128 - least) {
            0..24 => reads::check(dice, None, &space, &self.model().live(name, now))?,
            24..32 if !self.snapshots.is_empty() => {
                let (snapshot, space, model, then) =
                    &self.snapshots[dice.roll(self.snapshots.len())];
                reads::check(dice, Some(snapshot), space, &model.live(space.name(), *then))?;
            }
            24..34 => {
                self.snapshots.truncate(dice.roll(6));
                self.snapshots.push((db.snapshot(), space, self.model(), now));
            }
            34..70 => self.batch(dice, &db)?,
            70..78 => self.transaction(dice, &db, &space)?,
            78..106 if name == EVENTS => self.append(dice, &db)?,
            78..92 => self.update(dice, &space)?,
            92..104 => self.hot_spot(dice, &space)?,
            104..106 if name != EVENTS => self.bulk_load(dice, &space)?,
            104..110 => {
                self.clock.advance(Duration::from_millis(dice.pick(&[1, 999, 5000, 20_000])))
            }
            _ => self.maintain(dice, &db, name)?,
        }
        Ok(())
    }

    fn define(&mut self, dice: &mut Dice, db: &Db, name: &str) -> Result<()> {
        let compression = dice.pick(&[
            Compression::Fast,
            Compression::Fast,
            Compression::None,
            Compression::Dense,
        ]);
        let options = KeyspaceOptions::new().compression(compression).merge_operator(OPERATOR);
        let options = options.compaction_filter((name == INDEXED).then_some(FILTER));
        let mut next = self.model();
        next.0.entry(name.to_owned()).or_default();
        self.commit(next, Durability::Deferred, || match name {
            EVENTS => db.keyspace_with::<Uid64>(name, options.retention(RETENTION)).map(drop),
            _ => db.raw_view_with(name, "raw", options).map(drop),
        })
    }

    fn batch(&mut self, dice: &mut Dice, db: &Db) -> Result<()> {
        let mut batch = db.batch();
        let mut writes = Vec::new();
        for _ in 0..dice.pick(&[1, 1, 2, 5, 30]) {
            let name = dice.pick(&NAMES);
            if self.model().0.contains_key(name) {
                let write = self.random_write(dice, name);
                add!(batch, &db.raw_view(name)?, write);
                writes.push((name, write));
            }
        }
        let how = dice.pick(&[Durability::Deferred, Durability::Deferred, Durability::Synced]);
        let is_async = dice.roll(4) == 3;
        self.commit(self.after(&writes), how, || match is_async {
            true => pollster::block_on(batch.commit_with_async(how)),
            false => batch.commit_with(how),
        })
    }

    /// Writes and reads in a transaction. Sometimes a plain write changes a key that it has read.
    fn transaction(&mut self, dice: &mut Dice, db: &Db, space: &Keyspace) -> Result<()> {
        let mut tx = db.transaction();
        let mut next = self.model();
        let now = self.clock.now();
        for _ in 0..=dice.roll(6) {
            let write = self.random_write(dice, space.name());
            let is_kept = tx.savepoint(|tx| {
                add!(tx, space, write);
                if dice.roll(8) == 7 { Err(()) } else { Ok(()) }
            });
            if is_kept.is_ok() {
                next.apply(space.name(), &write, now);
            }
            reads::check(dice, Some(&tx), space, &next.live(space.name(), now))?;
        }
        let how = self.options.config.durability;
        if space.name() == EVENTS || dice.roll(4) > 0 {
            // One that wrote nothing, as by deleting an empty range, syncs nothing.
            let promised = if next == self.model() { Durability::Deferred } else { how };
            let is_async = dice.roll(4) == 3;
            return self.commit(next, promised, || match is_async {
                true => pollster::block_on(tx.commit_async()),
                false => tx.commit(),
            });
        }
        let key = dice.key();
        let value = [&space.get(&key)?.unwrap_or_default()[..], b"!"].concat();
        tx.range(space, &key..).next().transpose()?;
        tx.delete(space, &key);
        let next = self.after(&[(space.name(), Write::Put(key.clone(), value.clone(), None))]);
        self.commit(next, how, || space.put(key, value))?;
        // The check of a transaction looks in the memtables, unless a flush has taken the change.
        if dice.roll(4) == 3 {
            db.flush().map(|()| self.all_durable())?;
        }
        match tx.commit() {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(()),
            outcome => Err(outcome.expect_err("the transaction should have conflicted")),
        }
    }

    /// Appends in a batch, beside an index entry that holds the new ID. The state that the commit
    /// leads to is known once the ID is.
    fn append_with_index(&mut self, dice: &mut Dice, db: &Db) -> Result<Uid64> {
        let business = BusinessId::new(dice.pick(&[0, 0, 0, 7]))?;
        let events = db.typed_keyspace::<Uid64>(EVENTS)?.with_business(business);
        let index = db.raw_view(INDEXED).ok();
        let before = self.model();
        let promise = self.promise.clone();
        let now = self.clock.now();
        let value = dice.value();
        let mut batch = db.batch();
        let new = batch.append_with(&events, move |id, batch| {
            let key = u64::from(id).to_be_bytes().to_vec();
            let mut next = before.clone();
            next.apply(EVENTS, &Write::Put(key.clone(), value.clone(), None), now);
            if let Some(index) = &index {
                batch.put(index, &key, id.to_string());
                next.apply(INDEXED, &Write::Put(key, id.to_string().into(), None), now);
            }
            promise.lock().attempt(next);
            value.clone()
        });
        batch.commit()?;
        self.acknowledge(self.options.config.durability);
        let id = new.get().expect("the commit has succeeded");
        self.note_handed_out(id);
        Ok(id)
    }

    /// Appends, under IDs that it foresees so that the state is known before the commit.
    fn append(&mut self, dice: &mut Dice, db: &Db) -> Result<()> {
        let values: Vec<_> = (0..dice.pick(&[0, 1, 3, 40])).map(|_| dice.value()).collect();
        // The clock stands still, so the next IDs follow this one.
        let minted = self.append_with_index(dice, db)?;
        if values.is_empty() {
            return Ok(());
        }
        let events = db.typed_keyspace::<Uid64>(EVENTS)?.with_business(minted.business());
        let next_id = |id: &Uid64| match id.sequence() {
            Uid64::MAX_SEQUENCE => Uid64::from_parts(id.millis() + 1, id.business(), 0).ok(),
            _ => Some(Uid64::from(u64::from(*id) + 1)),
        };
        let ids: Vec<_> =
            std::iter::successors(Some(minted), next_id).take(values.len() + 1).collect();
        let put = |(&id, value): (&Uid64, &Vec<u8>)| {
            (EVENTS, Write::Put(u64::from(id).to_be_bytes().into(), value.clone(), None))
        };
        let next = self.after(&Vec::from_iter(ids[1..].iter().zip(&values).map(put)));
        let appended =
            self.commit(next, self.options.config.durability, || events.append_many(&values))?;
        assert_eq!(appended, ids[1..]);
        appended.into_iter().for_each(|id| self.note_handed_out(id));
        Ok(())
    }

    /// A write that depends on what is there.
    fn update(&mut self, dice: &mut Dice, space: &Keyspace) -> Result<()> {
        let name = space.name();
        let how = self.options.config.durability;
        let now = self.clock.now();
        let live = self.model().live(name, now);
        let key = live.keys().nth(dice.roll(64)).map_or_else(|| dice.key(), |key| key.to_vec());
        let current = live.get(&key[..]).map(|(value, _)| &value[..]);
        match dice.roll(3) {
            0 => {
                let expected = dice.pick(&[current, current, None, Some(b"?")]);
                let new = dice.value();
                let write = [(name, Write::Put(key.clone(), new.clone(), None))];
                let next = self.after(&write[..usize::from(expected == current)]);
                let swapped =
                    self.commit(next, how, || space.compare_and_swap(&key, expected, Some(&new)))?;
                assert_eq!(swapped, expected == current);
            }
            1 => {
                let later = now + Duration::from_secs(dice.roll(30) as u64);
                let write =
                    current.map(|value| (name, Write::Put(key.clone(), value.into(), Some(later))));
                let found = self
                    .commit(self.after(write.as_slice()), how, || space.set_expiry(&key, later))?;
                assert_eq!(found, current.is_some());
            }
            _ => {
                for (key, (value, _)) in live.into_iter().take(dice.pick(&[1, 2, 20])) {
                    let next = self.after(&[(name, Write::Delete(key.to_vec()))]);
                    let pop = || match key.len() % 2 {
                        0 => space.pop_first(),
                        _ => pollster::block_on(space.pop_first_async()),
                    };
                    assert_eq!(self.commit(next, how, pop)?, Some((key, value)));
                }
            }
        }
        Ok(())
    }

    /// Many versions or operands of one key.
    fn hot_spot(&mut self, dice: &mut Dice, space: &Keyspace) -> Result<()> {
        let key = dice.key();
        let merging = dice.roll(2) == 0;
        for round in 0..dice.pick(&[1, 1, 1, 3, 12, 40]) {
            let key = key.clone();
            let bytes = vec![round];
            let write = match merging {
                true => Write::Merge(key.clone(), bytes.clone()),
                false => Write::Put(key.clone(), bytes.clone(), None),
            };
            let run = || if merging { space.merge(key, bytes) } else { space.put(key, bytes) };
            self.commit(self.after(&[(space.name(), write)]), self.options.config.durability, run)?;
        }
        Ok(())
    }

    fn bulk_load(&mut self, dice: &mut Dice, space: &Keyspace) -> Result<()> {
        let keys: BTreeSet<_> = (0..dice.pick(&[0, 3, 150])).map(|_| dice.key()).collect();
        let mut load = space.bulk_load()?;
        let mut writes = Vec::new();
        for key in keys {
            let value = dice.value();
            load.put(&key, &value)?;
            writes.push((space.name(), Write::Put(key, value, None)));
        }
        self.commit(self.after(&writes), Durability::Synced, || load.commit())
    }

    /// Everything that should leave the contents alone, and dropping a keyspace.
    fn maintain(&mut self, dice: &mut Dice, db: &Db, name: &str) -> Result<()> {
        match dice.roll(64) {
            0..2 => self.slip(dice, db)?,
            2..4 => {
                let range = (dice.bound(Dice::key), dice.bound(Dice::key));
                db.raw_view(name)?.compact_range(range)?;
            }
            4 => drop(db.engine().compact_step(Effort::Reclaim)?),
            5..14 => db.flush().map(|()| self.all_durable())?,
            14..16 => db.compact().map(|()| self.all_durable())?,
            16..20 => self.sync()?,
            20..26 => db.engine().flush_for_room()?,
            26..46 => drop(db.engine().compact_step(Effort::Busy)?),
            46..51 => drop(db.engine().compact_step(Effort::Idle)?),
            51..53 => db.engine().prepare_spare_log()?,
            53 => self.define(dice, db, name)?,
            54 => {
                let mut next = self.model();
                next.0.remove(name);
                self.commit(next, self.options.config.durability, || db.drop_keyspace(name))?;
            }
            55..57 => self.duplicate(dice, db)?,
            57..59 => {
                let reader = self.options.clone().read_only(true).open(&self.dir)?;
                let states = self.promise.lock().cached();
                self.check_among(&reader, &states)?;
            }
            _ => {
                self.let_go();
                db.close()?;
                // On a full disk, a close that follows no commit leaves recovered logs as they are.
                if self.model() != self.opened_with {
                    self.all_durable();
                }
                self.reopen()?;
            }
        }
        Ok(())
    }

    /// The wall clock is a year off for a moment, in which all that could purge is done.
    fn slip(&self, dice: &mut Dice, db: &Db) -> Result<()> {
        const YEAR: Duration = Duration::from_secs(365 * 86_400);
        let now = self.clock.now();
        self.clock.set(dice.pick(&[now + YEAR, now + YEAR, now - YEAR]));
        let compacted = db.compact();
        self.clock.set(now);
        compacted.map(|()| self.all_durable())
    }

    fn duplicate(&self, dice: &mut Dice, db: &Db) -> Result<()> {
        let mut promise = self.promise.lock();
        promise.duplicates += 1;
        let dir = self.dir.with_extension(promise.duplicates.to_string());
        let states = promise.cached();
        promise.duplicate = Some(Duplicate { dir: dir.clone(), states, finished: false });
        drop(promise);
        let made = if dice.roll(2) == 0 { db.checkpoint(&dir) } else { db.backup(&dir) };
        made.inspect_err(|_| self.promise.lock().duplicate = None)?;
        self.promise.lock().duplicate.iter_mut().for_each(|duplicate| duplicate.finished = true);
        self.check_duplicate()
    }
}
