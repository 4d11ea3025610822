//! A database's time: the wall clock, checked against a monotonic one.
//!
//! The two normally advance together, along the *trusted* time. When the wall clock leaves it, that
//! is a *step*, which may be a correction or a mistake, and is believed once it has stood for ten
//! minutes. Until then reads and writes take the later of the two times, and whatever cannot be
//! undone takes the earlier. So nothing is written already expired, and nothing is purged early.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use crate::env::clock::{Clock, Timestamp, Uptime};
use crate::env::lock::Mutex;
use crate::format::encoding::{Decoder, Encode};

/// How long a step must stand to be believed.
pub(crate) const PROBATION_MS: u64 = 10 * 60 * 1000;
/// The two clocks are not read at the same instant, so a lead this small is no step.
const JITTER_MS: u64 = 10;

/// What the clocks say at one instant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reading {
    /// For reads, new expiries and IDs.
    pub now: Timestamp,
    /// For purging. It is never later than `now`.
    pub vouched: Timestamp,
}

/// All that is remembered of the clocks. The manifest carries it from one open to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Timeline {
    /// When the other fields were true.
    uptime: Uptime,
    trusted: Timestamp,
    trusted_for_ms: u64,
    step: Option<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Step {
    /// No reading since the step has implied an earlier time than this.
    time: Timestamp,
    age_ms: u64,
}

impl Timeline {
    /// Takes `clock` at its word, for a database that has nothing to lose yet.
    pub fn starting_now(clock: &dyn Clock) -> Self {
        let uptime = clock.uptime();
        Self { uptime, trusted: clock.now().into(), trusted_for_ms: 0, step: None }
    }

    /// Whether the wall clock was in doubt.
    pub fn has_step(&self) -> bool {
        self.step.is_some()
    }

    /// A clock that stands where this was last read.
    pub fn frozen(self) -> impl Clock {
        struct Frozen(Timeline);

        impl Clock for Frozen {
            fn now(&self) -> SystemTime {
                self.0.trusted.into()
            }

            fn uptime(&self) -> Uptime {
                self.0.uptime
            }
        }

        Frozen(self)
    }

    fn observe(&mut self, uptime: Uptime, wall: Timestamp) -> Reading {
        let earliest = self.trusted;
        self.pass_time(uptime, wall);
        if (earliest..=self.trusted.plus(JITTER_MS)).contains(&wall) {
            self.trusted = self.trusted.min(wall);
            self.step = None;
            return Reading { now: wall, vouched: wall };
        }
        let step = self.step_to(wall);
        if step.age_ms > PROBATION_MS {
            *self = Self { uptime, trusted: step.time, trusted_for_ms: step.age_ms, step: None };
            return self.observe(uptime, wall);
        }
        self.step = Some(step);
        Reading { now: wall.max(self.trusted), vouched: wall.min(self.trusted) }
    }

    fn pass_time(&mut self, uptime: Uptime, wall: Timestamp) {
        let measured = uptime.millis_since(self.uptime);
        let passed = measured.unwrap_or(0);
        self.uptime = uptime;
        self.trusted = self.trusted.plus(passed);
        self.trusted_for_ms = (self.trusted_for_ms + passed).min(2 * PROBATION_MS);
        if let Some(step) = &mut self.step {
            // Across a reboot only the wall clock can say that a step has stood. It then confirms
            // what the earlier run saw, and no later time.
            step.age_ms += measured.unwrap_or(wall.0.saturating_sub(step.time.0));
            step.time = step.time.plus(passed);
        }
    }

    /// The step that `wall` is part of: the one under way, if it lies on the same side.
    fn step_to(&self, wall: Timestamp) -> Step {
        let is_ahead = wall > self.trusted;
        match self.step.filter(|step| (step.time > self.trusted) == is_ahead) {
            Some(step) => Step { time: step.time.min(wall), ..step },
            None => Step { time: wall, age_ms: 0 },
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.uptime.encode(out);
        out.varint(self.trusted.0);
        out.varint(self.trusted_for_ms);
        out.varint(self.step.map_or(0, |step| step.time.0 + 1));
        out.varint(self.step.map_or(0, |step| step.age_ms));
    }

    pub fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let uptime = Uptime::decode(input)?;
        let trusted = Timestamp(input.amount()?).min(Timestamp::MAX);
        let trusted_for_ms = input.amount()?;
        let step_time = input.amount()?.checked_sub(1).map(Timestamp);
        let age_ms = input.amount()?;
        let step = step_time.map(|time| Step { time, age_ms });
        Some(Self { uptime, trusted, trusted_for_ms, step })
    }
}

pub(crate) struct Timekeeper {
    clock: Arc<dyn Clock>,
    timeline: Mutex<Timeline>,
    /// The wall clock at the last observation, and what `now` was then.
    last_wall: AtomicU64,
    last_now: AtomicU64,
}

