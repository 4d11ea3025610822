//! Reads a whole database and lists its damage.

use std::path::Path;
use std::sync::Arc;

use super::salvage::{Finding, salvage};
use crate::engine::Config;
use crate::engine::recovery::{new_store, open_logs, take_hold};
use crate::env::fs::Name;
use crate::error::{Error, ErrorKind, Result};
use crate::table::{Store, Table};
use crate::version::manifest::Manifest;
use crate::version::tables;
use crate::wal::{self, LogReader};

/// Errors, less immediate repeats: a missing blob file fails each of its values alike.
#[derive(Default)]
pub(super) struct Damage(pub Vec<Error>);

impl Damage {
    pub fn add(&mut self, error: Error) {
        if self.0.iter().rev().take(8).all(|known| known.to_string() != error.to_string()) {
            self.0.push(error);
        }
    }

    pub fn unless_ok<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add(error)).ok()
    }
}

pub(crate) fn verify(dir: &Path, config: Config) -> Result<Vec<Error>> {
    let config = Config { read_only: true, ..config };
    let (store, mut damage) = (new_store(dir, &config)?, Damage::default());
    match take_hold(&store, &config) {
        Ok((manifest, logs)) => {
            let Manifest { version, sealed, logs: numbers, .. } = &manifest;
            let replayed = logs
                .or_else(|_| open_logs(&store.folder, &manifest))
                .and_then(|mut logs| wal::replay(&mut logs, version.flushed, *sealed, |_| Ok(())));
            if damage.unless_ok(replayed).is_none() {
                numbers
                    .iter()
                    .for_each(|&number| check_alone(&store, Name::Log(number), &mut damage));
            }
            for table in version.trees.values().flat_map(|tree| tables(&tree.runs)) {
                check_table(table, &mut damage);
            }
        }
        Err(error) if error.kind() == ErrorKind::Corruption => {
            damage.add(error);
            let names = store.folder.list()?.unwrap_or_default().ours;
            names.into_iter().for_each(|name| check_alone(&store, name, &mut damage));
        }
        Err(error) => return Err(error),
    }
    Ok(damage.0)
}

/// Checks as much of a file as can be told without the manifest.
fn check_alone(store: &Arc<Store>, name: Name, damage: &mut Damage) {
    let checked = match name {
        Name::Log(number) => {
            LogReader::open(&store.folder, number).and_then(|mut log| log.check_header())
        }
        Name::Table(..) => {
            Table::discover(store, name).map(|(_, table)| check_table(&table, damage))
        }
        _ => Ok(()),
    };
    damage.unless_ok(checked);
}

fn check_table(table: &Table, damage: &mut Damage) {
    let read = salvage(table, |finding| {
        if let Finding::Damage(error) = finding {
            damage.add(error);
        }
        Ok(())
    });
    let checked = read.and_then(|()| table.check_filters(|error| damage.add(error)));
    damage.unless_ok(checked);
}
