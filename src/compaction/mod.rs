//! Flush and compaction: the work that moves data into tables and down through the levels.
//!
//! Nothing here has shared state. A [`Job`] is chosen from one keyspace's runs, and running it gives
//! the edits that the engine then applies.

mod flush;
pub(crate) mod heal;
pub(crate) mod hidden;
mod job;
mod narrow_ranges;
mod output;
mod pick;
mod policy;
pub(crate) mod reclaim;
pub(crate) mod repack;
mod rewrite;
#[cfg(all(test, not(miri)))]
mod simulation;
mod sorted_load;
mod sweep;

pub(crate) use flush::{Haste, newest_table, write_memtables};
pub(crate) use job::{Job, Site};
pub(crate) use output::Output;
pub(crate) use pick::{debt, next_expiry, pick};
pub(crate) use policy::{Effort, Policy};
pub(crate) use sorted_load::SortedLoad;
pub(crate) use sweep::Sweep;
