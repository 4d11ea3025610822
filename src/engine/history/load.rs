//! A bulk load as history. It has no record in any log, so its entries are copied to a file of their own.

use std::sync::Arc;

use crate::engine::Parts;
use crate::env::clock::Timestamp;
use crate::env::fs::StoredFile;
use crate::error::Result;
use crate::format::number::{KeyspaceId, Seq};
use crate::format::ops::Ops;
use crate::table::{Draft, Finding, salvage};
use crate::version::catalog::Space;
use crate::wal::{KeptWriter, LogReader};

/// Its entries are stored and read in parts of about this size.
const PART_LEN: usize = 64 << 10;

/// One commit of any size, which is read a part at a time.
pub(crate) struct Load {
    pub position: Seq,
    pub time: Timestamp,
    pub(super) file: LogReader,
}

impl Load {
    /// Starts again from the first part.
    pub fn rewound(&self) -> Self {
        Self { file: self.file.rewound(), ..*self }
    }

    /// The operations of the next part.
    pub fn next_part(&mut self) -> Result<Option<&[u8]>> {
        if self.file.peek()?.is_some() {
            return Ok(Some(self.file.take().ops));
        }
        match self.file.end == self.file.len {
            true => Ok(None),
            false => Err(self.file.corrupt(self.file.end, "a part of a bulk load is not intact")),
        }
    }
}

/// Writes the file of a load, unless that would take more than `limit` bytes. Its first part restates
/// the keyspace.
pub(super) fn copy(
    parts: &Parts,
    space: &Space,
    drafts: &[Draft],
    limit: u64,
) -> Result<Option<Arc<StoredFile>>> {
    let unmapped = parts.store.beside(parts.store.folder.unmapped());
    let mut file = KeptWriter::new(&parts.store.folder)?;
    file.add_unplaced(&Ops::restating([(space.id, &space.info)])?)?;
    let mut part = Ops::default();
    for draft in drafts {
        salvage(&draft.opened_in(&unmapped), |finding| {
            add(finding, space.id, &mut part, &mut file)
        })?;
        if file.len() > limit {
            return Ok(None);
        }
    }
    file.add_unplaced(&part)?;
    file.finish().map(Some)
}

fn add(
    finding: Finding<'_>,
    space: KeyspaceId,
    part: &mut Ops,
    file: &mut KeptWriter,
) -> Result<()> {
    match finding {
        Finding::Entry(key, entry) => part.write(space, key, entry)?,
        Finding::Damage(error) => return Err(error),
        Finding::DeletedRange(_) | Finding::Lost(_) => {}
    }
    if part.encoded().len() >= PART_LEN {
        file.add_unplaced(part)?;
        part.clear();
    }
    Ok(())
}
