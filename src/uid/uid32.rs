//! The 32-bit ID and its generator: 25 bits of seconds and 7 of sequence.

use std::fmt::{self, Display};
use std::num::NonZeroU32;
use std::str::FromStr;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime};

use super::{Epoch, advance, at_most, exhausted};
use crate::env::clock::{Clock, SystemClock, Timestamp};
use crate::error::{Error, Result};

const SEQUENCE_BITS: u32 = 7;

/// A small ID for short-lived things: `seconds since the generator's start << 7 | sequence`.
///
/// There are 128 a second for 388 days, and none is 0. The text form is the number in decimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid32(NonZeroU32);

impl Uid32 {
    /// The last second of the 388 days.
    pub const MAX_SECONDS: u32 = 388 * 24 * 60 * 60 - 1;
    /// The highest sequence number within a second.
    pub const MAX_SEQUENCE: u8 = (1 << SEQUENCE_BITS) - 1;

    /// Joins the two fields, which must not both be 0.
    #[inline]
    pub fn from_parts(seconds: u32, sequence: u8) -> Result<Self> {
        let seconds = at_most("a Uid32's count of seconds", seconds, Self::MAX_SECONDS)?;
        let sequence = at_most("the sequence", sequence, Self::MAX_SEQUENCE)?;
        NonZeroU32::new(seconds << SEQUENCE_BITS | u32::from(sequence))
            .map(Self)
            .ok_or_else(|| Error::invalid("a Uid32 is never 0"))
    }

    /// The seconds from the generator's start to the ID's time.
    pub const fn seconds(self) -> u32 {
        self.0.get() >> SEQUENCE_BITS
    }

    /// The ID's number within its second.
    pub const fn sequence(self) -> u8 {
        self.0.get() as u8 & Self::MAX_SEQUENCE
    }

    /// The ID's time, given its generator's [start](Uid32Generator::start).
    pub fn time(self, start: Epoch) -> SystemTime {
        SystemTime::from(start) + Duration::from_secs(self.seconds().into())
    }
}

impl TryFrom<u32> for Uid32 {
    type Error = Error;

    #[inline]
    fn try_from(bits: u32) -> Result<Self> {
        Self::from_parts(bits >> SEQUENCE_BITS, bits as u8 & Self::MAX_SEQUENCE)
    }
}

impl From<Uid32> for u32 {
    #[inline]
    fn from(id: Uid32) -> Self {
        id.0.get()
    }
}

impl Display for Uid32 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Uid32 {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bits = text.parse::<u32>();
        bits.map_err(|why| Error::invalid(format_args!("not a Uid32: {why}")))?.try_into()
    }
}

/// A lock-free source of [`Uid32`]s that threads share by reference.
///
/// Its IDs ascend. To carry on after a restart, keep the start and the latest ID:
///
/// ```
/// use firndb::Uid32Generator;
///
/// let ids = Uid32Generator::new();
/// let (start, last) = (ids.start(), ids.generate()?);
///
/// let ids = Uid32Generator::new().starting_at(start).after(last);
/// assert!(ids.generate()? > last);
/// # Ok::<(), firndb::Error>(())
/// ```
#[derive(Debug)]
pub struct Uid32Generator<C = SystemClock> {
    start: Epoch,
    clock: C,
    /// The latest ID, or 0.
    last: AtomicU64,
}

impl Uid32Generator {
    /// A generator on the system clock, whose start is one second ago.
    pub fn new() -> Self {
        Self::with_clock(SystemClock)
    }
}

impl Default for Uid32Generator {
    fn default() -> Self {
        Self::new()
    }
}

impl<C: Clock> Uid32Generator<C> {
    /// A generator on `clock`, whose start is one second ago.
    pub fn with_clock(clock: C) -> Self {
        let start = Epoch { unix_millis: Timestamp::from(clock.now()).0.saturating_sub(1000) };
        Self { start, clock, last: AtomicU64::new(0) }
    }

    /// Counts the seconds from `start` instead.
    #[must_use]
    pub fn starting_at(self, start: Epoch) -> Self {
        Self { start, ..self }
    }

    /// Carries on after `last`, the latest ID of an earlier run with the same start.
    #[must_use]
    pub fn after(mut self, last: Uid32) -> Self {
        let state = self.last.get_mut();
        *state = u64::from(last.0.get()).max(*state);
        self
    }

    /// The instant that the IDs count their seconds from.
    pub fn start(&self) -> Epoch {
        self.start
    }

    /// The next ID.
    ///
    /// The error is `Exhausted` once the latest second's 128 IDs are used, until the clock passes
    /// that second, and for good after 388 days. It is `InvalidInput` if the clock is before the
    /// start at the first ID.
    pub fn generate(&self) -> Result<Uid32> {
        let now = self.start.until(self.clock.now());
        let seconds = now.unwrap_or_default().as_secs();
        if seconds > Uid32::MAX_SECONDS.into() {
            return Err(exhausted("the Uid32 generator's 388 days are over"));
        }
        let bits = advance(&self.last, |last| match seconds << SEQUENCE_BITS {
            _ if now.is_none() && last == 0 => {
                Err(Error::invalid("the clock is before the generator's start"))
            }
            second if second > last => Ok(second),
            _ if last.trailing_ones() >= SEQUENCE_BITS => {
                Err(exhausted("this second's 128 Uid32s are used up"))
            }
            _ => Ok(last + 1),
        })?;
        Uid32::try_from(bits as u32)
    }
}
