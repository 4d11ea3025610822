//! Places in the logs at which tails have started lately, so that the next need not read up to there again.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Keyspaces;
use crate::env::lock::Mutex;
use crate::format::number::Seq;
use crate::wal::{LogReader, ReadPoint};

/// Enough for the readers that lag by different amounts. Those that keep up share the newest.
const MAX_WAYPOINTS: usize = 256;
/// Each file has its own list of keyspaces. This bounds what all but the newest waypoint keep alive.
const MAX_KEYSPACES: usize = 2048;

/// Oldest first.
#[derive(Default)]
pub(in crate::engine) struct Waypoints(Mutex<VecDeque<Waypoint>>);

#[derive(Clone)]
pub(super) struct Waypoint {
    pub point: ReadPoint,
    /// The file has no commit after this one before `point`.
    pub position: Seq,
    pub keyspaces: Arc<Keyspaces>,
}

impl Waypoints {
    /// The farthest in `log` that is not past `position`.
    pub(super) fn nearest(&self, log: &LogReader, position: Seq) -> Option<Waypoint> {
        let all = self.0.lock();
        let usable = all.iter().filter(|it| it.position <= position && log.has(&it.point));
        usable.max_by_key(|it| it.position).cloned()
    }

    pub(super) fn add(&self, waypoint: Waypoint) {
        let mut all = self.0.lock();
        all.retain(|other| other.point != waypoint.point);
        let own_keyspaces =
            |other: &Waypoint| match Arc::ptr_eq(&other.keyspaces, &waypoint.keyspaces) {
                true => 0,
                false => other.keyspaces.len(),
            };
        while all.len() >= MAX_WAYPOINTS
            || all.iter().map(own_keyspaces).sum::<usize>() > MAX_KEYSPACES
        {
            all.pop_front();
        }
        all.push_back(waypoint);
    }
}
