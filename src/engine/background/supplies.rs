//! Readies logs and IDs ahead of need. Both change the manifest, which a timed sync must never wait for.

use std::time::{Duration, Instant};

use super::{AT_REST, Recurring, Rest, TICK};
use crate::engine::Engine;
use crate::error::Result;

/// For this long after an ID was last wanted, the ceiling is kept ahead of the clock.
const IDS_IN_USE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Supplies {
    ids_handed_out: u64,
    /// When that count last changed.
    ids_used: Option<Instant>,
}

impl Recurring for Supplies {
    const RETRY_AFTER: Duration = TICK;

    fn turn(&mut self, engine: &Engine, rest: &Rest) -> Result<Option<Duration>> {
        let handed_out = engine.ids.handed_out();
        if std::mem::replace(&mut self.ids_handed_out, handed_out) != handed_out {
            self.ids_used = Some(Instant::now());
        }
        let are_ids_in_use = self.ids_used.is_some_and(|used| used.elapsed() < IDS_IN_USE);
        if are_ids_in_use {
            engine.ids.renew()?;
        }
        if engine.commits().status().wants_spare_log && !rest.lasted(AT_REST) {
            engine.prepare_spare_log()?;
        }
        Ok(are_ids_in_use.then_some(TICK))
    }
}
