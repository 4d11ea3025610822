//! The standard library's locks, without poisoning, and one that is fair.
//!
//! They keep no state outside themselves. A library that queues all waiting threads in one table
//! would leave a forked child with pointers into the stacks of threads that it does not have.

use std::ops::{Deref, DerefMut};
use std::sync::{self, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

const BACKOFF: Duration = Duration::from_micros(1);
/// Together they take about as long as going to sleep and being woken.
const TRIES_BEFORE_SLEEP: usize = 8;

#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Tries for a microsecond or two, which outlasts an ordinary commit.
    pub fn lock_soon(&self) -> Option<MutexGuard<'_, T>> {
        (0..64).find_map(|_| {
            self.try_lock().or_else(|| {
                std::hint::spin_loop();
                None
            })
        })
    }

    /// For a lock that threads take again and again, for under a microsecond. One that finds it taken leaves
    /// it alone for a moment, so that the holder gets several turns before its data moves to another core.
    #[inline]
    pub fn lock_with_backoff(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.back_off())
    }

    #[cold]
    fn back_off(&self) -> MutexGuard<'_, T> {
        let try_later = |_| {
            let began = Instant::now();
            while began.elapsed() < BACKOFF {
                std::hint::spin_loop();
            }
            self.try_lock()
        };
        (0..TRIES_BEFORE_SLEEP).find_map(try_later).unwrap_or_else(|| self.lock())
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each notification is a system call, even if nobody waits.
#[derive(Debug, Default)]
pub(crate) struct Condvar(sync::Condvar);

impl Condvar {
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    /// Waits for as long as `go_on` says, or until the deadline if there is one.
    pub fn wait_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        deadline: Option<Instant>,
        mut go_on: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        // The standard library's own loop ends early on a poisoned mutex.
        while go_on(&mut guard) {
            guard = match deadline.map(|it| it.saturating_duration_since(Instant::now())) {
                None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
                Some(Duration::ZERO) => break,
                Some(left) => {
                    self.0.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        guard
    }
}

/// A mutex for long work, which threads get in the order that they ask. One that takes it again and
/// again cannot keep the others out.
#[derive(Default)]
pub(crate) struct FairMutex<T> {
    tickets: Mutex<Tickets>,
    called: Condvar,
    value: Mutex<T>,
}

#[derive(Default)]
struct Tickets {
    issued: u64,
    served: u64,
}

pub(crate) struct FairGuard<'a, T> {
    value: MutexGuard<'a, T>,
    mutex: &'a FairMutex<T>,
}

impl<T> FairMutex<T> {
    pub fn lock(&self) -> FairGuard<'_, T> {
        self.queue(self.tickets.lock())
    }

    pub fn try_lock(&self) -> Option<FairGuard<'_, T>> {
        let tickets = self.tickets.lock();
        (tickets.issued == tickets.served).then(|| self.queue(tickets))
    }

    /// Waits until those who hold it or queue for it now have had their turn. It takes no turn
    /// itself, so threads that only wait can never keep it busy.
    pub fn await_turns(&self) {
        let tickets = self.tickets.lock();
        let issued = tickets.issued;
        drop(self.called.wait_while(tickets, None, |tickets| tickets.served < issued));
    }

    fn queue(&self, mut tickets: MutexGuard<'_, Tickets>) -> FairGuard<'_, T> {
        let own = tickets.issued;
        tickets.issued += 1;
        drop(self.called.wait_while(tickets, None, |tickets| tickets.served != own));
        FairGuard { value: self.value.lock(), mutex: self }
    }
}

impl<T> Drop for FairGuard<'_, T> {
    fn drop(&mut self) {
        self.mutex.tickets.lock().served += 1;
        self.mutex.called.notify_all();
    }
}

impl<T> Deref for FairGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for FairGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
