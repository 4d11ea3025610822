//! Keeps time: syncs deferred commits, notices rest, and wakes the other duties.
//!
//! When all is done it puts the database to sleep, and has no turn until a commit wakes it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{AT_REST, LONG_REST, Recurring, Rest, TICK};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::number::Seq;
use crate::read::Topic;

/// While the database is awake, the other duties look this often for work that time alone brings.
const PATROL: Duration = Duration::from_secs(1);
/// A deferred commit is synced at this age. Most reach a table first, and their log never the disk.
const SYNC_AFTER: Duration = Duration::from_millis(600);
/// The mark of a sync is synced in turn at this age, unless the next sync has come by then.
const MARK_AFTER: Duration = Duration::from_millis(800);

pub(super) struct WalSyncer {
    /// The commits seen at each look, while they are not durable.
    unsynced: VecDeque<(Seq, Instant)>,
    last_commit: (Seq, Instant),
    /// What was visible at the last [`Topic::Progress`].
    announced: Seq,
    checked_presence: Instant,
    patrolled: Instant,
    has_slept: bool,
}

impl Recurring for WalSyncer {
    const RETRY_AFTER: Duration = TICK;

    fn turn(&mut self, engine: &Engine, rest: &Rest) -> Result<Option<Duration>> {
        let commits = engine.commits();
        let status = commits.status();
        let now = Instant::now();
        self.note_activity(engine, status.last, rest);
        // A step of the clock is timed from when it is first seen.
        engine.clock().now();
        engine.lines().end_overdue_turns();
        if now - self.checked_presence >= TICK {
            self.checked_presence = now;
            engine.check_present()?;
        }

        self.unsynced.retain(|&(seq, _)| seq > commits.durable());
        if self.unsynced.front().is_some_and(|&(_, seen)| now - seen >= SYNC_AFTER) {
            commits.await_durable(status.last)?;
        } else if status.unsynced_mark_since.is_some_and(|written| now - written >= MARK_AFTER) {
            commits.sync_mark()?;
        }
        let is_done = rest.lasted(LONG_REST) && self.unsynced.is_empty();
        self.has_slept = is_done && engine.lines().stop_watching() && commits.sleep(status.last);
        Ok((!self.has_slept).then_some(TICK))
    }
}

impl WalSyncer {
    pub fn new(engine: &Engine) -> Self {
        let now = Instant::now();
        Self {
            unsynced: VecDeque::new(),
            last_commit: (engine.commits().status().last, now),
            announced: Seq(0),
            checked_presence: now,
            patrolled: now,
            has_slept: false,
        }
    }

    fn note_activity(&mut self, engine: &Engine, last: Seq, rest: &Rest) {
        let now = Instant::now();
        // The commit that has woken the database may still be on its way.
        if std::mem::take(&mut self.has_slept) || last != self.last_commit.0 {
            self.last_commit = (last, now);
            self.unsynced.push_back((last, now));
        }
        let visible = engine.published().visible();
        if std::mem::replace(&mut self.announced, visible) != visible {
            engine.published().listeners.wake_topics([Topic::Progress]);
        }
        let stage = || [AT_REST, LONG_REST].map(|duration| rest.lasted(duration));
        let former_stage = stage();
        rest.set(now - self.last_commit.1);
        engine.parts.alarms.supply.ring();
        if stage() > former_stage || now - self.patrolled >= PATROL {
            self.patrolled = now;
            engine.parts.alarms.flush.ring();
            engine.parts.alarms.compaction.ring();
        }
    }
}
