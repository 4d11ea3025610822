//! A memtable's memory. `kvData` is an append-only byte array that never moves, with one writer and
//! lock-free readers.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::env::cpu;
use crate::env::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

/// An integer that threads share.
///
/// # Safety
///
/// Zero bytes must be a valid value, unless it is loom's.
pub(super) unsafe trait Word: Default {}

// SAFETY: it has the bit validity of its integer.
unsafe impl Word for AtomicU32 {}
// SAFETY: so has this.
unsafe impl Word for AtomicU64 {}

/// Fresh pages are zero already. Left alone, they fault in one at a time as they are used, and do not hold up
/// the commit that starts a memtable.
pub(super) fn zeros<T: Word>(len: usize) -> Box<[T]> {
    if cfg!(loom) {
        return (0..len).map(|_| T::default()).collect();
    }
    // SAFETY: zero bytes are a valid `Word`.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}

/// The bytes below `len` are initialized and never change. Only the [`Appender`] touches the rest.
pub(super) struct Arena {
    bytes: Box<[UnsafeCell<MaybeUninit<u8>>]>,
    len: cpu::Padded<AtomicUsize>,
}

// SAFETY: readers and the one writer keep to opposite sides of `len`, which only grows. Its
// release and acquire order each write before any read of it.
unsafe impl Sync for Arena {}

/// The right to append to one arena. It cannot be cloned.
pub(super) struct Appender(Arc<Arena>);

impl Arena {
    pub fn new(capacity: usize) -> (Arc<Self>, Appender) {
        // SAFETY: the element is a `MaybeUninit`, for which any contents are valid.
        let bytes = unsafe { Box::new_uninit_slice(capacity).assume_init() };
        let arena = Arc::new(Self { bytes, len: cpu::Padded::default() });
        (arena.clone(), Appender(arena))
    }

    /// Everything appended so far.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let len = self.len.0.load(Ordering::Acquire);
        // SAFETY: these bytes are in bounds, initialized, and never written again.
        unsafe { std::slice::from_raw_parts(self.bytes.as_ptr().cast(), len) }
    }

    #[inline]
    pub fn prefetch(&self, offset: usize) {
        cpu::prefetch(self.bytes.as_ptr().wrapping_add(offset));
    }

    pub fn capacity(&self) -> usize {
        self.bytes.len()
    }
}

impl Appender {
    /// Appends both parts. Panics if they do not fit.
    #[inline]
    pub fn append(&mut self, parts: [&[u8]; 2]) {
        let mut end = self.0.len.0.load(Ordering::Relaxed);
        for part in parts {
            let target = UnsafeCell::raw_get(self.0.bytes[end..][..part.len()].as_ptr());
            // SAFETY: the target is in bounds and at or past `len`, where no reference points,
            // and `&mut self` excludes every other writer.
            unsafe { std::ptr::copy_nonoverlapping(part.as_ptr(), target.cast(), part.len()) };
            end += part.len();
        }
        self.0.len.0.store(end, Ordering::Release);
        cpu::prefetch_for_appends(self.0.bytes[end..].as_ptr(), parts[0].len() + parts[1].len());
    }
}
