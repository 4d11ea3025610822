//! The budget of descriptors for files that are read without a map.
//!
//! A quarter of the process's limit may be cached, and is given up when the system refuses another.
//! Half may be held by read-only databases, whose files a writer may delete.
//!
//! A read locks only its own file's slot. Nothing is opened or closed under a lock, and no drop
//! takes one.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use super::folder::FolderId;
use super::os::is_out_of_descriptors;
use super::{File, lock};

/// However high the limit is: each open file takes the kernel's memory.
const MAX_CACHED: usize = 16_384;
/// How often a refused call is made again. The pauses between add up to about 0.1 s.
const RETRIES: u64 = 15;

pub(crate) struct Descriptors {
    /// How many the process may have, which it can change at any time.
    limit: fn() -> usize,
    held: Arc<AtomicUsize>,
    cached: Arc<AtomicUsize>,
    /// The slots that have a descriptor, next to lose it first, and some that have been dropped.
    queue: Mutex<VecDeque<Weak<Slot>>>,
}

/// A descriptor that counts against the budget until this drops.
pub(super) struct Held {
    pub file: Arc<dyn File>,
    count: Arc<AtomicUsize>,
}

impl Held {
    fn new(file: Arc<dyn File>, count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Relaxed);
        Self { file, count: count.clone() }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

/// One file's place in the cache. Dropping it closes the descriptor.
pub(super) struct Slot {
    folder: FolderId,
    held: Mutex<Option<Held>>,
    /// Read since it was last at the front of the queue.
    used: AtomicBool,
}

impl Slot {
    pub fn new(folder: FolderId) -> Arc<Self> {
        Arc::new(Self { folder, held: Mutex::new(None), used: AtomicBool::new(false) })
    }

    pub fn get(&self) -> Option<Arc<dyn File>> {
        let file = lock(&self.held).as_ref()?.file.clone();
        self.used.store(true, Relaxed);
        Some(file)
    }

    fn close(&self) {
        let held = lock(&self.held).take();
        drop(held);
    }
}

impl Descriptors {
    pub fn new(limit: fn() -> usize) -> Self {
        Self { limit, held: Arc::default(), cached: Arc::default(), queue: Mutex::default() }
    }

    /// Keeps a descriptor for good, if the budget allows.
    pub(super) fn hold(&self, file: &Arc<dyn File>) -> Option<Held> {
        let held = Held::new(file.clone(), &self.held);
        (self.held.load(Relaxed) <= (self.limit)() / 2).then_some(held)
    }

    /// Puts a descriptor in its slot, at the cost of one that has not been read lately.
    pub(super) fn cache(&self, slot: &Arc<Slot>, file: Arc<dyn File>) {
        let held = Held::new(file, &self.cached);
        let raced = lock(&slot.held).replace(held);
        if raced.is_none() {
            self.enqueue(slot);
        }
        drop(raced);
        let budget = ((self.limit)() / 4).min(MAX_CACHED);
        while self.cached.load(Relaxed) > budget
            && let Some(oldest) = self.dequeue()
        {
            if oldest.used.swap(false, Relaxed) { self.enqueue(&oldest) } else { oldest.close() }
        }
    }

    fn enqueue(&self, slot: &Arc<Slot>) {
        let mut queue = lock(&self.queue);
        if queue.len() > 2 * self.cached.load(Relaxed) {
            queue.retain(|slot| slot.strong_count() > 0);
        }
        queue.push_back(Arc::downgrade(slot));
    }

    fn dequeue(&self) -> Option<Arc<Slot>> {
        let mut queue = lock(&self.queue);
        std::iter::from_fn(|| queue.pop_front()).find_map(|slot| slot.upgrade())
    }

    /// Closes the cached descriptors of one folder.
    pub(super) fn close_all_of(&self, folder: FolderId) {
        self.close_where(|slot| slot.folder == folder);
    }

    fn close_where(&self, is_unwanted: impl Fn(&Slot) -> bool) {
        let mut queue = lock(&self.queue);
        let slots = queue.drain(..).filter_map(|slot| slot.upgrade());
        let (unwanted, wanted): (Vec<_>, Vec<_>) = slots.partition(|slot| is_unwanted(slot));
        queue.extend(wanted.iter().map(Arc::downgrade));
        drop(queue);
        unwanted.iter().for_each(|slot| slot.close());
    }

    /// Makes a call that needs a descriptor, and empties the cache for it if there is none.
    pub(super) fn making_room<T>(&self, call: impl Fn() -> io::Result<T>) -> io::Result<T> {
        for pause_ms in 0..RETRIES {
            match call() {
                Err(cause) if is_out_of_descriptors(&cause) => {}
                result => return result,
            }
            // A descriptor closes only once the reads that are using it are over.
            thread::sleep(Duration::from_millis(pause_ms));
            self.close_where(|_| true);
        }
        call()
    }
}
