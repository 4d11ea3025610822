//! Times firndb beside other embedded key-value stores. `README.md` has the method.
//!
//! The program turns the chosen rows into jobs and starts itself once for each, so that no engine
//! shares a process with another.

mod data;
mod engines;
mod job;
mod measure;
mod options;
mod plan;
mod report;
mod results;
mod rows;
mod runner;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::options::Options;
use crate::results::{Outcome, Results};

fn main() {
    if let Err(error) = run() {
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
}

fn run() -> Result<()> {
    measure::write_if_asked()?;
    if let Some(job) = job::Job::of_this_process()? {
        return job.engine.run(&job);
    }
    let options = Options::parse();
    if options.list {
        return Ok(io::stdout().write_all(rows::list().as_bytes())?);
    }

    let mut results = Results::default();
    for path in options.report.iter().chain(&options.beside) {
        results.replace(results::read(path)?);
    }
    let mut samples = Vec::new();
    let mut ended = Ok(());
    if options.report.is_empty() {
        ended = runner::run(&options, &mut samples);
        results.keep_cases_of(&samples);
    }
    let failed = samples.iter().any(|sample| sample.outcome == Outcome::Failed);
    results.replace(samples);

    io::stdout().write_all(report::table(&results).as_bytes())?;
    ended?;
    if let Some(path) = &options.chart {
        report::chart(&results, path)?;
    }
    ensure!(!failed, "some rows failed; their errors are above the table");
    Ok(())
}
