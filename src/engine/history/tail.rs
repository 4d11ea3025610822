//! Reads the commits after a position, from kept files and logs. The feed and backups rest on this.
//!
//! A tail reads only as far as the engine knows commits to have been written. So a record that is not
//! there is never one that is yet to come: it is gone or damaged, and that is an error.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Load;
use super::bookmarks::Bookmark;
use super::waypoints::Waypoint;
use crate::engine::open::{MAX_RACES, open_logs};
use crate::engine::{Engine, Parts};
use crate::env::fs::Folder;
use crate::error::{Error, ErrorKind, Result};
use crate::format::number::{KeyspaceId, Seq};
use crate::format::ops::{self, Code};
use crate::format::policy::ahead;
use crate::version::catalog::KeyspaceInfo;
use crate::version::manifest::Manifest;
use crate::version::{Gaps, Kept};
use crate::wal::{LogReader, Record};

/// The keyspaces at one position, and some that had been dropped by then.
pub(crate) type Keyspaces = BTreeMap<KeyspaceId, Arc<KeyspaceInfo>>;

/// Which commits to read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Those that survive a power cut.
    Durable,
    /// Those that reads see.
    Visible,
}

/// One commit.
pub(crate) enum Step<'a> {
    Logged(Record<'a>),
    Loaded(Box<Load>),
}

pub(crate) struct Tail {
    /// All commits up to here have been given.
    position: Seq,
    limit: Seq,
    /// Those up to `limit`.
    gaps: Arc<Gaps>,
    /// No gap starts between its position and this.
    unbroken_until: Seq,
    /// The file that the last commit came from.
    log: Option<LogReader>,
    /// The next commit, if that has been found to be a bulk load.
    load: Option<Box<Load>>,
    keyspaces: Arc<Keyspaces>,
    bookmark: Arc<Bookmark>,
}

impl Engine {
    /// A tail that starts after `position`, or else after the latest commit. It reaches nothing yet.
    pub fn tail(&self, position: Option<Seq>) -> Result<Tail> {
        self.health().check_open()?;
        let mut is_during_a_load = false;
        let latest = || {
            let status = self.commits().status();
            is_during_a_load = status.paused;
            status.last
        };
        let tail = Tail::new(&self.parts, || position.unwrap_or_else(latest));
        // That load may have found that nobody wants it.
        if is_during_a_load {
            self.flusher.await_running();
            return self.tail(None);
        }
        let last = self.commits().status().last;
        if tail.position > last { Err(ahead(tail.position, last)) } else { Ok(tail) }
    }

    /// The latest manifest, and a tail of the commits that its tables lack.
    pub fn manifest_and_tail(&self) -> Result<(Arc<Manifest>, Tail)> {
        self.health().check_open()?;
        let _keeps_the_logs = Tail::new(&self.parts, || self.published().view().version.flushed);
        // A flush that is under way has not seen that bookmark.
        self.flusher.await_running();
        let manifest = self.manifest();
        self.health().check_open()?;
        let tail = Tail::new(&self.parts, || manifest.version.flushed);
        Ok((manifest, tail))
    }
}

impl Tail {
    pub(super) fn new(parts: &Parts, position: impl FnOnce() -> Seq) -> Self {
        let (position, bookmark) = parts.bookmarks.add(position);
        let gaps = Arc::default();
        let keyspaces = Arc::default();
        Self {
            position,
            limit: position,
            gaps,
            unbroken_until: position,
            log: None,
            load: None,
            keyspaces,
            bookmark,
        }
    }

    pub fn position(&self) -> Seq {
        self.position
    }

    /// As of its position.
    pub fn keyspaces(&self) -> &Arc<Keyspaces> {
        &self.keyspaces
    }

    /// Lets it read up to the latest commit of that kind.
    pub fn extend(&mut self, engine: &Engine, reach: Reach) {
        // In this order, the view has any gap that the durable number has passed.
        let durable = if reach == Reach::Durable { engine.commits().durable() } else { Seq::MAX };
        let (visible, view) = engine.published().load();
        self.extend_to(durable.min(visible), &view.version.gaps);
    }

    pub(super) fn extend_to(&mut self, limit: Seq, gaps: &Arc<Gaps>) {
        self.limit = limit;
        self.gaps = gaps.clone();
        self.unbroken_until = self.position;
    }

