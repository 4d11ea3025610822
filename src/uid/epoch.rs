//! The instant from which an ID counts its time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::at_most;
use crate::env::clock::Timestamp;
use crate::error::{Error, Result};

const DAY_MILLIS: u64 = 24 * 60 * 60 * 1000;

/// The instant from which IDs count their time: a whole millisecond in the years 1970 to 9999.
///
/// The default is 2000-01-01 00:00 UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Epoch {
    pub(super) unix_millis: u64,
}

impl Epoch {
    /// The epoch that lies `millis` milliseconds after 1970-01-01 00:00 UTC.
    pub fn from_unix_millis(millis: u64) -> Result<Self> {
        let unix_millis = at_most("the epoch in Unix milliseconds", millis, Timestamp::MAX.0)?;
        Ok(Self { unix_millis })
    }

    /// The epoch at 00:00 UTC on the first of January of `year`.
    pub fn from_year(year: u16) -> Result<Self> {
        if !(1970..=9999).contains(&year) {
            return Err(Error::invalid(format_args!("the epoch year {year} is not 1970 to 9999")));
        }
        let days_through = |year: u64| year * 365 + year / 4 - year / 100 + year / 400;
        let days = days_through(u64::from(year) - 1) - days_through(1969);
        Self::from_unix_millis(days * DAY_MILLIS)
    }

    /// The milliseconds from 1970-01-01 00:00 UTC to this epoch.
    #[inline]
    pub const fn unix_millis(self) -> u64 {
        self.unix_millis
    }

    /// The time from this epoch to `time`, unless `time` is earlier.
    #[inline]
    pub(super) fn until(self, time: SystemTime) -> Option<Duration> {
        time.duration_since(self.into()).ok()
    }
}

impl Default for Epoch {
    fn default() -> Self {
        Self { unix_millis: 946_684_800_000 }
    }
}

/// Takes any instant from 1970 to 9999, rounded down to its millisecond.
impl TryFrom<SystemTime> for Epoch {
    type Error = Error;

    fn try_from(time: SystemTime) -> Result<Self> {
        let since_1970 = time
            .duration_since(UNIX_EPOCH)
            .map_err(|_| Error::invalid("the epoch is before 1970"))?;
        Self::from_unix_millis(since_1970.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Epoch> for SystemTime {
    #[inline]
    fn from(epoch: Epoch) -> Self {
        UNIX_EPOCH + Duration::from_millis(epoch.unix_millis)
    }
}
