//! A small database with every kind of file and record, for damaging.

use std::time::Duration;

use super::dice::Dice;
use super::disk::{Disk, Image};
use super::model::Model;
use super::workload::{OPERATOR, Workload};
use crate::{Compression, Db, KeyspaceOptions, Options, Result};

/// Where the sample is.
pub const DIR: &str = "/db";
/// Its keyspaces. They have one kind of compression each.
pub const NAMES: [&str; 3] = ["fast", "dense", "plain"];
/// It has never held keys other than these.
pub fn keys() -> impl Iterator<Item = String> {
    (0..80).map(key)
}

fn key(number: usize) -> String {
    format!("key-{number:02}")
}

/// The options under which the sample is read: with its clock and its merge operator.
pub fn options() -> Options {
    Workload::new(Db::options().memory_limit(1 << 20), DIR.into()).options
}

/// The database, as two kinds of ending left it.
pub struct Sample {
    /// After a clean close, which left a sealed log.
    pub closed: Image,
    /// After a kill.
    pub killed: Image,
    /// What both hold.
    pub model: Model,
}

impl Sample {
    /// Writes the sample.
    pub fn new() -> Result<Self> {
        let disk = Disk::default();
        let mut dice = Dice::seeded(1);
        let mut db = disk.mount(options()).open(DIR)?;
        let mut spaces = Vec::new();
        let compressions = [Compression::Fast, Compression::Dense, Compression::None];
        for (name, compression) in NAMES.into_iter().zip(compressions) {
            let options = KeyspaceOptions::new().compression(compression).merge_operator(OPERATOR);
            spaces.push(db.raw_view_with(name, "raw", options)?);
        }
        // The first keyspace gets enough text to train symbols.
        for (space, (count, len)) in spaces.iter().zip([(75, 240), (30, 20), (30, 20)]) {
            (0..count).try_for_each(|number| space.put(key(number), dice.text(len)))?;
        }
        spaces[0].put(key(70), dice.text(1100))?;
        spaces[0].put(key(71), dice.text(4100))?;

        // Each round hides some of what lies beneath it. The last stays in the log.
        for round in [0, 10, 20] {
            // With so little memory, tables share a pack, and the manifest has a file of edits.
            if round == 20 {
                db.close()?;
                db = disk.mount(options().memory_limit(128 << 10)).open(DIR)?;
                spaces = NAMES.iter().map(|name| db.raw_view(name)).collect::<Result<_>>()?;
            }
            db.flush()?;
            for space in &spaces {
                space.put(key(round), dice.text(30))?;
                space.put_expiring(key(round + 1), "soon gone", Duration::from_secs(3600))?;
                space.merge(key(round + 2), "more")?;
                space.delete(key(round + 3))?;
                space.delete_range(key(round + 5)..key(round + 8))?;
            }
        }
        db.keyspace("dropped")?.put(key(0), "gone")?;
        db.drop_keyspace("dropped")?;
        spaces[0].put(key(79), "last")?;
        let model = Model::read(&db)?;
        let killed = disk.image();
        db.close()?;
        Ok(Self { closed: disk.image(), killed, model })
    }
}
