//! What damage has cost a table: which ranges cannot be read, and a digest of the keys in them.

use std::sync::Arc;

use super::{Finding, Table, salvage};
use crate::error::Error;
use crate::format::entry::Kind;
use crate::format::steps;
use crate::key::hash::{KeyDigest, KeyHash};
use crate::key::order::KeyRange;

#[derive(Default)]
pub(crate) struct Survey {
    /// In key order, each with the first error that hides it.
    pub lost: Vec<(KeyRange, Error)>,
    /// Keys whose operands lie on a value that earlier damage has taken.
    pub lost_values: Vec<(KeyRange, Error)>,
    /// Damage that hides no entry, such as to a filter.
    pub harmless: Option<Error>,
    pub lost_entries: u64,
    /// Of the keys of those entries. `None` for format 1, or if range tombstones are lost too.
    pub lost_keys: Option<KeyDigest>,
}

impl Survey {
    fn of(table: &Table) -> Self {
        let summary = &table.summary;
        let has_its_ranges = summary.range_tombstones == 0 || table.meta().is_ok();
        let lost_keys = summary.census.filter(|_| has_its_ranges).map(|census| census.digest);
        let mut survey = Self { lost_entries: summary.entries, lost_keys, ..Self::default() };
        let mut cause = None;
        let _never_ends_early = salvage(table, |finding| {
            match finding {
                Finding::DeletedRange(_) => {}
                Finding::Entry(key, entry) => {
                    if entry.kind == Kind::Unmerged
                        && let Some(error) = steps::loss(entry.body)
                    {
                        survey.lost_values.push((KeyRange::inclusive(key, key), error));
                    }
                    survey.lost_entries = survey.lost_entries.saturating_sub(1);
                    if let Some(digest) = &mut survey.lost_keys {
                        digest.toggle(KeyHash::of(key));
                    }
                }
                Finding::Damage(error) => _ = cause.get_or_insert(error),
                Finding::Lost(range) => survey.lost.extend(cause.take().map(|why| (range, why))),
            }
            Ok(())
        });
        // An error here is the meta block's, which has been met already.
        let _ = table.check_filters(|error| _ = survey.harmless.get_or_insert(error));
        survey
    }

    pub fn first_error(&self) -> Option<Error> {
        self.lost.first().map(|(_, error)| error.clone()).or_else(|| self.harmless.clone())
    }
}

impl Table {
    /// Reads the whole table, the first time.
    pub fn survey(&self) -> Arc<Survey> {
        self.survey.lock().get_or_insert_with(|| Arc::new(Survey::of(self))).clone()
    }

    /// Has the next [`Self::survey`] read the table again.
    pub fn forget_survey(&self) {
        *self.survey.lock() = None;
    }
}
