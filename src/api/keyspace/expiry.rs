//! Expiry of single keys.

use std::time::{Duration, SystemTime};

use super::Keyspace;
use crate::env::clock::{Timestamp, millis};
use crate::error::Result;
use crate::format::entry::{Entry, Kind};
use crate::key::{AsKey, KeyType};
use crate::value::{AsValue, ValueType};

/// When an entry stops being returned, to the millisecond. A `Duration` or a `SystemTime` converts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// The entry stays until it is deleted.
    Never,
    /// This long after the call, by the database's clock.
    After(Duration),
    /// At this time.
    At(SystemTime),
}

impl Expiry {
    pub(crate) fn entry(self, value: &[u8], now: impl FnOnce() -> Timestamp) -> Entry<'_> {
        let time = match self {
            Self::Never => None,
            Self::After(duration) => Some(Timestamp(now().0 + millis(duration))),
            Self::At(time) => Some(time.into()),
        };
        Entry::plain(Kind::Put, time, value)
    }
}

impl From<Duration> for Expiry {
    fn from(duration: Duration) -> Self {
        Self::After(duration)
    }
}

impl From<SystemTime> for Expiry {
    fn from(time: SystemTime) -> Self {
        Self::At(time)
    }
}

impl<K: KeyType, V: ValueType> Keyspace<K, V> {
    /// Sets the value of `key` until `expiry`. From then on the key is absent to every read, and
    /// its space returns by itself.
    ///
    /// ```
    /// use firndb::{Db, ManualClock};
    /// use std::time::{Duration, SystemTime};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// let clock = ManualClock::new(SystemTime::now());
    /// let tokens = Db::options().clock(clock.clone()).open(&dir)?.keyspace("tokens")?;
    /// tokens.put_expiring("abc", "user 7", Duration::from_secs(60))?;
    /// assert!(tokens.set_expiry("abc", Duration::from_secs(90))?);
    /// clock.advance(Duration::from_secs(89));
    /// assert!(tokens.expiry("abc")?.is_some());
    /// clock.advance(Duration::from_secs(1));
    /// assert_eq!(tokens.get("abc")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn put_expiring(
        &self,
        key: impl AsKey<K>,
        value: impl AsValue<V>,
        expiry: impl Into<Expiry>,
    ) -> Result<()> {
        let value = value.to_stored()?;
        self.write(key, expiry.into().entry(value.as_ref(), || self.engine().clock().now()))
    }

    /// When `key` expires, retention aside. `None` if it is absent or has no expiry.
    pub fn expiry(&self, key: impl AsKey<K>) -> Result<Option<SystemTime>> {
        let time = key.with_encoded(|key| self.read(key, |found| Ok(found.entry().time)))?;
        Ok(time.flatten().map(SystemTime::from))
    }

    /// Changes when `key` expires, and says whether it was there. It writes the value again.
    pub fn set_expiry(&self, key: impl AsKey<K>, expiry: impl Into<Expiry>) -> Result<bool> {
        let expiry = expiry.into();
        key.with_encoded(|key| {
            self.update(|stack, now, ops| {
                let Some(found) = stack.get_live(key, || now)? else { return Ok(false) };
                found.with_value(|value| {
                    ops.write(stack.space.id, key, expiry.entry(value, || now))
                })??;
                Ok(true)
            })
        })
    }
}
