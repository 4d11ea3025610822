//! `import`: an export, or a user's own JSON Lines.
//!
//! Lines are stored in their order, so after a failure the database holds the records up to some
//! line and none after it. The message names that line.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use firndb::{Expiry, Uid64};
use serde_json::json;

use super::format::Marker;
use super::loader::{Loader, Tally};
use super::objects::{self, FieldPath};
use super::restore;
use super::taken::TakenKeys;
use crate::database::{self, Destination, Place};
use crate::input::{Lines, TooLong};
use crate::key::{KeyFormat, UID64};
use crate::output::{Output, counted, quoted};

/// Load an export, or JSON Lines of your own, creating the database if need be
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb import copy.db shop.jsonl
  gunzip < shop.jsonl.gz | firndb import copy.db -
  firndb import shop.db users.jsonl --keyspace users --key id --key-type u64
  firndb import shop.db orders.jsonl --keyspace orders \\
      --key /user/name --key no --key-type string,u32
  firndb import shop.db log.jsonl --keyspace events --new-ids

An export's records replace those with the same keys.
Each line of your own is one JSON object, stored byte for byte as the value.
A bad line stops the import, and the lines before it stay stored.")]
pub struct Import {
    /// The database's folder
    db: PathBuf,
    /// The file, or - for standard input
    file: PathBuf,
    /// Refuse a line of more than this many MiB
    #[arg(long, value_name = "MIB", default_value_t = 64)]
    max_line: u32,
    /// The keyspace to store them in
    #[arg(long, value_name = "NAME", requires = "keyed", help_heading = OWN)]
    keyspace: Option<String>,
    /// The field that holds the key: a name, or a path such as /user/id. Repeat it for a tuple
    #[arg(long, value_name = "FIELD", group = "keyed", requires = "keyspace", help_heading = OWN)]
    key: Vec<FieldPath>,
    /// Store each line under a new Uid64, in the order of the file
    #[arg(long, group = "keyed", requires = "keyspace", help_heading = OWN)]
    new_ids: bool,
    /// A new keyspace's key type, as for put. The default is raw
    #[arg(long, value_name = "TYPE", help_heading = OWN)]
    #[arg(requires = "key", conflicts_with = "new_ids")]
    key_type: Option<KeyFormat>,
    /// What to do with a key that an earlier line or the keyspace already has
    #[arg(long, value_name = "ACTION", value_enum, default_value_t, help_heading = OWN)]
    #[arg(requires = "key", conflicts_with = "new_ids")]
    duplicates: Duplicates,
    /// Pass over the lines before this one, to go on after a stop
    #[arg(long, value_name = "N", requires = "keyspace", help_heading = OWN)]
    from_line: Option<u64>,
}

const OWN: &str = "For JSON Lines of your own";

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Duplicates {
    #[default]
    Stop,
    Replace,
    Skip,
}

impl Import {
    pub fn run(self, out: &mut Output) -> Result<()> {
        let mut lines = Lines::open(&self.file, u64::from(self.max_line) << 20)?;
        let mut tally = Tally::default();
        let loaded = match &self.keyspace {
            Some(keyspace) => self.load_own(keyspace, &mut lines, &mut tally),
            None => self.load_export(&mut lines, &mut tally),
        };
        lines.progress.finish_and_clear();
        loaded.map_err(|error| self.stopped(error, &lines, &tally))?;

        let mut text = format!("Imported {}", counted(tally.stored, "record"));
        if tally.skipped > 0 {
            text += &format!(" and skipped {}", counted(tally.skipped, "duplicate"));
        }
        out.either(text + ".", &json!({ "imported": tally.stored, "skipped": tally.skipped }))
    }

    fn load_export(&self, lines: &mut Lines, tally: &mut Tally) -> Result<()> {
        lines.advance()?;
        restore::check_header(lines.text())?;
        let db = database::options().open(&self.db)?;
        Loader::run(db, tally, |loader| restore::restore(lines, loader))
    }

    fn load_own(&self, keyspace: &str, lines: &mut Lines, tally: &mut Tally) -> Result<()> {
        while lines.advance()? && lines.number() < self.from_line.unwrap_or(1) {}
        ensure!(!Marker::is_header(lines.text()), "this is an export; import it without options");

        let wanted = if self.new_ids { Some(KeyFormat::of(UID64)) } else { self.key_type.clone() };
        let place = Place { db: self.db.clone(), keyspace: keyspace.to_owned() };
        let destination = Destination::find(place, wanted)?;
        let keys = destination.keys.clone();
        ensure!(
            self.key.len() < 2 || keys.is_tuple(),
            "several --key fields need a tuple type, such as --key-type string,u64"
        );
        // A wrong option shows on the first line, and must not leave a keyspace of the wrong type.
        match lines.text() {
            "" => {}
            first if self.new_ids => objects::check(first)?,
            first => drop(self.key_of(first, &keys)?),
        }

        let (db, keyspace) = destination.open()?;
        let log = self.new_ids.then(|| db.typed_keyspace::<Uid64>(keyspace.name())).transpose()?;
        let mut taken = TakenKeys::new(&keyspace)?;
        Loader::run(db, tally, |loader| {
            while !lines.text().is_empty() {
                let number = lines.number();
                let line = lines.text();
                if let Some(log) = &log {
                    objects::check(line)?;
                    loader.append(number, log, line.as_bytes())?;
                } else {
                    let key = self.key_of(line, &keys)?;
                    if self.duplicates == Duplicates::Replace || taken.claim(&key, loader)? {
                        loader.put(number, &keyspace, (&key, line.as_bytes()), Expiry::Never)?;
                    } else if self.duplicates == Duplicates::Skip {
                        loader.tally.skipped += 1;
                    } else {
                        let key = quoted(keys.show(&key));
                        bail!("the key {key} is taken; --duplicates can be replace or skip");
                    }
                }
                lines.advance()?;
            }
            Ok(())
        })
    }

    fn key_of(&self, line: &str, keys: &KeyFormat) -> Result<Vec<u8>> {
        let fields = self.key.iter().map(|field| field.find(line));
        keys.read_json(&fields.collect::<Result<Vec<_>>>()?)
    }

    /// Adds where the import stopped and what it had stored by then.
    fn stopped(&self, error: anyhow::Error, lines: &Lines, tally: &Tally) -> anyhow::Error {
        let mut message = format!("{}: {error:#}", lines.place());
        if error.is::<TooLong>() {
            message += "; --max-line raises the limit";
        }
        let kind = error.downcast_ref().map(firndb::Error::kind);
        if tally.stored > 0 {
            let records = counted(tally.stored, "record");
            let last = tally.last_line;
            message += &format!("\nStored {records}, through line {last}.");
            if self.keyspace.is_some() {
                message += &format!(" To go on from there, add --from-line {}.", last + 1);
            }
        } else if kind.is_some_and(|kind| kind != firndb::ErrorKind::InvalidInput) {
            // The database failed before any line did.
            return error;
        } else {
            message += "\nNo record was stored.";
        }
        kind.map_or_else(|| anyhow!("{message}"), |kind| firndb::Error::new(kind, &message).into())
    }
}
