//! Drives the real picker and the real slicing over table summaries, up to sizes that no test could write.
//!
//! No key is written twice. Keys are numbers, and those of a table lie evenly over its span.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::{Action, bytes_of};
use super::{Effort, Job, Policy, Site, pick};
use crate::engine::{Config, open};
use crate::env::fs::{DataFile, Name};
use crate::format::number::{Generation, KeyspaceId, Level, Seq};
use crate::key::order::{KeyRange, head};
use crate::table::{Census, SharedFiles, Store, Summary, Table, TableId};
use crate::version::catalog::{Catalog, KeyspaceInfo};
use crate::version::{Target, Tree, Version, overlapping, tables};

const GIB: u64 = 1 << 30;
const SPACE: KeyspaceId = KeyspaceId(0);
const KEYS: u64 = 1 << 60;
/// What a flush writes of values that do not compress.
const FLUSH: u64 = 32 << 20;

#[derive(Clone, Copy, Debug)]
enum Writes {
    Ascending,
    Random,
    /// Nine tenths fall in a hundredth of the keys.
    Skewed,
}

/// So many bytes, spread evenly from the start to the end.
#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
    bytes: f64,
}

impl Stretch {
    fn of(table: &Table) -> Self {
        let KeyRange { start, end } = table.span();
        Self { start: head(start), end: head(end), bytes: table.file.len as f64 }
    }

    fn within(self, start: u64, end: u64) -> Option<Self> {
        let start = start.max(self.start);
        let end = end.min(self.end);
        let share =
            end.checked_sub(start).filter(|&len| len > 0)? as f64 / (self.end - self.start) as f64;
        Some(Self { start, end, bytes: share * self.bytes })
    }
}

struct Simulation {
    store: Arc<Store>,
    catalog: Catalog,
    tree: Tree,
    stored: u64,
    written: u64,
    jobs: u64,
    most_runs: usize,
    /// The most that was on the disk twice, as a share of all, from 20 GiB up.
    most_extra: f64,
    picking: Duration,
}

impl Simulation {
    fn new() -> Self {
        let mut catalog = Catalog::default();
        catalog.define(SPACE, KeyspaceInfo::new("data", "raw"), &Default::default());
        Self {
            store: open::new_store("/never opened".as_ref(), &Config::default()).unwrap(),
            catalog,
            tree: Tree::default(),
            stored: 0,
            written: 0,
            jobs: 0,
            most_runs: 0,
            most_extra: 0.0,
            picking: Duration::ZERO,
        }
    }

    fn table(&self, Stretch { start, end, bytes }: Stretch, level: Level) -> Arc<Table> {
        let id = TableId { number: self.store.folder.new_number(), level };
        let key = |key: u64| key.to_be_bytes().to_vec().into();
        let summary = Summary {
            span: KeyRange { start: key(start), end: key(end) },
            seq: Seq(0),
            entries: 1,
            range_tombstones: 0,
            deleted_bytes: 0,
            stale_at: None,
            blobs: Vec::new(),
            census: Some(Census::default()),
        };
        let mut files = SharedFiles::new(&self.store);
        let file = files.file(Name::Table(id.number, level), bytes.round() as u64);
        Arc::new(files.table(id, DataFile::whole(file, id.number), summary))
    }

    fn flush(&mut self, writes: Writes) {
        let bytes = FLUSH as f64;
        let hot = KEYS / 2..KEYS / 2 + KEYS / 100;
        let stretches = match writes {
            Writes::Ascending => {
                vec![Stretch { start: self.stored, end: self.stored + FLUSH, bytes }]
            }
            Writes::Random => vec![Stretch { start: 0, end: KEYS, bytes }],
            // A table cannot show that its keys are bunched, so the three parts are apart.
            Writes::Skewed => vec![
                Stretch { start: 0, end: hot.start, bytes: 0.05 * bytes },
                Stretch { start: hot.start, end: hot.end, bytes: 0.9 * bytes },
                Stretch { start: hot.end, end: KEYS, bytes: 0.05 * bytes },
            ],
        };
        let is_over_others = |&stretch: &Stretch| {
            overlapping(&self.tree.runs, self.table(stretch, Level::TOP).span()).next().is_some()
        };
        let level = if stretches.iter().any(is_over_others) { Level::TOP } else { Level::BOTTOM };
        let tables = stretches.into_iter().map(|stretch| self.table(stretch, level)).collect();
        self.tree.replace(&[], tables, Target::Level(level));
        self.stored += FLUSH;
        self.written += FLUSH;
        self.most_runs = self.most_runs.max(self.tree.runs.len());
    }

