//! Group commit: of the threads that want a sync, one leads it and the others share its result.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::env::lock::{Condvar, Mutex};
use crate::error::Result;
use crate::format::number::Seq;

pub(crate) struct GroupSync {
    durable: AtomicU64,
    /// Threads that have come since the last sync began.
    arrivals: AtomicUsize,
    state: Mutex<State>,
    finished: Condvar,
}

#[derive(Default)]
struct State {
    leading: bool,
    /// How many threads were committing during the last sync, and how long it took.
    crowd: usize,
    took: Duration,
}

impl GroupSync {
    pub fn new(durable: Seq) -> Self {
        let (arrivals, state, finished) = Default::default();
        Self { durable: AtomicU64::new(durable.0), arrivals, state, finished }
    }

    /// Every operation up to this one survives a power cut.
    #[inline]
    pub fn durable(&self) -> Seq {
        Seq(self.durable.load(Ordering::Acquire))
    }

    pub fn advance(&self, durable: Seq) {
        self.durable.fetch_max(durable.0, Ordering::AcqRel);
    }

    /// Returns once `seq` is durable. `sync` must make all that is logged durable, and say up to
    /// where. One thread runs it at a time.
    pub fn await_durable(&self, seq: Seq, sync: impl FnOnce() -> Result<Seq>) -> Result<()> {
        self.arrivals.fetch_add(1, Ordering::Relaxed);
        let is_led = |state: &mut State| state.leading && self.durable() < seq;
        let mut state = self.finished.wait_while(self.state.lock(), None, is_led);
        if self.durable() >= seq {
            return Ok(());
        }
        state.leading = true;
        let crowd = state.crowd;
        let patience = state.took / 2;
        drop(state);

        // The threads that the last sync released are likely on their way back. Giving them a
        // moment makes one large group, rather than two halves that take turns.
        let began = Instant::now();
        while self.arrivals.load(Ordering::Relaxed) < crowd && began.elapsed() < patience {
            std::thread::yield_now();
        }
        let group = self.arrivals.swap(0, Ordering::Relaxed);
        let began = Instant::now();
        let result = sync().map(|durable| self.advance(durable));
        let crowd = group + self.arrivals.load(Ordering::Relaxed);
        *self.state.lock() =
            State { leading: false, crowd, took: began.elapsed().min(Duration::from_millis(1)) };
        self.finished.notify_all();
        result
    }
}
