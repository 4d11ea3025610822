//! What becomes of a damaged table. Nothing that might still be wanted is given up.
//!
//! It goes into quarantine, where it answers reads as before and holds up no compaction. Once newer
//! tables have replaced or deleted every key that it has lost, it is written anew without them.
//! Then the sound tables of the quarantine are lifted back into the bottom level.

use std::sync::Arc;

use super::job::{Action, Job, Site, Written};
use super::pick::move_down;
use super::{Output, Policy};
use crate::error::Result;
use crate::format::number::Level;
use crate::key::hash::{KeyDigest, KeyHash};
use crate::key::order::{Direction, KeyRange, head};
use crate::read::{Merger, Stack};
use crate::table::{Finding, Table, salvage};
use crate::uid::Uid64;
use crate::version::{Run, beneath, overlapping};

/// `has_news` says that the keyspace has changed since its quarantine was last looked at.
pub(crate) fn pick(site: Site<'_>, has_news: bool) -> Option<Job> {
    let job_in = |(at, run): (usize, &Arc<Run>)| {
        let is_set_aside = run.level > Level::BOTTOM;
        let mut damaged = run.tables.iter().filter(|table| table.is_damaged());
        damaged.find_map(|table| {
            let newer = Stack::of_runs(site.space, &site.runs[..at]);
            if (has_news || !is_set_aside) && is_superseded(table, newer).unwrap_or(false) {
                return Some(Job::on(run, table, Action::Mend));
            }
            (!is_set_aside).then(|| Job::on(run, table, Action::Quarantine))
        })
    };
    let job = (site.runs.iter().enumerate().find_map(job_in))
        .or_else(|| lift(site.runs))
        .or_else(|| replace_lost_value(site))?;
    Some(job.with_urgency(1.0))
}

/// Whether no read can rest on what `table` has lost.
fn is_superseded(table: &Table, newer: Stack<'_>) -> Result<bool> {
    let survey = table.survey();
    let deleted = newer.deleted_ranges()?;
    if survey.lost.iter().all(|(lost, _)| deleted.iter().any(|range| range.covers(lost))) {
        return Ok(true);
    }
    let Some(lost_keys) = survey.lost_keys else { return Ok(false) };
    let most = KeyDigest::MAX_CANDIDATES.max(survey.lost_entries as usize);
    let mut merger = Merger::new(&newer);
    let mut candidates = Vec::new();
    for (lost, _) in &survey.lost {
        // Of the keys that a range has deleted, only its start can be guessed.
        let starts = deleted.iter().map(|range| &range.start).filter(|start| lost.contains(start));
        let guessed = Vec::from_iter(starts.filter(|start| table.may_hold(start)));
        candidates.extend(guessed.iter().map(|start| KeyHash::of(start)));
        merger.seek(&lost.start, Direction::Forward)?;
        while let Some(key) = merger.key().filter(|key| lost.contains(key)) {
            if table.may_hold(key) && !guessed.iter().any(|start| *start == key) {
                candidates.push(KeyHash::of(key));
            }
            if candidates.len() > most {
                return Ok(false);
            }
            merger.advance()?;
        }
    }
    Ok(lost_keys.is_among(&candidates))
}

/// Writes what is intact in a table whose losses are superseded, less what has expired.
pub(super) fn mend(
    site: Site<'_>,
    table: &Arc<Table>,
    older: &[Arc<Run>],
    output: Output,
) -> Result<Written> {
    let Policy { horizon, floor, .. } = site.policy;
    let survey = table.survey();
    let ranges = table.meta().map_or(Vec::new(), |meta| meta.ranges.to_vec());
    let has_its_ranges = ranges.len() as u64 == table.summary.range_tombstones;
    let mut output = output.over(older, Vec::new());
    ranges.into_iter().for_each(|range| output.add_range(range));
    let mut cause = None;
    let mut expired = None;
    salvage(table, |finding| match finding {
        Finding::DeletedRange(_) if has_its_ranges => Ok(()),
        Finding::DeletedRange(_) => Err(table.file.corrupt(0, "two reads of its end differ")),
        Finding::Entry(key, entry) if entry.is_dead(|| horizon) => output.add_tombstone(key),
        Finding::Entry(key, _) if floor.is_some_and(|floor| key < &floor[..]) => {
            expired = Some(Uid64::from(head(key)));
            output.add_tombstone(key)
        }
        Finding::Entry(key, entry) => output.builder_for(key)?.add(key, entry),
        Finding::Damage(error) => {
            cause = Some(error);
            Ok(())
        }
        Finding::Lost(range) if survey.lost.iter().any(|(known, _)| known.covers(&range)) => Ok(()),
        Finding::Lost(_) => {
            table.forget_survey();
            Err(cause.take().expect("a loss follows its cause"))
        }
    })?;
    Ok((output.finish()?, expired))
}

/// Merges into the bottom level a sound table that has no other of the quarantine over it.
fn lift(runs: &[Arc<Run>]) -> Option<Job> {
    let quarantine = beneath(runs, Level::BOTTOM);
    let bottom = runs.iter().find(|run| run.level == Level::BOTTOM);
    quarantine.iter().enumerate().find_map(|(at, run)| {
        let is_on_top =
            |table: &Table| overlapping(&quarantine[..at], table.span()).next().is_none();
        let table = run.tables.iter().find(|table| !table.is_damaged() && is_on_top(table))?;
        let newer = bottom.and_then(|run| run.part(run.overlapping(table.span())));
        let inputs = newer.into_iter().chain(run.part(std::slice::from_ref(table)));
        Some(Job::new(inputs.collect(), Action::Merge(Level::BOTTOM)))
    })
}

/// Moves down a table that may replace a key whose operands lie on a lost value.
fn replace_lost_value(site: Site<'_>) -> Option<Job> {
    let runs = site.above_quarantine();
    let replacement_for = |lost: &KeyRange, newer: &[Arc<Run>]| {
        let may_replace = |table: &&Arc<Table>| {
            let is_deleted = table.covering(&lost.start).is_ok_and(|range| range.is_some());
            is_deleted || table.may_hold(&lost.start)
        };
        overlapping(newer, lost).find(may_replace).cloned()
    };
    let table = runs.iter().enumerate().find_map(|(at, run)| {
        run.tables.iter().filter(|table| table.summary.has_unmerged()).find_map(|table| {
            let survey = table.survey();
            survey.lost_values.iter().find_map(|(lost, _)| replacement_for(lost, &runs[..at]))
        })
    })?;
    move_down(runs, &table, &site.policy)
}
