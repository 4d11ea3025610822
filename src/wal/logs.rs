//! The logs of an open database, from the one that is made ahead to those that await a flush.

use std::time::Instant;

use super::{Log, LogFile, LogReader};
use crate::env::fs::Folder;
use crate::error::Result;
use crate::format::number::{FileNumber, Seq};

#[derive(Default)]
pub(crate) struct Logs {
    /// Closed to new commits, oldest first.
    retired: Vec<RetiredLog>,
    current: Option<Log>,
    /// Made ahead, so that a commit need not wait for it.
    spare: Option<Log>,
    /// The mark that no sync has covered yet: its log, and when it was written.
    unsynced_mark: Option<(FileNumber, Instant)>,
}

pub(crate) struct RetiredLog {
    pub number: FileNumber,
    len: u64,
    /// Once this is flushed, the log is deleted.
    last: Seq,
    /// `None` if it dates from before the open.
    open: Option<Log>,
}

#[derive(Clone, Copy)]
pub(crate) struct LogState {
    pub number: FileNumber,
    pub len: u64,
    /// 0 if it dates from before the open, and is no longer written to.
    pub used: u64,
    pub last: Seq,
}

impl Logs {
    /// Logs that a replay has read up to `last`, and one after them to go on with.
    pub fn recovered(read: &[LogReader], last: Seq, current: Option<Log>) -> Self {
        let retired =
            |log: &LogReader| RetiredLog { number: log.number, len: log.len, last, open: None };
        Self { retired: read.iter().map(retired).collect(), current, ..Self::default() }
    }

    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        self.current.as_ref().is_some_and(|log| log.has_room(bytes))
    }

    #[inline]
    pub fn current(&mut self) -> Option<&mut Log> {
        self.current.as_mut()
    }

    pub fn spare(&self) -> Option<&Log> {
        self.spare.as_ref()
    }

    pub fn set_spare(&mut self, log: Log) {
        let too_small = self.spare.replace(log);
        self.retire(too_small);
    }

    /// Goes on in the spare, if that has room for `bytes`.
    pub fn rotate(&mut self, bytes: usize) -> bool {
        let Some(next) = self.spare.take_if(|spare| spare.has_room(bytes)) else { return false };
        let full = self.current.replace(next);
        self.retire(full);
        true
    }

    pub fn retire_all(&mut self) {
        for log in [self.current.take(), self.spare.take()] {
            self.retire(log);
        }
    }

    fn retire(&mut self, log: Option<Log>) {
        self.retired.extend(log.map(|log| RetiredLog {
            number: log.file.number,
            len: log.len,
            last: log.last,
            open: Some(log),
        }));
    }

    pub fn retired_count(&self) -> usize {
        self.retired.len()
    }

    /// The logs that a flush through `seq` makes obsolete.
    pub fn ending_by(&self, seq: Seq) -> Vec<FileNumber> {
        self.retired.iter().filter(|log| log.last <= seq).map(|log| log.number).collect()
    }

    /// Gives up logs that the manifest no longer lists.
    pub fn take(&mut self, numbers: &[FileNumber]) -> Vec<RetiredLog> {
        self.unsynced_mark.take_if(|(log, _)| numbers.contains(log));
        self.retired.extract_if(.., |log| numbers.contains(&log.number)).collect()
    }

    /// The length of all logs that hold records.
    pub fn len(&self) -> u64 {
        self.retired.iter().map(|log| log.len).sum::<u64>() + self.current_len()
    }

    pub fn current_len(&self) -> u64 {
        self.current.as_ref().map_or(0, |log| log.len)
    }

    /// How much of the room for records is used, from 0 to 1. A spare counts as room without end.
    pub fn share_used(&self) -> f64 {
        let last = self.current.as_ref().filter(|_| self.spare.is_none());
        last.map_or(0.0, |log| log.used() as f64 / log.len as f64)
    }

    pub fn wants_spare(&self) -> bool {
        self.share_used() >= 0.125
    }

    /// Oldest first: those that this open has written to, or may.
    pub fn files(&self) -> impl Iterator<Item = &Log> {
        self.retired.iter().flat_map(|log| &log.open).chain(&self.current)
    }

    /// Oldest first.
    pub fn states(&self) -> Vec<LogState> {
        let retired = self.retired.iter().map(|log| LogState {
            number: log.number,
            len: log.len,
            used: log.open.as_ref().map_or(0, Log::used),
            last: log.last,
        });
        let current = self.current.iter().map(|log| LogState {
            number: log.file.number,
            len: log.len,
            used: log.used(),
            last: log.last,
        });
        retired.chain(current).collect()
    }

    /// The files that a sync must cover, if it is known to have reached `durable` before.
    pub fn begin_sync(&mut self, durable: Seq) -> Vec<LogFile> {
        let marked = self.unsynced_mark.take().map(|(log, _)| log);
        let is_unsynced = |log: &&Log| log.last > durable || Some(log.file.number) == marked;
        self.files().filter(is_unsynced).map(|log| log.file.clone()).collect()
    }

    /// Records that a sync has reached `durable`, after the newest commit. That log is the last
    /// to be deleted.
    pub fn mark(&mut self, folder: &Folder, durable: Seq) -> Result<()> {
        let open = self.retired.iter_mut().flat_map(|log| &mut log.open).chain(&mut self.current);
        let Some(log) = open.filter(|log| log.last >= durable).last() else { return Ok(()) };
        self.unsynced_mark = Some((log.file.number, Instant::now()));
        log.mark(folder, durable)
    }

    pub fn unsynced_mark_since(&self) -> Option<Instant> {
        self.unsynced_mark.map(|(_, written)| written)
    }
}
