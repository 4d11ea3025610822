//! Chooses a keyspace's next compaction. This is a pure function of its tables' summaries.
//!
//! Levels are sized from the bottom: each should be at most a quarter of the next one that holds
//! anything. A table counts with the large values that it points to and the data that it deletes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::env::clock::Timestamp;
use crate::format::number::{FileNumber, Level, Seq};
use crate::key::order::KeyRange;
use crate::table::Table;
use crate::version::{Run, beneath, overlapping, tables, top_runs};

/// Under load, a byte moving down may cost the rewriting of this many; at rest, of the second.
const BUSY_RATIO: u64 = 4;
const IDLE_RATIO: u64 = 12;
/// The most that one job at rest takes on, in full-sized tables, before it stops going deeper.
const IDLE_JOB_TABLES: u64 = 32;

/// How much work is worth doing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effort {
    /// As `Busy`, for a writer that waits: even a keyspace that has just failed is tried.
    Urgent,
    /// Keep the levels in shape, and free what is plainly garbage.
    Busy,
    /// Nothing is being written, so also cut the number of runs that reads must visit.
    Idle,
    /// Move everything up to this operation to the bottom. Tables there with a lower number than
    /// this are rewritten if they may hold operands that can now be folded.
    Full(Seq, FileNumber),
}

pub(super) struct Policy {
    pub effort: Effort,
    /// How many runs in the top level call for a compaction.
    pub top_runs: usize,
    pub table_len: u64,
    pub horizon: Timestamp,
    /// The first key that retention keeps.
    pub floor: Option<[u8; 8]>,
    pub can_fold: bool,
}

pub(super) struct Job {
    /// Parts of runs, newest first.
    pub inputs: Vec<Arc<Run>>,
    /// `None` if the inputs are simply dropped.
    pub output: Option<Level>,
    /// 1 and above for a level that is over its size.
    pub urgency: f64,
}

impl Job {
    pub fn span(&self) -> KeyRange {
        KeyRange::hull(tables(&self.inputs).map(|table| table.span())).expect("a job has inputs")
    }

    fn in_place(tables: &[Arc<Table>]) -> Option<Self> {
        let run = Run::new(tables.to_vec())?;
        Some(Self { output: Some(run.level), inputs: vec![run], urgency: 0.0 })
    }
}

pub(super) fn pick(runs: &[Arc<Run>], policy: &Policy) -> Option<Job> {
    let tree = Picker { runs, policy };
    (tree.past_retention())
        .or_else(|| tree.oversized())
        .or_else(|| tree.wanted_at_bottom())
        .or_else(|| tree.maybe_unfolded())
        .or_else(|| tree.garbage())
        .or_else(|| tree.small_neighbours())
}

/// The blob files of which less than half is still pointed to, and with `or_small`, those under
/// that length too. Sorted.
pub(super) fn sparse_blobs(runs: &[Arc<Run>], or_small: u64) -> Vec<FileNumber> {
    let mut blobs: BTreeMap<FileNumber, (u64, u64)> = BTreeMap::new();
    for blob in tables(runs).flat_map(|table| &table.summary.blobs) {
        blobs.entry(blob.number).or_insert((0, blob.file_len)).0 += blob.used;
    }
    let sparse = blobs.into_iter().filter(|&(_, (used, len))| 2 * used < len || len < or_small);
    sparse.map(|(number, _)| number).collect()
}

fn weight<'a>(tables: impl IntoIterator<Item = &'a Arc<Table>>) -> u64 {
    tables.into_iter().map(|table| table.weight() + table.summary.shadow).sum()
}

struct Picker<'a> {
    runs: &'a [Arc<Run>],
    policy: &'a Policy,
}

