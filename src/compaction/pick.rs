//! Chooses a keyspace's next ordinary compaction. This is a pure function of its tables' summaries,
//! and of what they have been measured to hide.
//!
//! Levels are sized from the bottom: each should be at most a quarter of the next one that holds
//! anything. A table counts with the large values that it points to and the data that it deletes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::job::{Action, Changes, Job, Site, bytes_of, first_to_reach, span_of, up_to};
use super::{Effort, Policy};
use crate::env::clock::Timestamp;
use crate::env::fs::DataFile;
use crate::format::number::{FileNumber, Level};
use crate::table::Table;
use crate::version::catalog::KeyspaceInfo;
use crate::version::{Run, beneath, overlapping, tables, top_runs};

/// Under load, a byte moving down may cost the rewriting of this many; at rest, of the second.
const BUSY_RATIO: u64 = 4;
pub(super) const IDLE_RATIO: u64 = 12;
/// Writers stop at three times the runs that call for a compaction. From this, no other level comes first.
const NEARLY_STOPPED: f64 = 2.7;
/// The most small tables that are joined at once.
const MAX_NEIGHBOURS: usize = 64;

pub(crate) fn pick(site: Site<'_>) -> Option<Job> {
    let tree = Picker { runs: site.above_quarantine(), all_runs: site.runs, policy: &site.policy };
    if site.policy.effort == Effort::Reclaim {
        return tree.past_retention();
    }
    (tree.past_retention())
        .or_else(|| tree.oversized())
        .or_else(|| tree.worth_merging_at_rest())
        .or_else(|| tree.garbage())
        .or_else(|| tree.small_neighbours())
}

/// The first time after `since` at which a table goes stale, or is past its retention.
pub(crate) fn next_expiry(
    runs: &[Arc<Run>],
    info: &KeyspaceInfo,
    since: Timestamp,
) -> Option<Timestamp> {
    let times = |table: &Arc<Table>| [table.summary.stale_at, info.floor_passes(&table.span().end)];
    tables(runs).flat_map(times).flatten().filter(|&time| time > since).min()
}

/// The bytes that must leave their levels for none to be over its size.
pub(crate) fn debt(runs: &[Arc<Run>], most_top_runs: usize) -> u64 {
    let top = top_runs(runs);
    let in_top = if top.len() >= most_top_runs { bytes_of(tables(top)) } else { 0 };
    let pairs = runs[top.len()..].array_windows().filter(|[_, lower]| lower.level <= Level::BOTTOM);
    let excess = |[upper, lower]: &[Arc<Run>; 2]| {
        bytes_of(&upper.tables).saturating_sub(bytes_of(&lower.tables) / BUSY_RATIO)
    };
    in_top + pairs.map(excess).sum::<u64>()
}

/// Each blob file, and how many of its bytes are still pointed to.
pub(super) fn blob_usage(runs: &[Arc<Run>]) -> BTreeMap<FileNumber, (&DataFile, u64)> {
    let mut blobs = BTreeMap::new();
    for (share, file) in tables(runs).flat_map(|table| table.summary.blobs.iter().zip(&table.blobs))
    {
        blobs.entry(share.number).or_insert((&**file, 0)).1 += share.used;
    }
    blobs
}

/// The oldest blob files that are half garbage, or at rest a quarter, and with `or_small`, those under
/// that length too. Sorted. They are few enough that each step frees some before the next copies more.
pub(super) fn sparse_blobs(runs: &[Arc<Run>], policy: &Policy, or_small: u64) -> Vec<FileNumber> {
    let mut blobs = blob_usage(runs);
    let live_quarters = if policy.effort == Effort::Idle { 3 } else { 2 };
    blobs.retain(|_, (file, used)| 4 * *used < live_quarters * file.len || file.len < or_small);
    // No ordinary compaction frees these, so they must not keep the others waiting.
    for number in blob_usage(beneath(runs, Level::BOTTOM)).keys() {
        blobs.remove(number);
    }
    let blobs = Vec::from_iter(blobs.into_iter().map(|(number, (_, used))| (number, used)));
    Vec::from_iter(first_step(&blobs, policy).iter().map(|&(number, _)| number))
}

/// Of blob files and their live bytes, those that one step relocates.
pub(super) fn first_step<'a>(
    blobs: &'a [(FileNumber, u64)],
    policy: &Policy,
) -> &'a [(FileNumber, u64)] {
    first_to_reach(blobs, policy.step_len, |&(_, used)| used)
}

/// Whether a good part of it has expired, or it holds on to one of the `sparse` blob files.
pub(super) fn is_stale(table: &Table, policy: &Policy, sparse: &[FileNumber]) -> bool {
    let summary = &table.summary;
    summary.stale_at.is_some_and(|time| time <= policy.horizon) || summary.uses_any(sparse)
}

fn weight<'a>(tables: impl IntoIterator<Item = &'a Arc<Table>>) -> u64 {
    tables.into_iter().map(|table| table.weight() + table.summary.deleted_bytes).sum()
}

