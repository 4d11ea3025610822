//! Gives commits their times. Reading the clock for each would cost a burst of puts a tenth of its rate.

use crate::env::clock::{SchedulerTick, Timestamp};
use crate::env::timekeeper::Timekeeper;

/// So many commits of each tick get the exact time. Further ones share that of the last.
const EXACT_PER_TICK: u32 = 64;

pub(super) struct Stamps {
    /// A clock of the user's own may leap at any moment.
    is_always_exact: bool,
    tick: Option<SchedulerTick>,
    exact_in_tick: u32,
    time: Timestamp,
}

impl Stamps {
    pub fn new(is_always_exact: bool) -> Self {
        Self { is_always_exact, tick: None, exact_in_tick: 0, time: Timestamp::default() }
    }

    /// A commit that somebody may want to restore to just before must be `exact`.
    #[inline]
    pub fn next(&mut self, clock: &Timekeeper, exact: bool) -> Timestamp {
        let tick = SchedulerTick::now().filter(|_| !self.is_always_exact);
        if tick.is_none() || tick != self.tick {
            self.tick = tick;
            self.exact_in_tick = 0;
        }
        if exact || self.exact_in_tick < EXACT_PER_TICK {
            self.exact_in_tick += 1;
            self.time = clock.now();
        }
        self.time
    }
}
