//! Looking after a database as a whole: copying it, measuring it, checking it and rescuing it.

mod checkpoint;
#[cfg(feature = "metrics")]
mod metrics;
mod repair;
mod stats;
mod verify;

pub(crate) use checkpoint::checkpoint;
pub(crate) use repair::repair;
pub use repair::{RepairReport, SuspectRange};
pub use stats::{Damage, KeyspaceStats, LevelStats, Stats};
pub(crate) use verify::{first_damage, verify};
