//! What the lock-free parts synchronize with. Under `--cfg loom` these are stand-ins, through which
//! loom explores the interleavings of the real code.

#[cfg(not(loom))]
pub(crate) use {
    crate::env::lock::{Condvar, Mutex},
    arc_swap::ArcSwap,
    std::sync::atomic,
};
#[cfg(loom)]
pub(crate) use {
    loom::sync::atomic,
    stand_ins::{ArcSwap, Condvar, Mutex},
};

/// Stands between a `SeqCst` write and a `SeqCst` load that rely on their total order. The memory
/// model promises that order as it is, but loom knows it only of fences.
#[inline(always)]
pub(crate) fn in_total_order() {
    #[cfg(loom)]
    atomic::fence(atomic::Ordering::SeqCst);
}

#[cfg(loom)]
mod stand_ins {
    use std::sync::Arc;
    use std::time::Instant;

    use arc_swap::Guard;
    use loom::sync::MutexGuard;
    use loom::sync::atomic::{AtomicUsize, Ordering};

    /// Promises no more than release and acquire, so a load may find an old value.
    pub struct ArcSwap<T> {
        history: std::sync::Mutex<Vec<Arc<T>>>,
        current: AtomicUsize,
    }

    impl<T> ArcSwap<T> {
        pub fn from_pointee(value: T) -> Self {
            Self { history: vec![Arc::new(value)].into(), current: AtomicUsize::new(0) }
        }

        pub fn load(&self) -> Guard<Arc<T>> {
            let at = self.current.load(Ordering::Acquire);
            Guard::from_inner(self.history.lock().unwrap()[at].clone())
        }

        /// For one writer at a time.
        pub fn swap(&self, value: Arc<T>) -> Arc<T> {
            let mut history = self.history.lock().unwrap();
            let at = history.len();
            let old = history[history.len() - 1].clone();
            history.push(value);
            drop(history);
            self.current.store(at, Ordering::Release);
            old
        }
    }

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    #[derive(Default)]
    pub struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub fn notify_all(&self) {
            self.0.notify_all();
        }

        /// Loom has no time, so the deadline never comes.
        pub fn wait_while<'a, T>(
            &self,
            mut guard: MutexGuard<'a, T>,
            _deadline: Option<Instant>,
            mut go_on: impl FnMut(&mut T) -> bool,
        ) -> MutexGuard<'a, T> {
            while go_on(&mut guard) {
                guard = self.0.wait(guard).unwrap();
            }
            guard
        }
    }
}
