//! Makes [`Uid64`]s without a database.
//!
//! The state counts slots: `millisecond << 12 | sequence`. A full millisecond carries into the next
//! one, after a pause that lets a healthy clock get there first. The pause is bounded, so a stalled
//! clock slows the generator to the layout's rate but never stops it.

use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::Duration;

use super::uid64::SEQUENCE_BITS;
use super::{BusinessId, Epoch, Uid64, advance};
use crate::env::clock::{self, Clock, SystemClock};
use crate::error::{Error, Result};

const MILLISECOND: Duration = Duration::from_millis(1);

/// A lock-free source of [`Uid64`]s that threads share by reference.
///
/// It never repeats an ID, and the IDs of one business ID ascend. They do not run ahead of a healthy
/// clock, so a restarted program does not repeat them either. To be safe from a clock that is set
/// back across a restart, use [`after`](Self::after), or use a keyspace's `append`.
///
/// Generators that run at the same time need different business IDs.
///
/// ```
/// use firndb::{BusinessId, Epoch, Uid64Generator};
///
/// let ids = Uid64Generator::new(Epoch::default(), BusinessId::new(5)?);
/// assert!(ids.generate()? < ids.generate()?);
/// # Ok::<(), firndb::Error>(())
/// ```
#[derive(Debug)]
pub struct Uid64Generator<C = SystemClock> {
    epoch: Epoch,
    business: BusinessId,
    clock: C,
    free_slot: AtomicU64,
}

impl Uid64Generator {
    /// A generator on the system clock. See [`with_clock`](Self::with_clock).
    pub fn new(epoch: Epoch, business: BusinessId) -> Self {
        Self::with_clock(epoch, business, SystemClock)
    }
}

impl<C: Clock> Uid64Generator<C> {
    /// A generator on `clock`.
    ///
    /// The call sleeps for a millisecond, to leave the one that a predecessor may have used.
    pub fn with_clock(epoch: Epoch, business: BusinessId, clock: C) -> Self {
        thread::sleep(MILLISECOND);
        Self { epoch, business, clock, free_slot: AtomicU64::new(0) }
    }

    /// Carries on after `last`, the latest ID of an earlier run, whatever the clock says.
    #[must_use]
    pub fn after(mut self, last: Uid64) -> Self {
        let used = last.millis() << SEQUENCE_BITS | u64::from(last.sequence());
        let free_slot = self.free_slot.get_mut();
        *free_slot = (used + 1).max(*free_slot);
        self
    }

    /// The epoch, which [`Uid64::time`] needs.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The next ID. After 4,096 in one millisecond, the call sleeps until the next.
    ///
    /// It fails if the clock is before the epoch at the first ID, or over 139 years past it.
    #[inline]
    pub fn generate(&self) -> Result<Uid64> {
        self.generate_for(self.business)
    }

    /// The next ID, with another business ID than the generator's. All share one sequence.
    #[inline]
    pub fn generate_for(&self, business: BusinessId) -> Result<Uid64> {
        let mut now = self.elapsed();
        let mut awaited = 0;
        let mut id = Uid64::MIN;
        advance(&self.free_slot, |free| {
            if now.is_none() && free == 0 {
                return Err(Error::invalid("the clock is before the generator's epoch"));
            }
            let opens_millisecond = free.trailing_zeros() >= SEQUENCE_BITS;
            if opens_millisecond && free > first_slot(now).max(awaited) {
                now = self.wait_for(Duration::from_millis(free >> SEQUENCE_BITS));
                awaited = free;
            }
            let slot = free.max(first_slot(now));
            let sequence = slot as u16 & Uid64::MAX_SEQUENCE;
            id = Uid64::from_parts(slot >> SEQUENCE_BITS, business, sequence)?;
            Ok(slot + 1)
        })?;
        Ok(id)
    }

    #[inline]
    fn elapsed(&self) -> Option<Duration> {
        self.epoch.until(self.clock.now())
    }

    /// Sleeps until `target` or for a millisecond, whichever is less, and reads the clock again.
    #[cold]
    fn wait_for(&self, target: Duration) -> Option<Duration> {
        thread::sleep(target.saturating_sub(self.elapsed().unwrap_or_default()).min(MILLISECOND));
        self.elapsed()
    }
}

#[inline]
fn first_slot(elapsed: Option<Duration>) -> u64 {
    elapsed.map_or(0, clock::millis) << SEQUENCE_BITS
}
