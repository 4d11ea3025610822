//! Runs compactions, one step at a time, and applies their edits. The jobs of one step, and the slices
//! of one job, run side by side.

mod plan;
mod schedule;
mod tour;

use std::sync::Arc;

use plan::Plan;
use schedule::Schedule;
pub use tour::CompactionProgress;
pub(crate) use tour::{Observer, Scope};

use super::Parts;
use crate::compaction::{Effort, hidden, repack};
use crate::env::lock::FairMutex;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Compactor {
    /// Held for the whole of a step.
    schedule: FairMutex<Schedule>,
    /// Each tour holds a clone while it lasts.
    tours: Arc<()>,
}

impl Compactor {
    pub fn await_running(&self) {
        self.schedule.await_turns();
    }

    /// Whether the next step may pass over a keyspace whose compaction has failed.
    pub fn is_backing_off(&self) -> bool {
        self.schedule.lock().is_backing_off()
    }

    /// Runs the most urgent job, or several small ones. With none, at rest, it measures what tables
    /// hide, which may bring some. Returns whether it has done anything.
    pub fn step(&self, parts: &Parts, effort: Effort) -> Result<bool> {
        let mut schedule = match (self.schedule.try_lock(), effort) {
            (Some(schedule), _) => schedule,
            // The step that is running may be all that the writer needs.
            (None, Effort::Urgent) => {
                self.await_running();
                return Ok(true);
            }
            (None, _) => self.schedule.lock(),
        };
        Plan::new(parts, effort)?.thin_indexes()?;
        let mut plan = Plan::new(parts, effort)?;
        plan.is_beside_a_tour = Arc::strong_count(&self.tours) > 1;
        let jobs = schedule.choose(&plan);
        let sizes = &parts.store.sizes;
        let is_overdue = || effort != Effort::Urgent && repack::is_overdue(plan.version(), sizes);
        if jobs.is_empty() || is_overdue() {
            let files = repack::pick(plan.version(), sizes, effort, plan.may_pack());
            if !files.is_empty() {
                return plan.repack(&files).map(|()| true);
            }
        }
        if jobs.is_empty() {
            let carry_on = || parts.health.check_open();
            let measure =
                || parts.health.guarded(|| hidden::measure_tables(plan.sites(), carry_on));
            return if effort == Effort::Idle { measure() } else { Ok(false) };
        }
        let failed = plan.run(jobs)?.failed;
        schedule.back_off(failed.keys().copied());
        failed.into_values().next().map_or(Ok(true), Err)
    }
}
