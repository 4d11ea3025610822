//! Reads a manifest of format 1.
//!
//! That is all there is to the upgrade. Logs and tables say which format they have and are read as
//! they are, so the database is in format 2 from the next manifest that is written.

use std::sync::Arc;

use super::{Manifest, Reader};
use crate::format::encoding::{Decoder, Format};
use crate::format::number::Seq;
use crate::version::catalog::KeyspaceInfo;
use crate::version::{IdLease, Tree};

/// It knows nothing of the clock, so the first time that is seen counts as a step.
pub(super) fn read(reader: &mut Reader<'_>) -> Option<Manifest> {
    let last_file = reader.input.file_number()?;
    reader.store.folder.skip_past(last_file);
    let mut manifest = Manifest { last_format_1_file: last_file, ..Manifest::default() };
    Arc::make_mut(&mut manifest.version).flushed = reader.input.seq()?;
    manifest.sealed = reader.input.seq()?.0.checked_sub(1).map(Seq);
    // The last millisecond may hold IDs of any business.
    let ceiling = reader.input.tick()?.rounded_up();
    manifest.id_leases = vec![IdLease { ceiling, ..IdLease::default() }];
    Arc::make_mut(&mut manifest.catalog).next_id = reader.input.keyspace_id()?;
    manifest.logs = reader.input.list(Decoder::file_number)?;
    for _ in 0..reader.input.amount()? {
        let id = reader.input.keyspace_id()?;
        let info = KeyspaceInfo::decode(&mut reader.input)?;
        let runs = reader.runs(|reader, level| reader.table(level, Format::V1))?;
        manifest.add(id, info, Tree { runs, expired_through: None }, reader.operators);
    }
    Some(manifest)
}
