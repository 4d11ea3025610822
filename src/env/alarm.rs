//! Tells a background thread to look at the state again. An alarm carries no message.

use std::time::{Duration, Instant};

use crate::env::lock::{Condvar, Mutex};

/// One for each kind of background work.
#[derive(Default)]
pub(crate) struct Alarms {
    pub flush: Alarm,
    pub compaction: Alarm,
    pub log: Alarm,
}

#[derive(Default)]
pub(crate) struct Alarm {
    rung: Mutex<bool>,
    bell: Condvar,
}

impl Alarm {
    pub fn ring(&self) {
        if !std::mem::replace(&mut *self.rung.lock(), true) {
            self.bell.notify_one();
        }
    }

    pub fn wait(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        *self.bell.wait_while(self.rung.lock(), Some(deadline), |rung| !*rung) = false;
    }
}
