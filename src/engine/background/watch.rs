//! Has a read-only database catch up by itself, for as long as anybody waits for its writer.
//!
//! The writer is another process and tells nobody, so this looks again and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::Running;
use crate::engine::Engine;
use crate::env::pool::{Alarm, Lane};
use crate::error::Result;

const INTERVAL: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(super) struct Watchers {
    count: AtomicUsize,
    alarm: Alarm,
}

/// The database is kept up to date until this drops.
pub(crate) struct Watch(Arc<Watchers>);

impl Running {
    /// Catches up, and has that go on. `None` for a writer, which is always up to date.
    pub fn watch(&self) -> Result<Option<Watch>> {
        let config = self.engine.config();
        if !config.read_only {
            return Ok(None);
        }
        self.engine.catch_up()?;
        let mut attachments = self.attachments.lock();
        self.engine.health().check_open()?;
        if attachments.duties.is_empty() && config.threads {
            let engine = self.engine.clone();
            let watchers = self.watchers.clone();
            let turn = Box::new(move || watchers.turn(&engine));
            attachments.duties.push(self.start_duty(Lane::Flush, &self.watchers.alarm, turn)?);
        }
        self.watchers.count.fetch_add(1, SeqCst);
        self.watchers.alarm.ring();
        Ok(Some(Watch(self.watchers.clone())))
    }
}

impl Watchers {
    fn turn(&self, engine: &Engine) -> Option<Duration> {
        if self.count.load(SeqCst) == 0 || !engine.health().is_open() {
            return None;
        }
        let _told_to_those_who_wait = engine.health().guarded(|| engine.catch_up());
        Some(INTERVAL)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, SeqCst);
    }
}
