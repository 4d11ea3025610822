//! `scan`: the records of one keyspace that meet all the given conditions.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::database::{self, Place, Space};
use crate::output::Output;
use crate::record;
use crate::selection::Selection;

/// List records in key order, by prefix, range or time
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb scan shop.db fruit --prefix p
  firndb scan shop.db floors --from -2 --to 5 --keys-only
  firndb scan shop.db events --since 1h --count
  firndb scan shop.db events --since 2026-03-01 --until '2026-03-01 14:30'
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
        if self.keys_only {
            return selected.keys(&space.handle).try_for_each(|key| match out.wants_json {
                true => out.json(&json!({ "key": keys.to_json(&key?) })),
                false => out.row(&[&keys.show(&key?)]),
            });
        }
        selected.for_each(space.handle.cursor(), |(key, value), expiry| {
            let text = record::to_text(value, &space.info, out);
            match (out.wants_json, self.values_only) {
                (true, _) => out.json(&record::to_json(&keys, (key, value), expiry)),
                (false, true) => out.row(&[&text]),
                (false, false) => out.row(&[&keys.show(key), &text]),
            }
        })
    }
}
