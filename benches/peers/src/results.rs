//! Samples, their file of JSON lines, and their medians.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::data::{Shape, ValueKind};
use crate::engines::EngineId;
use crate::job::Job;
use crate::rows::{ROWS, Row, Unit};

/// How one attempt at a row ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Value(f64),
    /// The rate of a load up to the point where it was stopped.
    Partial(f64),
    OverBudget,
    Unsupported,
    Failed,
}

impl Outcome {
    /// The figure, if there is one.
    pub fn figure(self) -> Option<f64> {
        match self {
            Self::Value(figure) | Self::Partial(figure) => Some(figure),
            _ => None,
        }
    }
}

/// A row on particular data: one line of the table.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Case {
    records: u64,
    values: ValueKind,
    row: String,
    shape: Shape,
}

/// One attempt at a case by one engine.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    #[serde(flatten)]
    case: Case,
    engine: EngineId,
    pub outcome: Outcome,
}

impl Sample {
    /// The sample that a job gave for a row.
    pub fn new(job: &Job, row: &Row, outcome: Outcome) -> Self {
        let records = job.settings.records;
        let contents = job.contents;
        let case =
            Case { records, values: contents.values, row: row.name.into(), shape: contents.shape };
        Self { case, engine: job.engine, outcome }
    }
}

/// Reads saved samples.
pub fn read(path: &Path) -> Result<Vec<Sample>> {
    let read = || -> Result<_> {
        let text = std::fs::read_to_string(path)?;
        Ok(serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>()?)
    };
    read().with_context(|| format!("reading results from {}", path.display()))
}

/// Samples by case and engine.
#[derive(Default)]
pub struct Results(BTreeMap<Case, BTreeMap<EngineId, Vec<Outcome>>>);

impl Results {
    /// Adds samples. They replace what their cells held before.
    pub fn replace(&mut self, samples: Vec<Sample>) {
        let mut seen = BTreeSet::new();
        for Sample { case, engine, outcome } in samples {
            let cell = self.0.entry(case.clone()).or_default().entry(engine).or_default();
            if seen.insert((case, engine)) {
                cell.clear();
            }
            cell.push(outcome);
        }
    }

    /// Forgets the cases that none of `samples` belongs to.
    pub fn keep_cases_of(&mut self, samples: &[Sample]) {
        self.0.retain(|case, _| samples.iter().any(|sample| sample.case == *case));
    }

    /// The lines of each table, by record count and value kind.
    pub fn tables(&self) -> BTreeMap<(u64, ValueKind), Vec<Line>> {
        let mut tables = BTreeMap::<_, Vec<Line>>::new();
        for row in ROWS {
            for (case, cells) in self.0.iter().filter(|(case, _)| case.row == row.name) {
                let samples = cells.values().map(Vec::len).max().unwrap_or(0);
                let cells = cells.iter().map(|(&engine, all)| (engine, summary(all))).collect();
                let line = Line { row, shape: case.shape, samples, cells };
                tables.entry((case.records, case.values)).or_default().push(line);
            }
        }
        tables
    }
}

/// Every engine's median in one case.
pub struct Line {
    pub row: &'static Row,
    pub shape: Shape,
    /// The most samples that any cell has.
    pub samples: usize,
    pub cells: BTreeMap<EngineId, Outcome>,
}

impl Line {
    /// The best figure among the engines that `among` picks.
    pub fn best(&self, among: fn(EngineId) -> bool) -> Option<f64> {
        let cells = self.cells.iter().filter(|(engine, _)| among(**engine));
        let better = if self.row.unit == Unit::Cost { f64::min } else { f64::max };
        cells.filter_map(|(_, outcome)| outcome.figure()).reduce(better)
    }

    /// firndb's figure, if it finished.
    pub fn own(&self) -> Option<f64> {
        match self.cells.get(&EngineId::Firndb)? {
            Outcome::Value(figure) => Some(*figure),
            _ => None,
        }
    }

    /// How many times better firndb is than the best of the engines that `among` picks.
    pub fn lead(&self, among: fn(EngineId) -> bool) -> Option<f64> {
        let own = self.own()?;
        let rival = self.best(among)?;
        let lead = if self.row.unit == Unit::Cost { rival / own } else { own / rival };
        lead.is_finite().then_some(lead)
    }
}

/// The median of a cell's samples. One failure spoils the cell.
fn summary(outcomes: &[Outcome]) -> Outcome {
    if outcomes.contains(&Outcome::Failed) {
        return Outcome::Failed;
    }
    let partial = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Partial(_)));
    match median(outcomes.iter().filter_map(|outcome| outcome.figure()).collect()) {
        Some(figure) if partial => Outcome::Partial(figure),
        Some(figure) => Outcome::Value(figure),
        None => outcomes[0],
    }
}

/// The middle figure, or the mean of the middle two.
pub fn median(mut figures: Vec<f64>) -> Option<f64> {
    figures.sort_by(f64::total_cmp);
    let upper = figures.get(figures.len() / 2)?;
    Some(upper.midpoint(figures[(figures.len() - 1) / 2]))
}