struct Picker<'a> {
    /// Down to the bottom level.
    runs: &'a [Arc<Run>],
    /// With the quarantine.
    all_runs: &'a [Arc<Run>],
    policy: &'a Policy,
}

impl Picker<'_> {
    /// Each table with its run, and the runs that are older than that.
    fn tables_over_runs(&self) -> impl Iterator<Item = (&Arc<Table>, &Run, &[Arc<Run>])> {
        self.runs.iter().enumerate().flat_map(move |(at, run)| {
            run.tables.iter().map(move |table| (table, &**run, &self.runs[at + 1..]))
        })
    }

    /// Tables go from the bottom up, so that not even a clock set back uncovers an older version.
    fn past_retention(&self) -> Option<Job> {
        let floor = self.policy.floor?;
        let is_past = |table: &&Arc<Table>| table.span().end <= floor[..];
        self.all_runs.iter().enumerate().rev().find_map(|(at, run)| {
            let older = &self.all_runs[at + 1..];
            let is_bare = |table: &&Arc<Table>| overlapping(older, table.span()).next().is_none();
            let gone = run.tables.iter().take_while(is_past).filter(is_bare).cloned().collect();
            Some(Job::new(vec![Run::new(run.level, gone)?], Action::Expire).with_urgency(1.0))
        })
    }

    /// Relieves the level that is furthest over its size.
    fn oversized(&self) -> Option<Job> {
        let top = top_runs(self.runs);
        let top_score = match top.len() as f64 / self.policy.top_runs as f64 {
            NEARLY_STOPPED.. => (f64::INFINITY, None),
            score => (score, None),
        };
        let scores = self.runs[top.len()..].windows(2).map(|pair| {
            let score =
                (BUSY_RATIO * weight(&pair[0].tables)) as f64 / weight(&pair[1].tables) as f64;
            (score, Some(pair))
        });
        let (urgency, levels) = scores.chain([top_score]).max_by(|a, b| a.0.total_cmp(&b.0))?;
        if urgency < 1.0 {
            return None;
        }
        let job = match levels {
            None => empty_top(self.runs, self.policy),
            Some(pair) => merge_into(cheapest_to_move(&pair[0], &pair[1])?, Some(&pair[1])),
        };
        Some(job?.with_urgency(urgency))
    }

    /// Whatever can move down at a fair price for its own bytes, or for those that it hides.
    fn worth_merging_at_rest(&self) -> Option<Job> {
        if self.policy.effort != Effort::Idle {
            return None;
        }
        if top_runs(self.runs).len() > 1 {
            return empty_top(self.runs, self.policy);
        }
        let mut upper = self.tables_over_runs().filter(|(_, run, _)| run.level < Level::BOTTOM);
        let (table, ..) = upper.find(|&(table, _, older)| {
            let next =
                older.iter().map(|run| run.overlapping(table.span())).find(|o| !o.is_empty());
            let frees_enough =
                |&hidden: &u64| bytes_of(overlapping(older, table.span())) <= IDLE_RATIO * hidden;
            is_affordable(self.policy, weight([table]), next.unwrap_or_default())
                || table.hidden_bytes.get().is_some_and(frees_enough)
        })?;
        move_down(self.runs, table, self.policy)
    }

    /// A table that deletes half of what lies beneath it, has expired in good part, or holds on to
    /// a sparse blob file.
    fn garbage(&self) -> Option<Job> {
        let sparse = sparse_blobs(self.all_runs, self.policy, 0);
        let quarantine = &self.all_runs[self.runs.len()..];
        self.tables_over_runs().find_map(|(table, run, older)| {
            let summary = &table.summary;
            let hidden = || overlapping(older, table.span()).map(|table| table.weight()).sum();
            let deletes = summary.deleted_bytes > 0 && 2 * summary.deleted_bytes >= hidden();
            let is_stale = is_stale(table, self.policy, &sparse);
            if deletes && run.level < Level::BOTTOM || is_stale && run.level == Level::TOP {
                return move_down(self.runs, table, self.policy);
            }
            // Tombstones have to stay while they lie over the quarantine.
            let can_go = deletes && overlapping(quarantine, table.span()).next().is_none();
            (can_go || is_stale).then(|| Job::on(run, table, Action::Rewrite(Changes::default())))
        })
    }

    /// Adjacent small tables of like size, so that the number of files stays in proportion.
    fn small_neighbours(&self) -> Option<Job> {
        let Policy { table_len, top_runs, step_len, .. } = *self.policy;
        let total = weight(tables(self.runs));
        let small = (total / 1024).clamp(table_len / 32, table_len / 4).max(total / 4096);
        // A large keyspace joins the tables of whole flushes, and enough of them to do so only once.
        let enough = if small > table_len / 4 { 12 } else { top_runs.min(6) };
        beneath(self.runs, Level::TOP).iter().find_map(|run| {
            let small = small.min(self.policy.table_len_at(run.level) / 2);
            let stays = |table: &Arc<Table>| table.weight() >= small || table.summary.is_full();
            let groups = run.tables.split(stays).filter(|group| group.len() >= enough);
            let group = groups.map(of_like_size).find(|group| group.len() >= enough)?;
            let group = &group[..up_to(group, step_len).len().max(enough)];
            Some(Job::new(vec![run.part(group)?], Action::Rewrite(Changes::default())))
        })
    }
}

