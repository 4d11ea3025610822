//! Reads a manifest of format 1.
//!
//! That is all there is to the upgrade. Logs and tables say which format they have and are read as
//! they are, so the database is in format 2 from the next manifest that is written.

use std::sync::Arc;

use super::Manifest;
use super::contents::Contents;
use super::record::{ListedTable, Record};
use crate::env::fs::Folder;
use crate::format::encoding::{Decoder, Format};
use crate::format::number::{Level, Seq};
use crate::table::{Summary, TableId};
use crate::version::IdLease;
use crate::version::catalog::KeyspaceInfo;
use crate::version::run::RunId;

/// It knows nothing of the clock, so the first time that is seen counts as a step.
pub(super) fn read(
    mut input: Decoder<'_>,
    folder: &Folder,
    contents: &mut Contents,
) -> Option<Manifest> {
    let last_file = input.file_number()?;
    folder.skip_past(last_file);
    let mut manifest = Manifest { last_format_1_file: last_file, ..Manifest::default() };
    Arc::make_mut(&mut manifest.version).flushed = input.seq()?;
    manifest.sealed = input.seq()?.0.checked_sub(1).map(Seq);
    // The last millisecond may hold IDs of any business.
    let ceiling = input.tick()?.rounded_up();
    manifest.id_leases = vec![IdLease { ceiling, ..IdLease::default() }];
    Arc::make_mut(&mut manifest.catalog).next_id = input.keyspace_id()?;
    manifest.logs = input.list(Decoder::file_number)?;
    for _ in 0..input.amount()? {
        keyspace(&mut input, contents)?;
    }
    input.0.is_empty().then_some(manifest)
}

fn keyspace(input: &mut Decoder<'_>, contents: &mut Contents) -> Option<()> {
    let space = input.keyspace_id()?;
    contents.apply(Record::Define(space, KeyspaceInfo::decode(input)?))?;
    // The runs come newest first.
    for ordinal in (0..input.amount()?).rev() {
        let level = Level(input.byte()?);
        let run = RunId { level, ordinal: if level == Level::TOP { ordinal } else { 0 } };
        for _ in 0..input.amount()? {
            contents.apply(Record::Add(space, table(input, run)?))?;
        }
    }
    Some(())
}

fn table(input: &mut Decoder<'_>, run: RunId) -> Option<ListedTable> {
    Some(ListedTable {
        run,
        id: TableId { number: input.file_number()?, level: run.level },
        is_set_aside: false,
        salt: input.file_number()?,
        len: input.amount()?,
        pack: None,
        summary: Summary::decode(input, Format::V1)?,
    })
}
