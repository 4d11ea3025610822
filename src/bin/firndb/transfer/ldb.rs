//! Reads what RocksDB's `ldb dump --hex` and `ldb scan --hex` print.
//!
//! `dump` prints `0xKEY ==> 0xVALUE` and ends with a count. `scan` has no count. Older releases of it
//! print `0xKEY : 0xVALUE`, and newer ones the arrow, so theirs looks like a dump that was cut short.

use anyhow::{Context, Result, ensure};

use super::source::{Record, Source, from_hex};
use crate::database::Destination;
use crate::input::Lines;
use crate::output::{counted, quoted};

const ARROW: &str = "==>";
const COLON: &str = " : ";
const COUNT: &str = "Keys in range:";

pub struct Ldb<'a> {
    lines: &'a mut Lines,
    /// Whether lines with arrows must be followed by their count.
    needs_count: bool,
    /// The lines with arrows since the last count.
    uncounted: u64,
    is_empty: bool,
}

impl<'a> Ldb<'a> {
    pub fn new(lines: &'a mut Lines, needs_count: bool) -> Self {
        Self { lines, needs_count, uncounted: 0, is_empty: true }
    }

    fn check_count(&mut self, stated: u64) -> Result<()> {
        let found = std::mem::take(&mut self.uncounted);
        let records = counted(stated, "record");
        ensure!(stated == found, "the dump was written with {records}, but has {found}");
        Ok(())
    }
}

impl Source for Ldb<'_> {
    fn advance(&mut self) -> Result<bool> {
        while self.lines.advance()? {
            self.is_empty = false;
            let line = self.lines.text();
            if let Some(Ok(stated)) = line.strip_prefix(COUNT).map(|count| count.trim().parse()) {
                self.check_count(stated)?;
                continue;
            }
            // Half of a value is still good hex.
            ensure!(
                self.lines.has_line_end(),
                "the dump is cut short: its last line has no line end. If that line is whole, add one"
            );
            self.uncounted += u64::from(line.contains(ARROW));
            return Ok(true);
        }
        ensure!(!self.is_empty, "the input is empty, as it is when ldb fails");
        ensure!(
            self.uncounted == 0 || !self.needs_count,
            "the dump is cut short: its last line, \"{COUNT} N\", is missing. If this is from \
             `ldb scan`, which prints none, it may be whole: --no-count accepts that"
        );
        Ok(false)
    }

    fn line(&self) -> u64 {
        self.lines.number()
    }

    fn record(&self, destination: &Destination) -> Result<Record<'_>> {
        let line = self.lines.text();
        let pair = line.split_once(ARROW).or_else(|| line.split_once(COLON));
        let (key, value) = pair.with_context(|| {
            format!("{} is not a record of `ldb dump --hex` or `ldb scan --hex`", quoted(line))
        })?;
        Record::dumped(unhex(key)?.into(), unhex(value)?.into(), &destination.keys)
    }
}

fn unhex(word: &str) -> Result<Vec<u8>> {
    let word = word.trim();
    let bytes = word.strip_prefix("0x").and_then(from_hex);
    bytes.with_context(|| match word.contains(":0x") {
        true => "the record has wide columns, and only plain values can be imported".into(),
        false => format!("{} is not in hex; run ldb with --hex", quoted(word)),
    })
}
