//! Tells the process that opened a database from its forked children.
//!
//! A child has a copy of every handle, but none of the threads, and locks that they held stay held.
//! It also shares the parent's files. So it must neither use a database nor clean up after one.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};

/// Higher in a child than in its parent. It changes only while the child has a single thread.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        #[cfg(all(unix, not(miri)))]
        count_forks();
        Self(GENERATION.load(Relaxed))
    }

    /// Whether the caller is a forked child of that process.
    #[inline]
    pub fn is_forked(self) -> bool {
        self.0 != GENERATION.load(Relaxed)
    }
}

/// Threads that race here each add the handler, which is harmless. A `Once` could hang a child.
#[cfg(all(unix, not(miri)))]
fn count_forks() {
    use std::sync::atomic::{AtomicBool, Ordering::Release};

    static COUNTING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    if COUNTING.load(Acquire) {
        return;
    }
    // SAFETY: the handler only changes an atomic, which a child of a threaded process may do.
    if unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0 {
        COUNTING.store(true, Release);
    }
}

/// A `static` that is made at its first use, and made anew in a forked child. It is never dropped.
pub(crate) struct PerProcess<T>(AtomicPtr<(Origin, T)>, PhantomData<T>);

impl<T: Send + Sync + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// Threads that race may each call `make`. All get the same value, and the others leak.
    pub fn get(&self, make: impl Fn() -> T) -> &'static T {
        loop {
            let current = self.0.load(Acquire);
            // SAFETY: the pointer is null, or from a box that is never freed or written again.
            if let Some((origin, value)) = unsafe { current.as_ref() }
                && !origin.is_forked()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((Origin::here(), make())));
            let _ = self.0.compare_exchange(current, fresh, AcqRel, Acquire);
        }
    }
}
