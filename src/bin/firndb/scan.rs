//! `scan`: the records of one keyspace that meet all the given conditions.

use std::time::SystemTime;

use anyhow::{Result, bail};
use clap::Args;
use firndb::{Db, Operation};
use serde_json::json;

use crate::database::{self, Place, Space};
use crate::key::KeyFormat;
use crate::output::{Output, quoted};
use crate::selection::{Selected, Selection};
use crate::{changes, record};

/// List records in key order, by prefix, range or time
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb scan shop.db fruit --prefix p
  firndb scan shop.db floors --from -2 --to 5 --keys-only
  firndb scan shop.db events --since 1h --count
  firndb scan shop.db events --since 2026-03-01 --until '2026-03-01 14:30'
  firndb scan shop.db events --since 5m --follow
  firndb scan shop.db posts --prefix alice --reverse --limit 10

A TIME is a span back from now (90m, 2d), today, yesterday, @ and Unix seconds,
or a date (2026-03-01, '1 Mar 2026 14:30', 2026-03-01T14:30+01:00).
Without a zone it is UTC.")]
pub struct Scan {
    #[command(flatten)]
    place: Place,
    /// Print only the keys
    #[arg(long, group = "part")]
    keys_only: bool,
    /// Print only the values
    #[arg(long, group = "part", conflicts_with = "json")]
    values_only: bool,
    /// Print only how many records there are
    #[arg(long, group = "part")]
    count: bool,
    /// Go on with each record that is written, until it is stopped
    #[arg(short, long, conflicts_with_all = ["count", "reverse", "limit"])]
    follow: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Scan {
    pub fn run(self, out: &mut Output) -> Result<()> {
        let db = database::read(&self.place.db)?;
        let space = Space::find(&db, &self.place.keyspace)?;
        let keys = self.selection.spelling(&space);
        let selected = self.selection.within(&space)?;
        if self.count {
            let count = selected.keys(&space.handle).try_fold(0u64, |n, key| key.map(|_| n + 1))?;
            return out.either(count, &json!({ "count": count }));
        }
        let print = |record: Record<'_>, out: &mut Output| self.print(record, &keys, &space, out);
        if self.follow {
            return follow(&db, &space, &selected, out, print);
        }
        if self.keys_only {
            return selected
                .keys(&space.handle)
                .try_for_each(|key| print(((&key?, &[]), None), out));
        }
        selected.for_each(space.handle.cursor(), |entry, expiry| print((entry, expiry), out))
    }

    fn print(
        &self,
        ((key, value), expiry): Record<'_>,
        keys: &KeyFormat,
        space: &Space,
        out: &mut Output,
    ) -> Result<()> {
        match (out.wants_json, self.keys_only) {
            (true, true) => out.json(&json!({ "key": keys.to_json(key) })),
            (true, false) => out.json(&record::to_json(keys, (key, value), expiry)),
            (false, true) => out.row(&[&keys.show(key)]),
            (false, false) => {
                let text = record::to_text(value, &space.info, out);
                if self.values_only {
                    out.row(&[&text])
                } else {
                    out.row(&[&keys.show(key), &text])
                }
            }
        }
    }
}

/// A key and its value, and their expiry.
type Record<'a> = ((&'a [u8], &'a [u8]), Option<SystemTime>);

/// Prints the records that there are, and then each as it is put. After a merge it prints the latest value.
fn follow(
    db: &Db,
    space: &Space,
    selected: &Selected,
    out: &mut Output,
    print: impl Fn(Record<'_>, &mut Output) -> Result<()>,
) -> Result<()> {
    let mut feed = db.changes()?.only([&space.info.name]).including_unsynced();
    let snapshot = db.snapshot();
    let scanned = snapshot.position();
    selected
        .for_each(snapshot.cursor(&space.handle), |entry, expiry| print((entry, expiry), out))?;
    drop(snapshot);
    changes::follow(&mut feed, out, |commit, out| {
        for change in commit.changes().take_while(|_| commit.position() > scanned) {
            match change?.operation {
                Operation::Put { key, value, expiry } if selected.contains(&key) => {
                    print(((&key, &value), expiry), out)?
                }
                Operation::Merge { key, .. } if selected.contains(&key) => {
                    let expiry = space.handle.expiry(&key)?;
                    space
                        .handle
                        .get(&key)?
                        .iter()
                        .try_for_each(|value| print(((&key, value), expiry), out))?;
                }
                Operation::Drop => bail!("keyspace {} has been dropped", quoted(&space.info.name)),
                _ => {}
            }
        }
        Ok(())
    })
}
