//! Adds up a manifest's records, and makes keyspaces and tables of the result.
//!
//! `None` means that the records make no sense.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::Manifest;
use super::record::{ListedTable, PlaceInPack, Record};
use crate::env::fs::{DataFile, Name};
use crate::format::encoding::Decoder;
use crate::format::number::{FileNumber, KeyspaceId, Level};
use crate::format::operator::Operators;
use crate::table::{SharedFiles, Store, Table};
use crate::uid::Uid64;
use crate::version::catalog::KeyspaceInfo;
use crate::version::run::RunId;
use crate::version::{Run, Tree, Version};

#[derive(Default)]
pub(super) struct Contents {
    infos: BTreeMap<KeyspaceId, KeyspaceInfo>,
    expired_through: BTreeMap<KeyspaceId, Uid64>,
    tables: BTreeMap<(KeyspaceId, FileNumber), Box<ListedTable>>,
}

impl Contents {
    /// Returns the number of records.
    pub fn apply_all(&mut self, mut input: Decoder<'_>) -> Option<usize> {
        let mut count = 0;
        while !input.0.is_empty() {
            self.apply(Record::decode(&mut input)?)?;
            count += 1;
        }
        Some(count)
    }

    pub fn apply(&mut self, record: Record) -> Option<()> {
        match record {
            Record::Define(space, info) => drop(self.infos.insert(space, info)),
            Record::Drop(space) => {
                self.infos.remove(&space)?;
                self.take_tables(space);
            }
            Record::Add(space, table) => {
                let former = self.tables.insert((space, table.id.number), table.into());
                former.is_none().then_some(())?;
            }
            Record::Remove(space, number) => drop(self.tables.remove(&(space, number))?),
            Record::Expire(space, key) => drop(self.expired_through.insert(space, key)),
        }
        Some(())
    }

    /// Gives `manifest` its catalog and its version, which follows `known` and shares its open tables.
    pub fn fill(
        mut self,
        manifest: &mut Manifest,
        known: &Version,
        store: &Arc<Store>,
        operators: &Operators,
    ) -> Option<()> {
        let catalog = Arc::make_mut(&mut manifest.catalog);
        let version = Arc::make_mut(&mut manifest.version);
        version.generation.0 = known.generation.0 + 1;
        let mut files = SharedFiles::new(store);
        known.tables().for_each(|table| files.share(table));
        for (space, info) in std::mem::take(&mut self.infos) {
            catalog.define(space, info, operators);
            let runs = runs(self.take_tables(space), &mut files)?;
            let expired_through = self.expired_through.remove(&space);
            version.set_tree(space, Tree { runs, expired_through, ..Tree::default() });
        }
        self.tables.is_empty().then_some(())
    }

    fn take_tables(&mut self, space: KeyspaceId) -> Vec<ListedTable> {
        let own = (space, FileNumber(0))..=(space, FileNumber(u64::MAX));
        self.tables.extract_if(own, |_, _| true).map(|(_, table)| *table).collect()
    }
}

fn runs(listed: Vec<ListedTable>, files: &mut SharedFiles<'_>) -> Option<Arc<[Arc<Run>]>> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for listed in listed {
        let RunId { level, ordinal } = listed.run;
        runs.entry((level, Reverse(ordinal))).or_default().push(table(listed, files)?);
    }
    let run = |((level, Reverse(ordinal)), tables)| {
        let is_allowed =
            |run: &Arc<Run>| run.is_disjoint() && (level == Level::TOP || ordinal == 0);
        Run::with_id(RunId { level, ordinal }, tables).filter(is_allowed)
    };
    runs.into_iter().map(run).collect()
}

fn table(listed: ListedTable, files: &mut SharedFiles<'_>) -> Option<Arc<Table>> {
    let ListedTable { run, id, is_set_aside, salt, len, pack, summary } = listed;
    if id.level > Level::BOTTOM || id.level != run.level && run.level <= Level::BOTTOM {
        return None;
    }
    let (stored, start) = match pack {
        Some(PlaceInPack { number, pack_len, start }) => {
            (files.file(Name::Pack(number), pack_len), start)
        }
        None => (files.file(Name::Table(id.number, id.level), len), 0),
    };
    if let Some(table) = files.shared(id, stored.name) {
        return Some(table);
    }
    let part = Some(start..start + len).filter(|part| part.end <= stored.len)?;
    let table = files.table(id, DataFile::within(stored, part, salt), summary);
    if is_set_aside {
        table.file.corrupt(0, "damage was found in it earlier");
    }
    Some(table.into())
}