/// Leaves out tables that outweigh the others, which bounds how often a byte is rewritten.
fn of_like_size(neighbours: &[Arc<Table>]) -> &[Arc<Table>] {
    let mut group = &neighbours[..neighbours.len().min(MAX_NEIGHBOURS)];
    while let Some((at, largest)) = group.iter().enumerate().max_by_key(|(_, it)| it.weight())
        && 2 * weight([largest]) > weight(group) + weight(group) / 4
    {
        group = if 2 * at < group.len() { &group[at + 1..] } else { &group[..at] };
    }
    group
}

fn cheapest_to_move<'a>(upper: &'a Run, lower: &Run) -> Option<&'a Arc<Table>> {
    let cost = |table: &Arc<Table>| {
        weight(lower.overlapping(table.span())) as f64 / weight([table]) as f64
    };
    upper.tables.iter().min_by(|a, b| cost(a).total_cmp(&cost(b)))
}

fn is_affordable(policy: &Policy, moving: u64, rewritten: &[Arc<Table>]) -> bool {
    // Large values are not rewritten, and those that are replaced are only freed by a merge.
    let table_bytes = || bytes_of(rewritten);
    let trifle = policy.table_len / 64;
    match policy.effort {
        Effort::Sweep => table_bytes() <= policy.step_len,
        Effort::Idle => table_bytes() <= (IDLE_RATIO * moving).max(trifle),
        _ => weight(rewritten) <= (BUSY_RATIO * moving).max(trifle),
    }
}

/// The job that takes a table out of its level, which is above the bottom.
pub(super) fn move_down(runs: &[Arc<Run>], table: &Arc<Table>, policy: &Policy) -> Option<Job> {
    match table.id.level {
        Level::TOP => empty_top(runs, policy),
        _ => push_down(runs, table),
    }
}

/// The first run beneath a table's own that overlaps it. The table is not in the top level.
pub(super) fn next_overlapped<'a>(runs: &'a [Arc<Run>], table: &Table) -> Option<&'a Arc<Run>> {
    beneath(runs, table.id.level).iter().find(|run| !run.overlapping(table.span()).is_empty())
}

/// Merges a table into the first level that it overlaps, or else into the bottom.
pub(super) fn push_down(runs: &[Arc<Run>], table: &Arc<Table>) -> Option<Job> {
    merge_into(table, next_overlapped(runs, table))
}

fn merge_into(table: &Arc<Table>, target: Option<&Arc<Run>>) -> Option<Job> {
    let moving = Run::new(table.id.level, vec![table.clone()])?;
    let overlapped = target.and_then(|run| run.part(run.overlapping(table.span())));
    let level = target.map_or(Level::BOTTOM, |run| run.level);
    Some(Job::new([moving].into_iter().chain(overlapped).collect(), Action::Merge(level)))
}

/// Merges the oldest of the top level into the first level that it overlaps or, if that is too large
/// for it, into the level above. Unless the database is busy, it goes on down while that is cheap.
pub(super) fn empty_top(runs: &[Arc<Run>], policy: &Policy) -> Option<Job> {
    let mut inputs = oldest_of(top_runs(runs), policy.max_moving)?;
    let is_busy = matches!(policy.effort, Effort::Urgent | Effort::Busy);
    let mut reached = None;
    for run in beneath(runs, Level::TOP) {
        let overlapped = run.overlapping(&span_of(&inputs));
        let Some(part) = run.part(overlapped) else { continue };
        let fits = is_affordable(policy, weight(tables(&inputs)), overlapped);
        let may_go_on = !is_busy && fits && bytes_of(tables(&inputs)) <= policy.max_moving;
        let above = Level(run.level.0 - 1);
        let stop_at = match reached {
            Some(level) => (!may_go_on).then_some(level),
            None => (!fits && above > Level::TOP).then_some(above),
        };
        if let Some(level) = stop_at {
            return Some(Job::new(inputs, Action::Merge(level)));
        }
        reached = Some(run.level);
        inputs.push(part);
    }
    Some(Job::new(inputs, Action::Merge(Level::BOTTOM)))
}

/// The oldest runs that have `max_bytes` at most, or else the first tables of the very oldest.
fn oldest_of(runs: &[Arc<Run>], max_bytes: u64) -> Option<Vec<Arc<Run>>> {
    let oldest = runs.last()?;
    let mut suffixes = (0..runs.len()).map(|first| &runs[first..]);
    match suffixes.find(|suffix| bytes_of(tables(suffix)) <= max_bytes) {
        Some(suffix) => Some(suffix.to_vec()),
        None => Some(vec![oldest.part(up_to(&oldest.tables, max_bytes))?]),
    }
}
