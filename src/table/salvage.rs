//! Reads all that is intact in a table, and says which keys the rest might have held.

use bytes::Bytes;

use super::{Table, TableCursor, ValueBuffer};
use crate::error::{Error, Result};
use crate::format::entry::{Codec, Entry, Kind};
use crate::key::order::{Direction::Forward, KeyRange, successor};

pub(crate) enum Finding<'a> {
    /// Comes before the table's entries.
    DeletedRange(&'a KeyRange),
    /// With its body plain.
    Entry(&'a [u8], Entry<'a>),
    Damage(Error),
    /// Follows the damage that hides these keys.
    Lost(KeyRange),
}

/// Only an error from `found` ends this early.
pub(crate) fn salvage(
    table: &Table,
    mut found: impl FnMut(Finding<'_>) -> Result<()>,
) -> Result<()> {
    let (meta, mut cursor) =
        match table.meta().and_then(|meta| Ok((meta, TableCursor::new(table)?))) {
            Ok(opened) => opened,
            Err(error) => {
                found(Finding::Damage(error))?;
                return found(Finding::Lost(table.span().clone()));
            }
        };
    meta.ranges.iter().try_for_each(|range| found(Finding::DeletedRange(range)))?;
    let mut previous = None::<Vec<u8>>;
    let mut value = ValueBuffer::default();
    let mut lost_from: Option<Bytes> = None;
    let mut moved = cursor.seek(&[], Forward);
    loop {
        let key = cursor.key();
        let in_order = previous.as_deref() < Some(key) && table.span().contains(key);
        let damage = match moved {
            Ok(false) => break,
            Ok(true) if !in_order => Some(table.disordered()),
            Ok(true) => {
                let entry = Entry::decode(cursor.payload());
                let damage = match entry.kind {
                    Kind::Operand => Some(table.bad_value()),
                    _ => table.expand(entry, &mut value).err(),
                };
                if damage.is_none() {
                    if let Some(start) = lost_from.take() {
                        found(Finding::Lost(KeyRange { start, end: Bytes::copy_from_slice(key) }))?;
                    }
                    let plain =
                        Entry { codec: Codec::Plain, in_blob: false, body: &value, ..entry };
                    found(Finding::Entry(key, plain))?;
                    key.clone_into(previous.get_or_insert_default());
                }
                damage
            }
            Err(error) => Some(error),
        };
        if let Some(error) = damage {
            found(Finding::Damage(error))?;
            lost_from.get_or_insert_with(|| {
                previous.as_deref().map_or(table.span().start.clone(), successor)
            });
        }
        moved = cursor.step(Forward);
    }
    let lost = lost_from.map(|start| KeyRange { start, end: table.span().end.clone() });
    lost.map_or(Ok(()), |range| found(Finding::Lost(range)))
}
