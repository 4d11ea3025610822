//! Keeps a read-only database up with a writer in another process, which knows nothing of it.
//!
//! New commits are read from where the last ones ended. When the writer has flushed, the memtables are
//! built anew from what its logs still hold, out of sight, and then take the place of the old ones.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::commit::Pipeline;
use crate::engine::open::take_hold;
use crate::engine::{Engine, Parts};
use crate::env::lock::Mutex;
use crate::error::{Error, Result};
use crate::format::number::{FileNumber, Seq};
use crate::format::operator::Operators;
use crate::version::manifest::Manifest;
use crate::wal::{self, LogReader, Logs};

pub(in crate::engine) struct Follower {
    operators: Operators,
    state: Mutex<State>,
    /// Why the latest attempt to catch up has failed.
    error: Mutex<Option<Error>>,
}

#[derive(Default)]
struct State {
    /// Those of the manifest, each after the last commit that has been applied.
    logs: Vec<LogReader>,
    /// Logs that the writer has deleted, and a feed has yet to read. Oldest first.
    deleted: VecDeque<LogReader>,
    /// A place where the logs break off, and which has been found to be no damage.
    excused: Option<(FileNumber, u64)>,
}

impl Engine {
    /// Replays the logs of a database that has just been opened read-only.
    pub(in crate::engine) fn begin_following(&self, mut logs: Vec<LogReader>) -> Result<()> {
        let follower = self.parts.follower.as_ref().expect("the database is read-only");
        replay(self.commits(), &self.manifest(), &mut logs)?;
        let mut state = follower.state.lock();
        state.logs = logs;
        state.reveal(&self.parts);
        Ok(())
    }

    /// Applies all that a writer in another process has committed so far. A writer has nothing to do.
    pub fn catch_up(&self) -> Result<()> {
        self.health().check_open()?;
        self.parts.catch_up()
    }

    /// An error if a wait for a commit could never end.
    pub fn check_commits_can_come(&self) -> Result<()> {
        self.health().check_open()?;
        self.health().check_sound()?;
        let follower = self.parts.follower.as_ref();
        follower.and_then(|follower| follower.error.lock().clone()).map_or(Ok(()), Err)
    }
}

impl Parts {
    pub(super) fn catch_up(&self) -> Result<()> {
        let Some(follower) = &self.follower else { return Ok(()) };
        let mut state = follower.state.lock();
        self.health.check_open()?;
        let caught_up = state.catch_up(self, &follower.operators);
        *follower.error.lock() = caught_up.clone().err();
        caught_up.inspect_err(|_| self.published.listeners.wake_all())
    }
}

impl Follower {
    pub fn new(operators: Operators) -> Self {
        Self { operators, state: Mutex::default(), error: Mutex::default() }
    }

    /// Oldest first.
    pub(super) fn logs(&self) -> Vec<LogReader> {
        let state = self.state.lock();
        state.deleted.iter().chain(&state.logs).map(LogReader::rewound).collect()
    }

    /// New calls must already be refused.
    pub fn close(&self) {
        *self.state.lock() = State::default();
    }
}

impl State {
    fn catch_up(&mut self, parts: &Parts, operators: &Operators) -> Result<()> {
        let former = parts.versions.manifest();
        if former.is_replaced(&parts.store.folder)? {
            let manifest = Manifest::read_after(&former.version, &parts.store, operators)?;
            let (manifest, logs) = take_hold(manifest, &parts.store, operators)?;
            self.adopt(parts, Arc::new(manifest), logs)?;
        }
        self.let_go_of_deleted_logs(parts)?;
        let applied = self.apply_new_commits(parts);
        self.reveal(parts);
        applied
    }

    fn adopt(
        &mut self,
        parts: &Parts,
        manifest: Arc<Manifest>,
        mut logs: Vec<LogReader>,
    ) -> Result<()> {
        let version = manifest.version.clone();
        if version.flushed == parts.published.view().version.flushed {
            for log in &mut logs {
                if let Some(known) = self.logs.iter_mut().find(|known| known.number == log.number) {
                    std::mem::swap(known, log);
                }
            }
            parts.published.install(version);
        } else {
            let successor = parts.commits.successor(version, manifest.catalog.clone());
            replay(&successor, &manifest, &mut logs)?;
            parts.commits.give_way_to(successor);
        }
        let former = std::mem::replace(&mut self.logs, logs);
        let deleted = former.iter().filter(|log| !manifest.logs.contains(&log.number));
        self.deleted.extend(deleted.map(LogReader::rewound));
        parts.versions.adopt(manifest);
        Ok(())
    }

    /// Each keeps its disk space, so they are held within the limit on history.
    fn let_go_of_deleted_logs(&mut self, parts: &Parts) -> Result<()> {
        const MAX_DESCRIPTORS: usize = 128;
        if self.deleted.is_empty() {
            return Ok(());
        }
        let view = parts.published.view();
        let wanted = parts.bookmarks.positions().into_iter().min();
        let wanted = wanted.filter(|&wanted| wanted < view.version.flushed).unwrap_or(Seq::MAX);
        let mut len = 0;
        let mut staying = 0;
        for log in self.deleted.iter_mut().rev().take(MAX_DESCRIPTORS) {
            len += log.len;
            if wanted == Seq::MAX || len > view.catalog.policy.limit {
                break;
            }
            staying += 1;
            let start = log.rewound().peek()?;
            if start.is_some_and(|(first, _)| first <= wanted.plus(1)) {
                break;
            }
        }
        self.deleted.drain(..self.deleted.len() - staying);
        Ok(())
    }

    fn apply_new_commits(&mut self, parts: &Parts) -> Result<()> {
        // The first look may fall in the middle of a write.
        let Some(first_break) = self.read_on(parts)? else { return Ok(()) };
        if self.read_on(parts)? != Some(first_break) || self.excused == Some(first_break) {
            return Ok(());
        }
        let manifest = parts.versions.manifest();
        let mut logs = Vec::from_iter(self.logs.iter().map(LogReader::rewound));
        wal::replay(&mut logs, manifest.version.flushed, manifest.sealed, |_| Ok(()))?;
        self.excused = Some(first_break);
        Ok(())
    }

    /// Applies commits for as long as each follows the last. Returns the last place at which that
    /// ends with anything but zeros.
    fn read_on(&mut self, parts: &Parts) -> Result<Option<(FileNumber, u64)>> {
        let commits = &parts.commits;
        let mut last = commits.status().last;
        let mut broken_at = None;
        for log in &mut self.logs {
            while log.peek()?.is_some_and(|(first, _)| first == last.plus(1)) {
                let record = log.take();
                last = record.last();
                commits.make_room_to_replay(&record);
                commits.replay(&record);
            }
            if log.peek()?.is_some() || log.is_written_at(log.end)? {
                broken_at = Some((log.number, log.end));
            }
            log.forget_window();
        }
        Ok(broken_at)
    }

    fn reveal(&self, parts: &Parts) {
        let manifest = parts.versions.manifest();
        let vouched = [manifest.version.flushed, manifest.sealed.unwrap_or_default()];
        let durable = self.logs.iter().map(|log| log.durable).chain(vouched).max();
        parts.commits.reveal_replayed(durable.unwrap_or_default());
    }
}

fn replay(commits: &Pipeline, manifest: &Manifest, logs: &mut [LogReader]) -> Result<()> {
    let last = wal::replay(logs, manifest.version.flushed, manifest.sealed, |record| {
        commits.make_room_to_replay(&record);
        commits.replay(&record);
        Ok(())
    })?;
    commits.finish_replay(Logs::recovered(logs, last, None), false);
    Ok(())
}