impl Timekeeper {
    pub fn new(clock: Arc<dyn Clock>, mut timeline: Timeline) -> Self {
        let uptime = clock.uptime();
        let wall = Timestamp::from(clock.now());
        let mut now = timeline.observe(uptime, wall).now;
        // A time that never stood for long is no likelier to be right than the one behind it.
        if now > wall && timeline.trusted_for_ms <= PROBATION_MS {
            timeline = Timeline { uptime, trusted: wall, trusted_for_ms: 0, step: None };
            now = wall;
        }
        Self {
            clock,
            timeline: Mutex::new(timeline),
            last_wall: wall.0.into(),
            last_now: now.0.into(),
        }
    }

    /// [`Reading::now`]. It never waits, and does more than read the clock once a millisecond.
    #[inline]
    pub fn now(&self) -> Timestamp {
        let wall = Timestamp::from(self.clock.now());
        if wall.0 == self.last_wall.load(Ordering::Acquire) {
            return Timestamp(self.last_now.load(Ordering::Acquire));
        }
        self.now_after_a_tick(wall)
    }

    #[cold]
    fn now_after_a_tick(&self, wall: Timestamp) -> Timestamp {
        match self.timeline.try_lock() {
            Some(mut timeline) => self.observe(&mut timeline).now,
            None => wall.max(Timestamp(self.last_now.load(Ordering::Acquire))),
        }
    }

    pub fn reading(&self) -> Reading {
        self.observe(&mut self.timeline.lock())
    }

    /// What to store for the next open.
    pub fn timeline(&self) -> Timeline {
        let mut timeline = self.timeline.lock();
        self.observe(&mut timeline);
        *timeline
    }

    fn observe(&self, timeline: &mut Timeline) -> Reading {
        // In this order, a pause between the two looks like a step forward, which passes.
        let uptime = self.clock.uptime();
        let wall = Timestamp::from(self.clock.now());
        let reading = timeline.observe(uptime, wall);
        self.last_now.store(reading.now.0, Ordering::Release);
        self.last_wall.store(wall.0, Ordering::Release);
        reading
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const MINUTE: u64 = 60_000;
    const START: u64 = 1_000_000 * MINUTE;

    /// Each row is a boot, an uptime and a wall time, then the `now` and `vouched` that they must
    /// give, in minutes. The first row starts the timeline.
    fn check(rows: &[(u64, u64, i64, i64, i64)]) {
        let at = |minutes: i64| Timestamp(START.strict_add_signed(minutes * MINUTE as i64));
        let first = Uptime::new(1, Duration::ZERO);
        let mut timeline = Timeline { uptime: first, trusted: at(0), ..Timeline::default() };
        for row @ &(boot, up, wall, now, vouched) in rows {
            let uptime = Uptime::new(boot, Duration::from_millis(up * MINUTE));
            let expected = Reading { now: at(now), vouched: at(vouched) };
            assert_eq!(timeline.observe(uptime, at(wall)), expected, "{row:?}");

            let mut stored = Vec::new();
            timeline.encode(&mut stored);
            assert_eq!(Timeline::decode(&mut Decoder(&stored)), Some(timeline));
        }
    }

    #[test]
    fn a_slip_forward_is_never_vouched_for() {
        check(&[(1, 5, 5, 5, 5), (1, 6, 900, 900, 6), (1, 16, 910, 910, 16), (1, 17, 17, 17, 17)]);
    }

    #[test]
    fn a_slip_back_does_not_turn_time_back() {
        check(&[(1, 1, -900, 1, -900), (1, 11, -890, 11, -890), (1, 12, 12, 12, 12)]);
    }

    #[test]
    fn a_step_that_stands_is_believed() {
        check(&[(1, 0, 900, 900, 0), (1, 11, 911, 911, 911)]);
        check(&[(1, 0, -900, 0, -900), (1, 11, -889, -889, -889)]);
    }

    #[test]
    fn a_slip_on_top_of_a_step_has_its_own_probation() {
        check(&[
            (1, 0, 60, 60, 0),
            (1, 9, 900, 900, 9),
            (1, 11, 902, 902, 71),
            (1, 12, 72, 72, 72),
        ]);
    }

    #[test]
    fn each_boot_vouches_for_what_the_one_before_saw() {
        check(&[(2, 1, 100, 100, 0), (3, 1, 200, 200, 100), (4, 1, 9000, 9000, 200)]);
        check(&[(2, 1, 9000, 9000, 0), (3, 1, 9002, 9002, 0), (4, 1, 5, 5, 0)]);
    }

    #[test]
    fn a_clock_that_stalls_is_followed() {
        check(&[(1, 30, 0, 0, 0), (1, 60, 1, 1, 1)]);
    }
}
