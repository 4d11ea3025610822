//! What the lock-free parts synchronize with. Under `--cfg loom` these are stand-ins, through which
//! loom explores the interleavings of the real code.

#[cfg(not(loom))]
pub(crate) use {
    arc_swap::ArcSwap,
    parking_lot::{Condvar, Mutex},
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
            let (at, old) = (history.len(), history[history.len() - 1].clone());
            history.push(value);
            drop(history);
            self.current.store(at, Ordering::Release);
            old
        }
    }

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.lock().ok()
        }
    }

    #[derive(Default)]
    pub struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub fn notify_all(&self) {
            self.0.notify_all();
        }

        pub fn wait_while<T>(
            &self,
            guard: &mut Option<MutexGuard<'_, T>>,
            mut condition: impl FnMut(&mut T) -> bool,
        ) {
            while let Some(held) = guard.take_if(|held| condition(held)) {
                *guard = self.0.wait(held).ok();
            }
        }

        /// Loom has no time, so the deadline never comes.
        pub fn wait_while_until<T>(
            &self,
            guard: &mut Option<MutexGuard<'_, T>>,
            condition: impl FnMut(&mut T) -> bool,
            _deadline: Instant,
        ) {
            self.wait_while(guard, condition);
        }
    }
}
