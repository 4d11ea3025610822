//! Hints to the processor. None changes what a program computes.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) const CACHE_LINE: usize = 64;

/// Keeps a much-written value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub T);

/// Starts loading the cache line of `item`.
#[inline(always)]
pub(crate) fn prefetch<T>(item: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch neither faults nor reads, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(item.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = item;
}

/// Starts loading `bytes`, or their first 16 KiB.
#[inline]
pub(crate) fn prefetch_all(bytes: &[u8]) {
    let start = bytes.as_ptr();
    let last = bytes.len().saturating_sub(1);
    let mut at = 0;
    while at < last.min(16 << 10) {
        prefetch(start.wrapping_add(at));
        prefetch(start.wrapping_add(at + CACHE_LINE));
        at += 2 * CACHE_LINE;
    }
    prefetch(start.wrapping_add(last));
}

/// For memory that is filled from start to end, and has just got `len` more bytes up to `end`: starts loading
/// what will be filled a few steps later. Unlocking waits for all earlier stores, so none should miss.
#[inline(always)]
pub(crate) fn prefetch_for_appends<T>(end: *const T, len: usize) {
    const DISTANCE: usize = 1024;
    let ahead = end.cast::<u8>().wrapping_add(DISTANCE);
    (0..=len.min(DISTANCE) / CACHE_LINE)
        .for_each(|line| prefetch(ahead.wrapping_sub(line * CACHE_LINE)));
}

/// One `T` for each of a few groups of threads, so that threads seldom share a cache line.
#[derive(Default)]
pub(crate) struct Striped<T>(Box<[Padded<T>; 16]>);

impl<T> Striped<T> {
    /// This thread's.
    #[inline]
    pub fn own(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        &self.0[THREAD.with(|&thread| thread) % self.0.len()].0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|stripe| &stripe.0)
    }
}
