//! `changes`: a database's commits, as JSON Lines.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use firndb::{Change, Commit, Feed, Operation};
use serde::Serialize;
use serde_json::Value;

use crate::blob::Blob;
use crate::database::{self, Space};
use crate::key::KeyFormat;
use crate::output::{Output, note};
use crate::time;
use crate::transfer::Definition;

/// Print each change as a line of JSON, in the order of the commits
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb changes shop.db
  firndb changes shop.db --follow --keyspace orders
  firndb changes shop.db --after 18734 | grep delete_range

It starts with the oldest commit that the database still has as a commit. Those that
have been flushed are there only if the application keeps history.")]
pub struct Changes {
    /// The database's folder
    db: PathBuf,
    /// Go on with new commits, until it is stopped
    #[arg(short, long)]
    follow: bool,
    /// Only the commits after this position
    #[arg(long, value_name = "POSITION", group = "start")]
    after: Option<u64>,
    /// Only the commits from now on
    #[arg(long, group = "start", requires = "follow")]
    new: bool,
    /// Only this keyspace. It may be given more than once
    #[arg(long, value_name = "NAME")]
    keyspace: Vec<String>,
    /// Also the commits that a power cut could still take back
    #[arg(long)]
    unsynced: bool,
}

/// One change. Those of one commit have the same position.
#[derive(Default, Serialize)]
struct Line<'a> {
    position: u64,
    time: &'a str,
    keyspace: &'a str,
    op: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Blob<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<Blob<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<Blob<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<Definition>,
}

impl Changes {
    pub fn run(self, out: &mut Output) -> Result<()> {
        let db = database::read(&self.db)?;
        let end = db.position();
        let mut feed = match self.after {
            Some(position) => db.changes_after(position.into())?,
            None if self.new => db.changes()?,
            None => db.changes_kept()?,
        };
        if !self.keyspace.is_empty() {
            for missing in self.keyspace.iter().filter_map(|name| Space::find(&db, name).err()) {
                note(format_args!("note: {missing}"));
            }
            feed = feed.only(self.keyspace);
        }
        if self.unsynced {
            feed = feed.including_unsynced();
        }
        let mut formats = HashMap::new();
        if self.follow {
            return follow(&mut feed, out, |commit, out| print(commit, &mut formats, out));
        }
        while feed.position() < end {
            let Some(commit) = feed.try_next()? else { break };
            print(&commit, &mut formats, out)?;
        }
        if feed.position() < end {
            note(format_args!(
                "note: the commits after position {} are not synced yet; --unsynced shows them",
                feed.position()
            ));
        }
        Ok(())
    }
}

/// Prints each commit with `print`, and flushes before each wait. Only an error ends it.
pub fn follow(
    feed: &mut Feed,
    out: &mut Output,
    mut print: impl FnMut(&Commit, &mut Output) -> Result<()>,
) -> Result<()> {
    loop {
        while let Some(commit) = feed.try_next()? {
            print(&commit, out)?;
        }
        out.flush()?;
        feed.wait(Duration::MAX)?.iter().try_for_each(|commit| print(commit, out))?;
    }
}

/// `formats` are by the name of their key type.
fn print(
    commit: &Commit,
    formats: &mut HashMap<String, KeyFormat>,
    out: &mut Output,
) -> Result<()> {
    let time = time::show(commit.time());
    for change in commit.changes() {
        let Change { keyspace, operation, .. } = change?;
        if !formats.contains_key(&keyspace.key_type) {
            formats.insert(keyspace.key_type.clone(), KeyFormat::of(&keyspace.key_type));
        }
        let spelt =
            |key: &[u8]| serde_json::to_value(formats[&keyspace.key_type].to_json(key)).map(Some);
        let line = Line {
            position: commit.position().into(),
            time: &time,
            keyspace: &keyspace.name,
            ..Line::default()
        };
        out.json(&match &operation {
            Operation::Put { key, value, expiry } => {
                let expires_ms = expiry.map(time::unix_millis);
                Line {
                    op: "put",
                    key: spelt(key)?,
                    value: Some(value[..].into()),
                    expires_ms,
                    ..line
                }
            }
            Operation::Delete { key } => Line { op: "delete", key: spelt(key)?, ..line },
            Operation::Merge { key, operand, .. } => {
                Line { op: "merge", key: spelt(key)?, value: Some(operand[..].into()), ..line }
            }
            // The edges of a range need not be keys.
            Operation::DeleteRange { start, end } => Line {
                op: "delete_range",
                start: Some(start[..].into()),
                end: end.as_deref().map(Blob::from),
                ..line
            },
            Operation::Define => Line { op: "define", options: Some(keyspace.into()), ..line },
            Operation::Drop => Line { op: "drop", ..line },
        })?;
    }
    Ok(())
}
