//! Hints to the processor. None changes what a program computes.
#![allow(unsafe_code)]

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
