//! `export`: one moment of a database, as JSON Lines.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use firndb::Db;
use indicatif::ProgressBar;

use super::format::{Marker, Totals, VERSION};
use crate::database::{self, Space};
use crate::output::{Output, quoted};
use crate::selection::{Selected, Selection};
use crate::{progress, record};

/// Print a database, or part of it, as JSON Lines, with its options, expiries and every byte
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb export shop.db > shop.jsonl
  firndb export shop.db --keyspace orders | gzip > orders.jsonl.gz
  firndb export shop.db --keyspace events --since 7d > week.jsonl
  firndb export shop.db | firndb import copy.db -

The options of `scan` choose records in each keyspace that is exported.")]
pub struct Export {
    /// The database's folder
    db: PathBuf,
    /// Only this keyspace. It may be given more than once
    #[arg(long, value_name = "NAME")]
    keyspace: Vec<String>,
    #[command(flatten)]
    selection: Selection,
}

impl Export {
    pub fn run(self, out: &mut Output) -> Result<()> {
        let db = database::read(&self.db)?;
        let parts = self.parts(&db)?;
        let progress = match out.is_terminal {
            true => ProgressBar::hidden(),
            false => progress::of_records("Exporting", estimate(&parts)?),
        };
        let moment = db.snapshot();
        let mut totals = Totals::default();
        out.json(&Marker::FirndbExport(VERSION))?;
        for (space, selected) in &parts {
            out.json(&Marker::Keyspace((&space.info).into()))?;
            totals.keyspaces += 1;
            selected.for_each(moment.cursor(&space.handle), |entry, expiry| {
                totals.records += 1;
                progress::reach(&progress, totals.records);
                out.json(&record::to_json(&space.keys, entry, expiry))
            })?;
        }
        out.json(&Marker::End(totals))
    }

    /// What to export of each keyspace. An option that does not suit one fails before any output.
    fn parts(&self, db: &Db) -> Result<Vec<(Space, Selected)>> {
        self.keyspace.iter().try_for_each(|name| Space::find(db, name).map(drop))?;
        let mut parts = Vec::new();
        for info in db.keyspaces()? {
            if self.keyspace.is_empty() || self.keyspace.contains(&info.name) {
                let space = Space::of(db, info)?;
                let place = || format!("in keyspace {}", quoted(&space.info.name));
                let selected = self.selection.within(&space).with_context(place)?;
                parts.push((space, selected));
            }
        }
        Ok(parts)
    }
}

fn estimate(parts: &[(Space, Selected)]) -> Result<Option<u64>> {
    let estimates = parts.iter().map(|(space, selected)| selected.estimate(&space.handle));
    let records: u64 = estimates.sum::<Result<_>>()?;
    Ok((records > 0).then_some(records))
}
