//! Finds the commits that logs hold, and tells a torn tail from damage.

use super::{LogReader, Record};
use crate::error::Result;
use crate::format::number::Seq;

/// Gives `apply` the unbroken series of commits after `flushed`, and returns its last operation.
///
/// Each log is left so that [`LogReader::peek`] goes on after that series.
///
/// Commits that are missing from the series were torn off by a power cut, unless something says
/// that they had been synced: a later record or mark, or `sealed`, the end that a clean close recorded.
pub(crate) fn replay(
    logs: &mut [LogReader],
    flushed: Seq,
    sealed: Option<Seq>,
    mut apply: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<Seq> {
    let mut last = flushed;
    let mut durable = sealed.unwrap_or_default();
    // Since `last`, the places (a log and an offset) where a record was looked for in vain.
    let mut holes: Vec<(usize, u64)> = Vec::new();
    let mut broken = false;
    for (index, log) in logs.iter_mut().enumerate() {
        log.check_header()?;
        loop {
            let expected = log.offset;
            let record = log.next()?;
            if !broken && record.as_ref().is_none_or(|record| record.offset != expected) {
                holes.push((index, expected));
            }
            let Some(record) = record else { break };
            durable = durable.max(record.durable);
            broken |= record.first > last.plus(1);
            if !broken {
                holes.clear();
                let is_commit = !record.ops.is_empty();
                if record.first == last.plus(1) && is_commit {
                    last = record.last();
                    apply(record)?;
                }
                if is_commit {
                    log.go_on_from_here();
                }
            }
        }
        log.forget_window();
    }
    if durable <= last {
        return Ok(last);
    }
    let mut blamed = holes.first().copied();
    for &(index, offset) in holes.iter().rev() {
        let log = &mut logs[index];
        // A hole that has filled since is where another process was still writing.
        if log.intact_at(offset)?.is_some() {
            return Ok(last);
        }
        if log.is_written_at(offset)? {
            blamed = Some((index, offset));
        }
    }
    let what = format!("operations {} to {} were synced and are not intact", last.0 + 1, durable.0);
    let (index, offset) = blamed.unwrap_or((0, 0));
    logs.get(index).map_or(Ok(last), |log| Err(log.corrupt(offset, what)))
}
