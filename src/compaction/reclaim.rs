//! Frees space on a full disk, by jobs that write less than one table.

use std::sync::Arc;

use super::job::{Action, Changes, Job, Site};
use crate::error::Result;
use crate::key::order::{Direction, KeyRange};
use crate::read::Stack;
use crate::table::{Table, TableCursor};
use crate::version::Run;

/// Carries out range deletes table by table, starting where that costs least.
pub(super) fn pick(site: Site<'_>) -> Result<Option<Job>> {
    let mut best: Option<(u64, Job)> = None;
    for (at, run) in site.runs.iter().enumerate() {
        let deleted = Stack::of_runs(site.space, &site.runs[..at]).deleted_ranges()?;
        let is_gone = |table: &&Arc<Table>| deleted.iter().any(|range| range.covers(table.span()));
        if let Some(gone) =
            Run::new(run.level, run.tables.iter().filter(is_gone).cloned().collect())
        {
            return Ok(Some(Job::new(vec![gone], Action::Drop)));
        }
        for table in run.tables.iter().filter(|table| !table.is_damaged()) {
            let freed = weight_deleted(table, &deleted)?;
            let kept = table.weight().saturating_sub(freed);
            if 8 * freed >= table.weight() && best.as_ref().is_none_or(|(least, _)| kept < *least) {
                let changes = Changes { deleted: deleted.clone(), ..Changes::default() };
                best = Some((kept, Job::on(run, table, Action::Rewrite(changes))));
            }
        }
    }
    Ok(best.map(|(_, job)| job))
}

/// An estimate, which is 0 if `deleted` holds no key of the table.
fn weight_deleted(table: &Table, deleted: &[KeyRange]) -> Result<u64> {
    let mut weight = 0;
    for range in deleted.iter().filter(|range| range.overlaps(table.span())) {
        let mut cursor = TableCursor::new(table)?;
        if cursor.seek(&range.start, Direction::Forward)? && range.contains(cursor.key()) {
            weight += table.weight_in(range).max(table.weight() / table.partition_count()?);
        }
    }
    Ok(weight)
}
