//! Reads what RocksDB's `ldb dump --hex` and `ldb scan --hex` print.
//!
//! `dump` prints `0xKEY ==> 0xVALUE` and ends with a count. `scan` has no count. Older releases of it
//! print `0xKEY : 0xVALUE`, and newer ones the arrow, so theirs looks like a dump that was cut short.

use anyhow::{Context, Result, bail, ensure};

use super::source::{Record, Source};
use crate::database::Destination;
use crate::input::Lines;
use crate::output::{counted, quoted};

const ARROW: &str = "==>";
const COLON: &str = ":";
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
            self.uncounted += u64::from(line.split_ascii_whitespace().nth(1) == Some(ARROW));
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
        let mut words = line.split_ascii_whitespace();
        let (key, value) = match [(); 4].map(|()| words.next()) {
            [Some(key), Some(ARROW | COLON), Some(value), None] => (key, value),
            _ => bail!("{} is not a record of `ldb dump --hex` or `ldb scan --hex`", quoted(line)),
        };
        Record::dumped(unhex(key)?.into(), unhex(value)?.into(), &destination.keys)
    }
}

fn unhex(word: &str) -> Result<Vec<u8>> {
    let bytes = word.strip_prefix("0x").and_then(|digits| hex::decode(digits).ok());
    bytes.with_context(|| match word.contains(":0x") {
        true => "the record has wide columns, and only plain values can be imported".into(),
        false => format!("{} is not in hex; run ldb with --hex", quoted(word)),
    })
}
