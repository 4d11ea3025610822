//! The seam for wall-clock time, which IDs, expiry and retention depend on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A source of wall-clock time. It may stall or step back.
pub trait Clock: Send + Sync + 'static {
    /// The current time.
    fn now(&self) -> SystemTime;
}

/// The operating system's clock, which is the default everywhere.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }
}

/// A clock that moves only when told to, for tests. Clones share one time, in whole milliseconds.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// A clock that stands at `time`.
    pub fn new(time: SystemTime) -> Self {
        Self(Arc::new(AtomicU64::new(Timestamp::from(time).0)))
    }

    /// Steps the clock to `time`, forward or back.
    pub fn set(&self, time: SystemTime) {
        self.0.store(Timestamp::from(time).0, Ordering::SeqCst);
    }

    /// Steps the clock forward.
    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(millis(by), Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> SystemTime {
        Timestamp(self.0.load(Ordering::SeqCst)).into()
    }
}

/// Whole milliseconds since the Unix epoch. Conversions clamp to the years 1970 to 9999.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Timestamp(pub u64);

impl Timestamp {
    /// The end of the year 9999, which every platform's `SystemTime` can hold.
    pub const MAX: Self = Self(253_402_300_799_999);
}

impl From<SystemTime> for Timestamp {
    #[inline]
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).map_or(0, millis))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.min(Timestamp::MAX).0)
    }
}

/// A duration in whole milliseconds, clamped so that a sum with a timestamp cannot overflow.
#[inline]
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().min(Timestamp::MAX.0.into()) as u64
}

/// A clock's readings with the backward steps taken out, so that what has expired stays expired.
pub(crate) struct SteadyClock {
    clock: Arc<dyn Clock>,
    latest: AtomicU64,
}

impl SteadyClock {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, latest: AtomicU64::new(0) }
    }

    #[inline]
    pub fn now(&self) -> Timestamp {
        let now = Timestamp::from(self.clock.now()).0;
        // Loading first keeps the cache line shared: it is written once a millisecond at most.
        match self.latest.load(Ordering::Acquire) {
            latest if latest >= now => Timestamp(latest),
            _ => Timestamp(self.latest.fetch_max(now, Ordering::AcqRel).max(now)),
        }
    }
}
