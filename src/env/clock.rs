//! The seam for time, which IDs, expiry and retention depend on.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::format::encoding::{Decoder, Encode};

/// A source of wall-clock time. It may stall, or step either way.
pub trait Clock: Send + Sync + 'static {
    /// The current time.
    fn now(&self) -> SystemTime;

    /// A monotonic clock, by which a database tells a step of [`Self::now`] from time passing. It
    /// purges nothing on the word of a step until that has stood for ten minutes.
    ///
    /// The default is the operating system's, so only a simulated clock needs its own.
    fn uptime(&self) -> Uptime {
        Uptime::of_the_system()
    }
}

/// A reading of a monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uptime {
    origin: u64,
    millis: u64,
}

impl Uptime {
    /// The time that has passed since `origin`, a number that stands for an instant such as a boot.
    /// Only readings with the same origin are compared.
    pub fn new(origin: u64, elapsed: Duration) -> Self {
        Self { origin, millis: millis(elapsed) }
    }

    /// Counts from the boot, through suspends, and is the same in every process.
    #[cfg(target_os = "linux")]
    fn of_the_system() -> Self {
        use rustix::time::{ClockId, clock_gettime};
        static BOOT: LazyLock<u64> = LazyLock::new(|| {
            let id = std::fs::read("/proc/sys/kernel/random/boot_id");
            id.map_or_else(|_| new_origin(), |id| xxhash_rust::xxh3::xxh3_64(&id))
        });
        Self::new(*BOOT, clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
    }

    /// Counts from its first use in this process.
    #[cfg(not(target_os = "linux"))]
    fn of_the_system() -> Self {
        use std::time::Instant;
        static START: LazyLock<(u64, Instant)> = LazyLock::new(|| (new_origin(), Instant::now()));
        Self::new(START.0, START.1.elapsed())
    }

    /// `None` if the two cannot be compared.
    pub(crate) fn millis_since(self, earlier: Self) -> Option<u64> {
        self.millis.checked_sub(earlier.millis).filter(|_| self.origin == earlier.origin)
    }

    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.origin.to_le_bytes());
        out.varint(self.millis);
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self { origin: input.u64()?, millis: input.amount()? })
    }
}

/// Changes every 1 to 10 ms, and is far cheaper to read than the time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SchedulerTick(Duration);

impl SchedulerTick {
    /// `None` where the system has no such clock.
    #[inline]
    pub fn now() -> Option<Self> {
        #[cfg(target_os = "linux")]
        let tick =
            rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse).try_into().ok();
        #[cfg(not(target_os = "linux"))]
        let tick = None;
        tick.map(Self)
    }
}

fn new_origin() -> u64 {
    RandomState::new().hash_one(())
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
pub struct ManualClock(Arc<ManualTime>);

#[derive(Debug)]
struct ManualTime {
    wall_ms: AtomicU64,
    origin: u64,
    passed_ms: AtomicU64,
}

impl ManualClock {
    /// A clock that stands at `time`. To a database that another clock has opened, it is a reboot.
    pub fn new(time: SystemTime) -> Self {
        let wall_ms = AtomicU64::new(Timestamp::from(time).0);
        Self(Arc::new(ManualTime { wall_ms, origin: new_origin(), passed_ms: AtomicU64::new(0) }))
    }

    /// Steps the wall clock alone to `time`, forward or back, as an operator or a time server may.
    pub fn set(&self, time: SystemTime) {
        self.0.wall_ms.store(Timestamp::from(time).0, Ordering::SeqCst);
    }

    /// Lets time pass.
    pub fn advance(&self, by: Duration) {
        // In this order, a reader in between sees a step forward, and not a clock that has stalled.
        self.0.wall_ms.fetch_add(millis(by), Ordering::SeqCst);
        self.0.passed_ms.fetch_add(millis(by), Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> SystemTime {
        Timestamp(self.0.wall_ms.load(Ordering::SeqCst)).into()
    }

    fn uptime(&self) -> Uptime {
        Uptime::new(self.0.origin, Duration::from_millis(self.0.passed_ms.load(Ordering::SeqCst)))
    }
}

/// Whole milliseconds since the Unix epoch. Conversions clamp to the years 1970 to 9999.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Timestamp(pub u64);

impl Timestamp {
    /// The end of the year 9999, which every platform's `SystemTime` can hold.
    pub const MAX: Self = Self(253_402_300_799_999);

    #[inline]
    pub fn plus(self, millis: u64) -> Self {
        Self(self.0 + millis).min(Self::MAX)
    }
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