    /// Returns whether there was a job.
    fn compact(&mut self) -> bool {
        let began = Instant::now();
        let bytes = bytes_of(tables(&self.tree.runs));
        let site = Site {
            store: &self.store,
            version: &Version::default(),
            space: self.catalog.get(SPACE).unwrap(),
            runs: &self.tree.runs,
            generation: Generation(0),
            policy: Policy::new(Effort::Busy, &self.store.sizes, 1, &self.tree.runs),
        };
        let job = pick(site);
        self.picking += began.elapsed();
        let Some(job) = job else { return false };
        let policy = site.policy;
        let only_moves = job.only_moves(site);
        self.jobs += 1;
        if self.stored >= 20 * GIB && !only_moves {
            self.most_extra = self.most_extra.max(extra(&job, &policy) as f64 / bytes as f64);
        }
        for slice in job.slices(policy.table_len) {
            let stretches = match only_moves {
                true => tables(&slice.inputs).map(|table| Stretch::of(table)).collect(),
                false => merge(&slice, slice.table_len(&policy) as f64),
            };
            let outputs =
                Vec::from_iter(stretches.into_iter().map(|it| self.table(it, slice.level())));
            self.written += if only_moves { 0 } else { bytes_of(&outputs) };
            self.tree.replace(&Vec::from_iter(slice.replaced().cloned()), outputs, slice.target());
        }
        true
    }

    fn run(writes: Writes, bytes: u64) -> Self {
        let mut simulation = Self::new();
        while simulation.stored < bytes {
            simulation.flush(writes);
            while simulation.compact() {}
        }
        let kept = bytes_of(tables(&simulation.tree.runs)) as f64;
        assert!((kept / simulation.stored as f64 - 1.0).abs() < 1e-4, "bytes are lost or doubled");
        simulation
    }

    fn table_count(&self) -> usize {
        tables(&self.tree.runs).count()
    }

    fn amplification(&self) -> f64 {
        self.written as f64 / self.stored as f64
    }
}

/// What a job has on the disk twice at most: all that moves down, and one step with a slice more.
fn extra(job: &Job, policy: &Policy) -> u64 {
    let slices = job.clone().slices(policy.table_len);
    let moving = tables(&job.inputs).filter(|table| table.id.level < job.level());
    let largest = slices.iter().map(Job::output_bytes).max().unwrap_or(0);
    let is_merge = matches!(job.action, Action::Merge(_));
    let in_steps = bytes_of(moving) + policy.step_len + largest;
    if is_merge { in_steps.min(job.input_bytes()) } else { job.input_bytes() }
}

/// Adds up the inputs of a slice, and cuts the sum into tables of `table_len` bytes.
fn merge(slice: &Job, table_len: f64) -> Vec<Stretch> {
    let keys = slice.keys();
    let own = |table: &Arc<Table>| Stretch::of(table).within(head(&keys.start), head(&keys.end));
    let inputs = Vec::from_iter(tables(&slice.inputs).filter_map(own));
    let mut edges = Vec::from_iter(inputs.iter().flat_map(|input| [input.start, input.end]));
    edges.sort_unstable();
    edges.dedup();

    let mut outputs = Vec::<Stretch>::new();
    let mut is_open = false;
    for &[mut start, end] in edges.array_windows() {
        let mut bytes: f64 =
            inputs.iter().filter_map(|it| it.within(start, end)).map(|it| it.bytes).sum();
        while bytes > 0.0 && start < end {
            if !is_open {
                outputs.push(Stretch { start, end: start, bytes: 0.0 });
            }
            let output = outputs.last_mut().unwrap();
            let taken = bytes.min(table_len - output.bytes);
            is_open = taken == bytes;
            let width = ((end - start) as f64 * taken / bytes) as u64;
            start = if is_open { end } else { (start + width.max(1)).min(end) };
            bytes -= taken;
            output.end = start;
            output.bytes += taken;
        }
    }
    outputs
}

#[test]
fn a_large_keyspace_keeps_few_tables_and_runs_and_needs_little_extra_disk() {
    for (writes, most_written) in
        [(Writes::Ascending, 1.0), (Writes::Random, 16.0), (Writes::Skewed, 16.0)]
    {
        let simulation = Simulation::run(writes, 32 * GIB);
        assert!(simulation.amplification() <= most_written, "{writes:?}");
        assert!(simulation.table_count() <= 1024 && simulation.most_runs <= 14, "{writes:?}");
        assert!(simulation.most_extra < 0.05, "{writes:?}");
    }
}

#[test]
#[ignore = "takes minutes"]
fn long_run_to_a_terabyte() {
    for writes in [Writes::Ascending, Writes::Random, Writes::Skewed] {
        for size in [32 * GIB, 1024 * GIB] {
            let simulation = Simulation::run(writes, size);
            let Simulation { most_runs, most_extra, jobs, picking, .. } = simulation;
            println!(
                "{writes:?} to {} GiB: {} tables, at most {most_runs} runs, {:.1} bytes written for each, \
                 {:.1}% extra disk, {jobs} jobs, {picking:.1?} of picking",
                size / GIB,
                simulation.table_count(),
                simulation.amplification(),
                100.0 * most_extra,
            );
            assert!(simulation.table_count() < 16_000 && most_runs <= 15 && most_extra < 0.05);
        }
    }
}
