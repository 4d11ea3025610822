//! `verify`, `compact` and `checkpoint`: the care of a database's files.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use firndb::{Db, Error};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::exit::Finding;
use crate::output::{Output, counted};
use crate::{database, progress, stats};

pub fn damage_to_json(damage: &[Error]) -> Value {
    let described = damage.iter().map(|error| {
        let (file, offset) = error.location().unzip();
        let file = file.map(|path| path.display().to_string());
        json!({ "message": error.to_string(), "file": file, "offset": offset })
    });
    described.collect()
}

/// Read every file and list any damage
#[derive(Args)]
#[command(after_help = "\
Example:
  firndb verify shop.db

It changes nothing, and exits with 4 if there is damage.")]
pub struct Verify {
    /// The database's folder
    db: PathBuf,
}

impl Verify {
    pub fn run(self, out: &mut Output) -> Result<()> {
        database::allow_many_open_files();
        let damage = progress::during("Verifying", || Db::verify(&self.db))?;
        let advice = "`firndb repair DB NEW` copies what is intact to a new database.";
        report_damage(&damage, out, |places| {
            format!("{} is damaged in {places}\n{advice}", self.db.display())
        })
    }
}

/// Lists `damage`. If there is any, it fails with what `verdict` says of so many places.
pub fn report_damage(
    damage: &[Error],
    out: &mut Output,
    verdict: impl Fn(String) -> String,
) -> Result<()> {
    let json = json!({ "damage": damage_to_json(damage) });
    if damage.is_empty() {
        return out.either("No damage found.", &json);
    }
    // The exit code must tell of damage even if nobody reads the list.
    let _ = match out.wants_json {
        true => out.json(&json),
        false => damage.iter().try_for_each(|error| out.line(error)),
    };
    Err(Finding::Damaged(verdict(counted(damage.len() as u64, "place"))).into())
}

/// Merge each keyspace into one sorted run, and free the space of old versions
#[derive(Args)]
#[command(after_help = "\
Example:
  firndb compact shop.db

A database in use compacts itself, so this is never required.")]
pub struct Compact {
    /// The database's folder
    db: PathBuf,
}

impl Compact {
    pub fn run(self, out: &mut Output) -> Result<()> {
        let db = database::change(&self.db)?;
        let size = || db.stats().map(|it| it.keyspaces.iter().map(stats::bytes).sum::<u64>());
        db.flush()?;
        let before = size()?;
        let bar = progress::of_bytes("Compacting", Some(before));
        let _never_cancelled = db.compact_with(|progress| {
            bar.set_length(progress.bytes_done + progress.bytes_left);
            bar.set_position(progress.bytes_done);
            ControlFlow::Continue(())
        })?;
        drop(bar);
        let after = size()?;
        db.close()?;
        out.either(
            format_args!("Compacted {} of tables to {}.", HumanBytes(before), HumanBytes(after)),
            &json!({ "bytes_before": before, "bytes_after": after }),
        )
    }
}

/// Make a complete copy of a database, even while it is in use
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb checkpoint shop.db before-upgrade.db
  firndb checkpoint shop.db backup.db --copy")]
pub struct Checkpoint {
    /// The database's folder
    db: PathBuf,
    /// The folder for the copy, which must be empty or missing
    new: PathBuf,
    /// Copy the files in place of hard-linking them, so that damage to one spares the other
    #[arg(long)]
    copy: bool,
}

impl Checkpoint {
    pub fn run(self, out: &mut Output) -> Result<()> {
        let db = database::read(&self.db)?;
        progress::during("Copying", || match self.copy {
            true => db.backup(&self.new),
            false => db.checkpoint(&self.new),
        })?;
        let new = self.new.display().to_string();
        out.either(format_args!("Made a checkpoint in {new}."), &json!({ "checkpoint": new }))
    }
}
