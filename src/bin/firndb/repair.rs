//! `repair`: rescues a damaged database, and accounts for what was kept and what is in doubt.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use firndb::{Db, RepairReport, SuspectRange};
use indicatif::HumanCount;
use serde_json::{Value, json};

use crate::database::{self, Space};
use crate::exit::Finding;
use crate::key::KeyFormat;
use crate::maintenance::damage_to_json;
use crate::output::{Output, counted, quoted};
use crate::progress;
use crate::selection::{Count, Range};

/// Copy what is intact in a damaged database to a new one
#[derive(Args)]
#[command(after_help = "\
Example:
  firndb repair shop.db rescued.db

It never changes the original. It exits with 0 if the new database has every record, and with 6
if some are lost or in doubt, whose keys it lists.")]
pub struct Repair {
    /// The damaged database's folder
    db: PathBuf,
    /// The folder for the new database, which must be empty or missing
    new: PathBuf,
}

impl Repair {
    pub fn run(self, out: &mut Output) -> Result<()> {
        database::allow_many_open_files();
        let report = progress::during("Repairing", || Db::repair(&self.db, &self.new))?;
        let account = Account::take(&database::read(&self.new)?, report)?;
        let printed = match out.wants_json {
            true => out.json(&account.to_json()),
            false => self.print(&account, out),
        };
        if account.report.is_whole {
            return printed;
        }
        // The exit code must tell of the loss even if nobody reads the account.
        let new = self.new.display();
        let message = format!("the rescue is partial: {new} is sound, but may lack records");
        Err(Finding::PartlyRescued(message).into())
    }

    fn print(&self, account: &Account, out: &mut Output) -> Result<()> {
        let Account { report, kept, doubts } = account;
        report.damage.iter().try_for_each(|error| out.line(error))?;
        let what = if report.is_whole { "every record" } else { "what is intact" };
        out.line(format_args!("Copied {what} to {}: {}.", self.new.display(), account.total()))?;
        for (keyspace, count) in kept {
            out.line(format_args!("  {}: {count}", quoted(keyspace)))?;
        }
        if report.lost_entries > 0 {
            let lost = HumanCount(report.lost_entries);
            out.line(format_args!("Entries lost from tables, old versions included: {lost}."))?;
        }
        if !doubts.is_empty() {
            let ranges = counted(doubts.len() as u64, "range");
            out.line(format_args!(
                "In {ranges}, records may be missing, out of date, or back after their deletion:"
            ))?;
        }
        doubts.iter().try_for_each(|doubt| out.line(&doubt.text))
    }
}

/// What the new database holds.
struct Account {
    report: RepairReport,
    /// For each keyspace.
    kept: Vec<(String, Count)>,
    doubts: Vec<Doubt>,
}

impl Account {
    fn take(db: &Db, report: RepairReport) -> Result<Self> {
        let mut kept = Vec::new();
        for info in db.keyspaces()? {
            let count = Range::default().count(&db.raw_view(&info.name)?)?;
            kept.push((info.name, count));
        }
        let doubts = report.suspect.iter().map(|range| Doubt::describe(db, range));
        let doubts = doubts.collect::<Result<_>>()?;
        Ok(Self { report, kept, doubts })
    }

    fn total(&self) -> Count {
        self.kept.iter().map(|&(_, count)| count).sum()
    }

    fn to_json(&self) -> Value {
        let keyspaces = self.kept.iter();
        let keyspaces =
            keyspaces.map(|(name, count)| json!({ "name": name, "kept": count.records }));
        let in_doubt: Count = self.doubts.iter().map(|doubt| doubt.kept).sum();
        json!({
            "whole": self.report.is_whole,
            "kept": self.total().records,
            "kept_in_doubt": in_doubt.records,
            "exact": self.total().is_exact,
            "lost_entries": self.report.lost_entries,
            "keyspaces": Vec::from_iter(keyspaces),
            "damage": damage_to_json(&self.report.damage),
            "suspect": Vec::from_iter(self.doubts.iter().map(|doubt| &doubt.json)),
        })
    }
}

/// A suspect range, in the words of `scan`'s options.
struct Doubt {
    /// The records that the new database has in it.
    kept: Count,
    text: String,
    json: Value,
}

impl Doubt {
    fn describe(db: &Db, range: &SuspectRange) -> Result<Self> {
        let SuspectRange { keyspace, start, end, .. } = range;
        let Space { handle, keys, .. } = Space::find(db, keyspace)?;
        let kept = Range::from(range).count(&handle)?;
        let from = (!start.is_empty()).then(|| bound(&keys, start, ["from", "after"]));
        let to = end.as_ref().map(|end| bound(&keys, end, ["before", "to"]));
        let mut json = json!({ "keyspace": keyspace, "kept": kept.records });
        let mut text = format!("  {}: all keys", quoted(keyspace));
        for (word, key) in from.into_iter().chain(to) {
            json[word] = json!(keys.to_json(key));
            text += &format!(" {word} {}", quoted(keys.show(key)));
        }
        text += &format!(", with {kept} kept");
        Ok(Self { kept, text, json })
    }
}

/// Words an end of a range. One that lies just past a key is stored as that key and a zero byte.
fn bound<'a>(keys: &KeyFormat, end: &'a [u8], [at, past]: [&'a str; 2]) -> (&'a str, &'a [u8]) {
    end.strip_suffix(&[0]).filter(|key| keys.admits(key)).map_or((at, end), |key| (past, key))
}