    /// Whether there is a commit for [`Self::take`].
    #[inline(always)]
    pub fn peek(&mut self, engine: &Engine) -> Result<bool> {
        engine.health().check_open()?;
        self.peek_in(&engine.parts)
    }

    #[inline(always)]
    pub(super) fn peek_in(&mut self, parts: &Parts) -> Result<bool> {
        if self.position >= self.limit {
            return Ok(false);
        }
        let is_on_its_way = self.position < self.unbroken_until && self.seek()?;
        if is_on_its_way { Ok(true) } else { self.find_next(parts) }
    }

    /// At the start, at a gap, and at the end of a file.
    #[cold]
    fn find_next(&mut self, parts: &Parts) -> Result<bool> {
        if self.gaps.ahead_of(self.position).is_some_and(|gap| gap.after <= self.position) {
            self.position =
                self.gaps.skip(self.position).ok_or_else(|| taken_back(self.position))?;
            self.log = None;
            return self.peek_in(parts);
        }
        if self.position < self.gaps.floor {
            return Err(gone(self.position));
        }
        if self.load.is_none() && !self.seek()? {
            self.locate(parts)?;
        }
        self.unbroken_until = self.gaps.ahead_of(self.position).map_or(Seq::MAX, |gap| gap.after);
        Ok(true)
    }

    /// Whether the commit that [`Self::peek`] has found is in format 2. Format 1 has no times, and
    /// does not tell the engine's own commits from others.
    #[inline]
    pub fn has_times(&self) -> bool {
        self.log.as_ref().is_none_or(LogReader::has_times)
    }

    /// The commit that [`Self::peek`] has found, and the keyspaces after it.
    #[inline(always)]
    pub fn take(&mut self) -> (Step<'_>, &Arc<Keyspaces>) {
        if let Some(load) = self.load.take() {
            self.position = load.position;
            self.bookmark.set(self.position);
            return (Step::Loaded(load), &self.keyspaces);
        }
        let record = self.log.as_mut().expect("a commit has been found").take();
        note_definitions(&record, &mut self.keyspaces);
        self.position = record.last();
        self.bookmark.set(self.position);
        (Step::Logged(record), &self.keyspaces)
    }

    /// Moves through the open file to the next commit. False if that is not there.
    #[inline(always)]
    fn seek(&mut self) -> Result<bool> {
        let Some(log) = &mut self.log else { return Ok(false) };
        while let Some((first, last)) = log.peek()? {
            if last > self.position {
                return Ok(first <= self.position.plus(1));
            }
            note_definitions(&log.take(), &mut self.keyspaces);
        }
        Ok(false)
    }

    /// Opens the file that has the next commit, beside flushes that move it.
    #[cold]
    fn locate(&mut self, parts: &Parts) -> Result<()> {
        let mut manifest = parts.versions.manifest();
        let mut races = 0;
        while let Err(error) = self.locate_in(parts, &manifest) {
            self.log = None;
            parts.health.check_open()?;
            parts.catch_up()?;
            let former = std::mem::replace(&mut manifest, parts.versions.manifest());
            races += 1;
            if Arc::ptr_eq(&former, &manifest) || races == MAX_RACES {
                return Err(error);
            }
        }
        Ok(())
    }

    fn locate_in(&mut self, parts: &Parts, manifest: &Manifest) -> Result<()> {
        let position = self.position;
        let kept = manifest.kept.iter().find(|kept| (kept.after..kept.through).contains(&position));
        let Some(kept) = kept else { return self.locate_in_logs(parts, manifest) };
        let file = open_kept(&parts.store.folder, kept)?;
        if let Some(time) = kept.loaded_at {
            return self.begin_load(Load { position: kept.through, time, file });
        }
        if self.enter(parts, file)? { Ok(()) } else { Err(self.not_intact()) }
    }