impl Picker<'_> {
    /// Each table, with the runs that are older than its own.
    fn tables_over_runs(&self) -> impl Iterator<Item = (&Arc<Table>, &[Arc<Run>])> {
        let runs = self.runs.iter().enumerate();
        runs.flat_map(move |(at, run)| {
            run.tables.iter().map(move |table| (table, &self.runs[at + 1..]))
        })
    }

    /// Tables go from the bottom up, so that not even a clock set back uncovers an older version.
    fn past_retention(&self) -> Option<Job> {
        let floor = self.policy.floor?;
        let gone = |table: &&Arc<Table>| table.span().end <= floor[..];
        self.runs.iter().enumerate().rev().find_map(|(at, run)| {
            let bare = |table: &&Arc<Table>| {
                overlapping(&self.runs[at + 1..], table.span()).next().is_none()
            };
            let run = Run::new(run.tables.iter().take_while(gone).filter(bare).cloned().collect())?;
            Some(Job { inputs: vec![run], output: None, urgency: 1.0 })
        })
    }

    /// Relieves the level that is furthest over its size.
    fn oversized(&self) -> Option<Job> {
        let top = top_runs(self.runs);
        let top_score = (top.len() as f64 / self.policy.top_runs as f64, None);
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
            None => self.empty_top(),
            Some(pair) => {
                let cost = |table: &Arc<Table>| {
                    weight(pair[1].overlapping(table.span())) as f64 / weight([table]) as f64
                };
                let cheapest = pair[0].tables.iter().min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
                self.push_down(cheapest, pair[1].level)
            }
        };
        Some(Job { urgency, ..job? })
    }

    /// At rest, whatever can move down at a fair price. For a full compaction, at any price.
    fn wanted_at_bottom(&self) -> Option<Job> {
        let top = top_runs(self.runs);
        let mut upper = self.tables_over_runs().filter(|(table, _)| table.id().1 < Level::BOTTOM);
        let (table, _) = match self.policy.effort {
            Effort::Urgent | Effort::Busy => None,
            Effort::Full(through, _) => upper.find(|(table, _)| table.summary.seq <= through),
            Effort::Idle if top.len() > 1 => upper.next(),
            Effort::Idle => upper.find(|&(table, older)| {
                let next =
                    older.iter().map(|run| run.overlapping(table.span())).find(|o| !o.is_empty());
                self.is_affordable(weight([table]), next.unwrap_or_default())
            }),
        }?;
        self.move_down(table)
    }

    /// A process that lacked the merge operator, such as the tool, may have written this table.
    fn maybe_unfolded(&self) -> Option<Job> {
        let Policy { effort: Effort::Full(_, before), can_fold: true, .. } = *self.policy else {
            return None;
        };
        let table = tables(self.runs)
            .find(|table| table.id().1 == Level::BOTTOM && table.id().0 < before)?;
        Job::in_place(std::slice::from_ref(table))
    }

    /// A table that deletes half of what lies beneath it, has expired in good part, or holds on to
    /// a sparse blob file.
    fn garbage(&self) -> Option<Job> {
        let sparse = sparse_blobs(self.runs, 0);
        self.tables_over_runs().find_map(|(table, older)| {
            let (summary, level) = (&table.summary, table.id().1);
            let hidden = || overlapping(older, table.span()).map(|table| table.weight()).sum();
            let deletes = summary.shadow > 0 && 2 * summary.shadow >= hidden();
            let stale = summary.stale_at.is_some_and(|time| time <= self.policy.horizon)
                || summary.blobs.iter().any(|blob| sparse.binary_search(&blob.number).is_ok());
            match (deletes, stale) {
                (false, false) => None,
                _ if level == Level::TOP || deletes && level < Level::BOTTOM => {
                    self.move_down(table)
                }
                _ => Job::in_place(std::slice::from_ref(table)),
            }
        })
    }

    /// Adjacent small tables of like size, so that the number of files stays in proportion.
    fn small_neighbours(&self) -> Option<Job> {
        let Policy { table_len, top_runs, .. } = *self.policy;
        let small = (weight(tables(self.runs)) / 1024).clamp(table_len / 32, table_len / 2);
        let runs = beneath(self.runs, Level::TOP).iter();
        runs.flat_map(|run| run.tables.split(|table| table.weight() >= small)).find_map(|group| {
            let mut group = &group[..group.len().min(64)];
            // Leaving out a table that outweighs the others bounds how often a byte is rewritten.
            while let Some((at, largest)) = group.iter().enumerate().max_by_key(|(_, t)| t.weight())
                && 2 * weight([largest]) > weight(group) + weight(group) / 4
            {
                group = if 2 * at < group.len() { &group[at + 1..] } else { &group[..at] };
            }
            Job::in_place(group).filter(|_| group.len() >= top_runs.min(6))
        })
    }

    fn is_affordable(&self, moving: u64, rewritten: &[Arc<Table>]) -> bool {
        let (ratio, cost) = match self.policy.effort {
            Effort::Urgent | Effort::Busy => (BUSY_RATIO, weight(rewritten)),
            // Large values are not rewritten, and those that are replaced are only freed by this.
            Effort::Idle => (IDLE_RATIO, rewritten.iter().map(|table| table.file.len).sum()),
            Effort::Full(..) => return true,
        };
        cost <= (ratio * moving).max(self.policy.table_len / 64)
    }

    fn move_down(&self, table: &Arc<Table>) -> Option<Job> {
        match table.id().1 {
            Level::TOP => self.empty_top(),
            level => {
                let lower = beneath(self.runs, level);
                let first = overlapping(lower, table.span()).next();
                self.push_down(table, first.map_or(Level::BOTTOM, |table| table.id().1))
            }
        }
    }

    /// Merges one table into `level`. Nothing between the two may overlap it.
    fn push_down(&self, table: &Arc<Table>, level: Level) -> Option<Job> {
        let target = self.runs.iter().find(|run| run.level == level);
        let overlapped = target.and_then(|run| Run::new(run.overlapping(table.span()).to_vec()));
        let inputs = Run::new(vec![table.clone()]).into_iter().chain(overlapped).collect();
        Some(Job { inputs, output: Some(level), urgency: 0.0 })
    }

    /// Merges the top level's runs into the first level that they overlap or, if that is too large
    /// for them, into the level above it. At rest they go on down while that is cheap.
    fn empty_top(&self) -> Option<Job> {
        let mut job = Job { inputs: top_runs(self.runs).to_vec(), output: None, urgency: 0.0 };
        job.inputs.first()?;
        let busy = matches!(self.policy.effort, Effort::Urgent | Effort::Busy);
        for run in beneath(self.runs, Level::TOP) {
            let (overlapped, moving) = (run.overlapping(&job.span()), weight(tables(&job.inputs)));
            let Some(part) = Run::new(overlapped.to_vec()) else { continue };
            let fits = self.is_affordable(moving, overlapped);
            let too_long = moving + weight(overlapped) > IDLE_JOB_TABLES * self.policy.table_len;
            let above = Level(run.level.0 - 1);
            match job.output {
                Some(_) if busy || !fits || too_long => return Some(job),
                None if !fits && above > Level::TOP => {
                    return Some(Job { output: Some(above), ..job });
                }
                _ => job.output = Some(run.level),
            }
            job.inputs.push(part);
        }
        Some(Job { output: Some(Level::BOTTOM), ..job })
    }
}
