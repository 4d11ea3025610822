//! Reads CSV and TSV, as programs write them and as spreadsheets save them.
//!
//! A row becomes a JSON object of strings. No cell is taken for a number or a date, so none changes.

mod header;
mod rows;

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde::Serializer;

use super::fields::{Fields, Mapping};
use super::objects::FieldPath;
use super::source::{Record, Source};
use crate::database::Destination;
use crate::input::Lines;
use crate::key::KeyFormat;
use crate::output::{note, quoted};
use header::Header;
use rows::{Dialect, Rows};

const HEADING: &str = "For CSV";

#[derive(Args, Default, PartialEq)]
pub struct TableOptions {
    /// What separates cells, if that cannot be told from the header: a character, or tab
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = HEADING)]
    delimiter: Option<u8>,
    /// The line with the columns' names, if that cannot be told from the file
    #[arg(long, value_name = "N", help_heading = HEADING)]
    header_line: Option<u64>,
    /// Quotes are text like any other, as in plain TSV
    #[arg(long, help_heading = HEADING)]
    no_quotes: bool,
    /// Keep the spaces around cells, and the letter case of the columns' names
    #[arg(long, help_heading = HEADING)]
    verbatim: bool,
}

fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if byte.is_ascii() && !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => bail!("give one ASCII character other than a quote, or the word tab"),
    }
}

impl TableOptions {
    fn dialect(&self, delimiter: u8) -> Dialect {
        Dialect { delimiter, has_quotes: !self.no_quotes }
    }

    fn cell<'a>(&self, text: &'a str) -> &'a str {
        if self.verbatim { text } else { text.trim() }
    }

    /// A column's name, as it is compared and stored.
    fn name(&self, text: &str) -> String {
        if self.verbatim { text.to_owned() } else { text.trim().to_lowercase() }
    }
}

pub struct Table<'a> {
    rows: Rows<'a>,
    header: Header,
    options: &'a TableOptions,
    mapping: &'a Mapping,
    /// The column of each field that the mapping names.
    columns: Vec<(&'a FieldPath, usize)>,
}

impl<'a> Table<'a> {
    pub fn open(
        lines: &'a mut Lines,
        options: &'a TableOptions,
        mapping: &'a Mapping,
    ) -> Result<Self> {
        let wanted = Vec::from_iter(mapping.names().map(|name| options.name(name.as_str())));
        let header = Header::find(lines, options, &wanted)?;
        header.check_names(&wanted, mapping.stores_whole())?;
        let columns = wanted.iter().map(|name| header.column(name));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let columns = mapping.names().zip(columns).collect();
        let rows = Rows::new(lines, header.dialect);
        Ok(Self { rows, header, options, mapping, columns })
    }

    /// The current row must have been checked against the header.
    fn cell(&self, name: &FieldPath) -> &str {
        let column = self.columns.iter().find(|(known, _)| *known == name);
        let &(_, column) = column.expect("the mapping's fields were looked up");
        self.options.cell(&self.rows.cells()[column])
    }
}

fn is_total(cell: &str) -> bool {
    let labels = ["total", "totals", "grand total", "sum"];
    labels.iter().any(|label| label.eq_ignore_ascii_case(cell.trim()))
}

impl Source for Table<'_> {
    fn advance(&mut self) -> Result<bool> {
        let may_be_total = self.rows.cells().get(0).is_some_and(is_total);
        let line = self.rows.line();
        let has_row = self.rows.advance()?;
        if may_be_total && !has_row {
            note(format_args!(
                "Line {line} looks like a row of totals, and was taken for a record."
            ));
        }
        Ok(has_row)
    }

    fn line(&self) -> u64 {
        self.rows.line()
    }

    fn record(&self, destination: &Destination) -> Result<Record<'_>> {
        self.rows.check_quotes()?;
        self.header.check_row(self.rows.cells())?;
        self.mapping.record(self, destination)
    }
}

impl Fields for Table<'_> {
    fn key(&self, names: &[FieldPath], keys: &KeyFormat) -> Result<Vec<u8>> {
        for name in names {
            ensure!(
                !self.cell(name).is_empty(),
                "the key's column {} is empty",
                quoted(name.as_str())
            );
        }
        keys.read_fields(names.iter().map(|name| self.cell(name).as_bytes()))
    }

    fn text(&self, name: &FieldPath) -> Result<Cow<'_, str>> {
        Ok(self.cell(name).into())
    }

    fn whole(&self) -> Result<Cow<'_, [u8]>> {
        let row = self.rows.cells();
        let cells = row.iter().map(|cell| self.options.cell(cell));
        let mut json = Vec::with_capacity(2 * row.as_slice().len() + 16 * row.len());
        serde_json::Serializer::new(&mut json).collect_map(self.header.named(cells))?;
        Ok(json.into())
    }
}
