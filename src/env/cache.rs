//! Keeps large values in their decoded form, in the part of a memory limit that nothing else needs.
//!
//! Each file has a [`Shelf`] of its own values, which go when it does. One [`Cache`] chooses what to evict
//! from all shelves under a limit, by the CLOCK algorithm.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;

use super::lock::Mutex;
use super::memory::{Account, Charge, Item};

/// A full cache takes one in this many of the values that it is offered. One that is read often soon gets
/// in, and a scan neither sweeps the cache out nor pays for filling it.
const OFFERS_PER_ADMISSION: usize = 16;
/// So that no one value evicts most others.
const FEWEST_VALUES: usize = 8;
/// The heap that a value takes besides its bytes.
const OVERHEAD_BYTES: usize = 192;

/// By their offsets in the file.
type Values = Mutex<HashMap<u64, Cached>>;

#[derive(Default)]
pub(crate) struct Shelf(OnceLock<Arc<Values>>);

struct Cached {
    bytes: Bytes,
    /// Whether it has been read since the hand of the clock last passed it.
    is_wanted: bool,
    _charge: Charge,
}

impl Shelf {
    pub fn get(&self, offset: u64) -> Option<Bytes> {
        let mut values = self.0.get()?.lock();
        let cached = values.get_mut(&offset)?;
        cached.is_wanted = true;
        Some(cached.bytes.clone())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Cache {
    /// It is taken before the lock of any shelf.
    clock: Mutex<Clock>,
}

#[derive(Debug, Default)]
struct Clock {
    /// The hand is at the front. Some shelves may have gone.
    ring: VecDeque<(Weak<Values>, u64)>,
    offers: usize,
}

impl Cache {
    /// Whether a value of `len` bytes should be [inserted](Self::insert), if all may take `capacity`.
    pub fn wants(&self, len: usize, capacity: usize, account: &Account) -> bool {
        if len > capacity / FEWEST_VALUES {
            return false;
        }
        if account.total(Item::Values) as usize + OVERHEAD_BYTES + len <= capacity {
            return true;
        }
        self.clock.try_lock().is_some_and(|mut clock| {
            clock.offers += 1;
            clock.offers.is_multiple_of(OFFERS_PER_ADMISSION)
        })
    }

    /// Keeps a value in place of others, unless that would mean waiting.
    pub fn insert(
        &self,
        (shelf, offset): (&Shelf, u64),
        bytes: Bytes,
        capacity: usize,
        account: &Arc<Account>,
    ) {
        let Some(mut clock) = self.clock.try_lock() else { return };
        let needed = bytes.len() + OVERHEAD_BYTES;
        if clock.evict_down_to(capacity.saturating_sub(needed), account).is_none() {
            return;
        }
        let _charge = account.charge(Item::Values, needed as u64);
        let values = shelf.0.get_or_init(Arc::default);
        let cached = Cached { bytes, is_wanted: false, _charge };
        if values.lock().insert(offset, cached).is_none() {
            clock.add(values, offset);
        }
    }

    /// Gives up what other users of the limit have come to need.
    pub fn shrink_to(&self, capacity: usize, account: &Account) {
        if let Some(mut clock) = self.clock.try_lock() {
            clock.evict_down_to(capacity, account);
        }
    }
}

impl Clock {
    fn add(&mut self, values: &Arc<Values>, offset: u64) {
        if self.ring.len() == self.ring.capacity() {
            self.ring.retain(|(values, _)| values.strong_count() > 0);
            self.ring.reserve(self.ring.len());
        }
        self.ring.push_back((Arc::downgrade(values), offset));
    }

    /// `None` if it cannot get that far without waiting.
    fn evict_down_to(&mut self, bytes: usize, account: &Account) -> Option<()> {
        // Readers could keep all values wanted, and this bounds the time of one call.
        let mut second_chances: usize = 64;
        while account.total(Item::Values) as usize > bytes {
            let (shelf, offset) = self.ring.pop_front()?;
            let Some(values) = shelf.upgrade() else { continue };
            // A forked child may find a shelf of its parent locked for good.
            let Some(mut values) = values.try_lock() else {
                self.ring.push_back((shelf, offset));
                return None;
            };
            match values.get_mut(&offset) {
                Some(cached) if cached.is_wanted && second_chances > 0 => {
                    second_chances -= 1;
                    cached.is_wanted = false;
                    self.ring.push_back((shelf, offset));
                }
                _ => {
                    values.remove(&offset);
                    let len = values.len();
                    values.shrink_to(2 * len);
                }
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SharedMemory;

    const LEN: usize = 1000;
    const HELD: usize = 20;
    const CAPACITY: usize = HELD * (LEN + OVERHEAD_BYTES);

    /// Says whether it was a hit.
    fn read(account: &Arc<Account>, shelf: &Shelf, offset: u64) -> bool {
        let value = Bytes::from(vec![offset as u8; LEN]);
        if let Some(cached) = shelf.get(offset) {
            assert_eq!(cached, value);
            return true;
        }
        if account.cache().wants(LEN, CAPACITY, account) {
            account.cache().insert((shelf, offset), value, CAPACITY, account);
        }
        assert!(account.total(Item::Values) as usize <= CAPACITY);
        false
    }

    #[test]
    fn values_that_are_read_often_get_into_a_full_cache_and_outlast_a_scan() {
        let account = Account::new(SharedMemory::new(0));
        let [scanned, hot] = [Shelf::default(), Shelf::default()];
        let mut late_misses = 0;
        for offset in 0..3000 {
            assert!(!read(&account, &scanned, offset));
            let hits = (0..4).filter(|&offset| read(&account, &hot, offset)).count();
            late_misses += if offset > 1000 { 4 - hits } else { 0 };
        }
        assert_eq!(late_misses, 0);
    }

    #[test]
    fn values_go_with_their_shelf_and_when_the_capacity_falls() {
        let account = Account::new(SharedMemory::new(0));
        let [first, second] = [Shelf::default(), Shelf::default()];
        for offset in 0..HELD as u64 / 2 {
            read(&account, &first, offset);
            read(&account, &second, offset);
        }
        assert_eq!(account.total(Item::Values) as usize, CAPACITY);
        drop(first);
        assert_eq!(account.total(Item::Values) as usize, CAPACITY / 2);
        account.cache().shrink_to(0, &account);
        assert_eq!(account.total(Item::Values), 0);
    }
}
