//! `export`: one moment of a database, as JSON Lines.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use firndb::Db;
use indicatif::ProgressBar;

use super::format::{Marker, Totals, VERSION};
use crate::database::{self, Space};
use crate::key::KeyFormat;
use crate::output::Output;
use crate::{progress, record};

/// How many records go by between updates of the progress bar.
const PROGRESS_STEP: u64 = 1024;

/// Print a whole database as JSON Lines, with its options, expiries and every byte
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb export shop.db > shop.jsonl
  firndb export shop.db --keyspace orders | gzip > orders.jsonl.gz
  firndb export shop.db | firndb import copy.db -")]
pub struct Export {
    /// The database's folder
    db: PathBuf,
    /// Only this keyspace. It may be given more than once
    #[arg(long, value_name = "NAME")]
    keyspace: Vec<String>,
}

impl Export {
    pub fn run(self, out: &mut Output) -> Result<()> {
        let db = database::read(&self.db)?;
        self.keyspace.iter().try_for_each(|name| Space::find(&db, name).map(drop))?;
        let progress = match out.is_terminal {
            true => ProgressBar::hidden(),
            false => progress::of_records("Exporting", self.estimate(&db)?),
        };
        let moment = db.snapshot();
        let mut totals = Totals::default();
        out.json(&Marker::FirndbExport(VERSION))?;
        for info in db.keyspaces()?.iter().filter(|info| self.includes(&info.name)) {
            out.json(&Marker::Keyspace(info.into()))?;
            totals.keyspaces += 1;
            let keys = KeyFormat::of(&info.key_type);
            let mut cursor = moment.cursor(&db.raw_view(&info.name)?);
            cursor.next()?;
            while let Some(entry) = cursor.entry() {
                out.json(&record::to_json(&keys, entry, cursor.expiry()))?;
                totals.records += 1;
                if totals.records.is_multiple_of(PROGRESS_STEP) {
                    progress.set_position(totals.records);
                }
                cursor.next()?;
            }
        }
        out.json(&Marker::End(totals))
    }

    fn includes(&self, name: &str) -> bool {
        self.keyspace.is_empty() || self.keyspace.iter().any(|wanted| wanted == name)
    }

    /// About how many records there are: tables hold old versions too, and lack the latest writes.
    fn estimate(&self, db: &Db) -> Result<Option<u64>> {
        let spaces = db.stats()?.keyspaces.into_iter().filter(|it| self.includes(&it.info.name));
        let entries = spaces.flat_map(|space| space.levels).map(|level| level.entries).sum();
        Ok(Some(entries).filter(|&entries| entries > 0))
    }
}
