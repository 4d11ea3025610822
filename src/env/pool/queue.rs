//! Decides which duty has the next turn: the one that has been due for longest, in a lane with room.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::{Lane, THREADS, Work};

/// Each lane but that of the timed syncs gets this many threads at most, which leaves some for those.
const SLOW_LANE_WIDTH: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DutyId(u64);

struct Entry {
    lane: Lane,
    /// `None` during its turn.
    work: Option<Work>,
    due: Option<Instant>,
}

#[derive(Default)]
struct LaneState {
    /// The duties that have a time and are not having their turn.
    waiting: BTreeSet<(Instant, DutyId)>,
    running: usize,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: BTreeMap<DutyId, Entry>,
    lanes: BTreeMap<Lane, LaneState>,
    last_id: DutyId,
}

impl Queue {
    /// The duty has no turn until it is scheduled.
    pub fn add(&mut self, lane: Lane, work: Work) -> DutyId {
        self.last_id.0 += 1;
        self.entries.insert(self.last_id, Entry { lane, work: Some(work), due: None });
        self.last_id
    }

    /// Gives a duty a turn at `time`, unless it has an earlier one. Returns whether that is news.
    pub fn schedule(&mut self, id: DutyId, time: Instant) -> bool {
        let Some(entry) = self.entries.get_mut(&id) else { return false };
        if entry.due.is_some_and(|due| due <= time) {
            return false;
        }
        let former = entry.due.replace(time);
        if entry.work.is_none() {
            return false;
        }
        let waiting = &mut self.lanes.entry(entry.lane).or_default().waiting;
        former.inspect(|&former| _ = waiting.remove(&(former, id)));
        waiting.insert((time, id))
    }

    /// The next turn, which may lie in the future.
    pub fn first(&self) -> Option<(Instant, DutyId)> {
        let width = |lane: Lane| if lane == Lane::Log { THREADS } else { SLOW_LANE_WIDTH };
        let open = self.lanes.iter().filter(|&(&lane, state)| state.running < width(lane));
        open.filter_map(|(_, state)| state.waiting.first().copied()).min()
    }

    /// Begins the turn that [`Self::first`] has named.
    pub fn begin_turn(&mut self, turn @ (_, id): (Instant, DutyId)) -> Work {
        let entry = self.entries.get_mut(&id).expect("a removed duty does not wait");
        let lane = self.lanes.entry(entry.lane).or_default();
        lane.waiting.remove(&turn);
        lane.running += 1;
        entry.due = None;
        entry.work.take().expect("a running duty does not wait")
    }

    /// A duty that was scheduled during its turn has another, whatever `next` says.
    pub fn end_turn(&mut self, id: DutyId, work: Work, next: Option<Instant>) {
        let entry = self.entries.get_mut(&id).expect("a running duty is not removed");
        self.lanes.entry(entry.lane).or_default().running -= 1;
        entry.work = Some(work);
        if let Some(time) = entry.due.take().into_iter().chain(next).min() {
            self.schedule(id, time);
        }
    }

    pub fn is_running(&self, id: DutyId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.work.is_none())
    }

    pub fn remove(&mut self, id: DutyId) -> Option<Work> {
        let entry = self.entries.remove(&id)?;
        let waiting = &mut self.lanes.entry(entry.lane).or_default().waiting;
        entry.due.inspect(|&due| _ = waiting.remove(&(due, id)));
        entry.work
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn add_due(queue: &mut Queue, lane: Lane, time: Instant) -> DutyId {
        let id = queue.add(lane, Box::new(|| None));
        queue.schedule(id, time);
        id
    }

    #[test]
    fn a_full_lane_holds_up_no_other() {
        let mut queue = Queue::default();
        let now = Instant::now();
        for _ in 0..THREADS {
            add_due(&mut queue, Lane::Compaction, now);
        }
        let sync = add_due(&mut queue, Lane::Log, now + Duration::from_secs(1));
        for _ in 0..SLOW_LANE_WIDTH {
            drop(queue.begin_turn(queue.first().unwrap()));
        }
        assert_eq!(queue.first().unwrap().1, sync);
    }

    #[test]
    fn an_alarm_during_a_turn_brings_another_after_those_who_waited() {
        let mut queue = Queue::default();
        let now = Instant::now();
        let later = now + Duration::from_secs(1);
        let busy = add_due(&mut queue, Lane::Flush, now);
        let work = queue.begin_turn((now, busy));
        queue.schedule(busy, later);
        assert_eq!(queue.first(), None);
        let other = add_due(&mut queue, Lane::Flush, now);
        queue.end_turn(busy, work, None);
        assert_eq!(queue.first(), Some((now, other)));
        queue.remove(other);
        assert_eq!(queue.first(), Some((later, busy)));
    }
}