    fn locate_in_logs(&mut self, parts: &Parts, manifest: &Manifest) -> Result<()> {
        let logs = logs(parts, manifest)?;
        let mut damage = None;
        if let Some(log) = last_to_start_by(&logs, self.position)? {
            if self.enter(parts, log)? {
                return Ok(());
            }
            let log = self.log.as_mut().expect("it has been entered");
            let must_be_here =
                self.position >= manifest.version.flushed || log.is_written_at(log.end)?;
            damage = must_be_here.then(|| self.not_intact());
        }
        // A power cut may have torn a mark, or commits that tables have, and spared what follows.
        for log in logs {
            let mut is_found = self.enter(parts, log)?;
            while !is_found && self.log.as_mut().map_or(Ok(false), LogReader::skip_hole)? {
                is_found = self.seek()?;
            }
            if is_found {
                return Ok(());
            }
        }
        Err(damage.unwrap_or_else(|| gone(self.position)))
    }

    /// Goes on in a file, from its start or a waypoint. False if the next commit is not there.
    fn enter(&mut self, parts: &Parts, mut log: LogReader) -> Result<bool> {
        // Each file starts by restating them.
        self.keyspaces = Arc::default();
        if let Some(waypoint) = parts.waypoints.nearest(&log, self.position) {
            log.move_to(waypoint.point);
            self.keyspaces = waypoint.keyspaces;
        }
        self.log = Some(log);
        let is_found = self.seek()?;
        if let Some(log) = self.log.as_ref().filter(|_| is_found) {
            let keyspaces = self.keyspaces.clone();
            parts.waypoints.add(Waypoint {
                point: log.point(),
                position: self.position,
                keyspaces,
            });
        }
        Ok(is_found)
    }

    fn not_intact(&self) -> Error {
        let log = self.log.as_ref().expect("a file has been entered");
        log.corrupt(log.end, format!("the commit after position {} is not intact", self.position.0))
    }

    fn begin_load(&mut self, load: Load) -> Result<()> {
        let mut file = load.file.rewound();
        if file.peek()?.is_none() {
            return Err(file.corrupt(file.end, "the start of a bulk load is not intact"));
        }
        self.keyspaces = Arc::default();
        note_definitions(&file.take(), &mut self.keyspaces);
        self.log = None;
        self.load = Some(Box::new(load));
        Ok(())
    }
}

#[inline]
fn note_definitions(record: &Record<'_>, keyspaces: &mut Arc<Keyspaces>) {
    if !record.footprint.is_sweeping {
        return;
    }
    for op in ops::decode(record.ops).filter(|op| op.code == Code::Define) {
        Arc::make_mut(keyspaces).extend(op.info().map(|info| (op.space, Arc::new(info))));
    }
}

/// The logs that can be read, oldest first.
pub(super) fn logs(parts: &Parts, manifest: &Manifest) -> Result<Vec<LogReader>> {
    match &parts.follower {
        Some(follower) => Ok(follower.logs()),
        None => open_logs(&parts.store.folder, manifest),
    }
}

/// The only one of `logs` that can have the commit after `position`.
fn last_to_start_by(logs: &[LogReader], position: Seq) -> Result<Option<LogReader>> {
    let mut unreadable = None;
    for mut log in logs.iter().rev().map(LogReader::rewound) {
        match log.peek()? {
            Some((first, _)) if first <= position.plus(1) => return Ok(Some(log)),
            None if log.is_written_at(log.end)? => unreadable = Some(log),
            _ => {}
        }
    }
    Ok(unreadable)
}

fn open_kept(folder: &Arc<Folder>, kept: &Kept) -> Result<LogReader> {
    let log = LogReader::open_named(folder, kept.file.name)?;
    log.check_len(kept.file.len).map(|()| log)
}

/// Reads all of a kept file.
pub(crate) fn check_kept(folder: &Arc<Folder>, kept: &Kept) -> Result<()> {
    let mut log = open_kept(folder, kept)?;
    let mut last = Seq(0);
    while log.peek()?.is_some() {
        last = log.take().last();
    }
    let is_whole = log.end == log.len || kept.loaded_at.is_none() && last == kept.through;
    if is_whole { Ok(()) } else { Err(log.corrupt(log.end, "a kept commit is not intact")) }
}

fn gone(position: Seq) -> Error {
    Error::new(
        ErrorKind::Gone,
        format!("the commits after position {} are no longer kept", position.0),
    )
}

fn taken_back(position: Seq) -> Error {
    let why = "its commit was not synced, and a crash or a failed write has taken it back";
    Error::new(ErrorKind::Gone, format!("position {} is gone: {why}", position.0))
}
