//! Whether a database may still be used. Every part asks, and any may report a failure.
//!
//! Each state is final: a database that has failed or closed stays so until it is opened again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::env::process::Origin;
use crate::error::{Error, ErrorKind, Result};

pub(crate) struct Health {
    origin: Origin,
    read_only: bool,
    closed: AtomicBool,
    /// The error after which the files' state is unknown, and nothing more may be written.
    failure: OnceLock<Error>,
    wake_waiters: Box<dyn Fn() + Send + Sync>,
}

impl Health {
    /// `wake_waiters` is called when the database fails.
    pub fn new(read_only: bool, wake_waiters: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            origin: Origin::here(),
            read_only,
            closed: AtomicBool::new(false),
            failure: OnceLock::new(),
            wake_waiters: Box::new(wake_waiters),
        }
    }

    #[inline]
    pub fn is_forked(&self) -> bool {
        self.origin.is_forked()
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        !self.closed.load(Ordering::Acquire) && !self.is_forked()
    }

    /// This comes before any lock, which in a forked child may be held for good.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        match self.is_open() {
            true => Ok(()),
            false if self.is_forked() => Err(Error::forked()),
            false => Err(Error::closed()),
        }
    }

    #[inline]
    pub fn check_sound(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.check_open()?;
        if self.read_only {
            return Err(Error::new(ErrorKind::ReadOnly, "the database was opened read-only"));
        }
        self.check_sound()
    }

    /// Refuses all further calls. Returns whether the database had been open.
    pub fn begin_closing(&self) -> bool {
        !self.closed.swap(true, Ordering::AcqRel)
    }

    /// Stops all writing until a reopen. Reads go on.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        if self.failure.set(error.clone()).is_ok() {
            log::error!("writes are refused until the database is reopened: {error}");
            (self.wake_waiters)();
        }
        error
    }

    /// Like [`Self::fail`], but for a lack of space, which changes nothing and may pass.
    #[cold]
    pub fn fail_unless_full(&self, error: Error) -> Error {
        if error.is_disk_full() { error } else { self.fail(error) }
    }

    /// Turns a panic in `work`, such as one in a merge operator, into a failure.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            let message = format!("background work panicked: {text}");
            Err(self.fail(Error::new(ErrorKind::Panicked, message)))
        })
    }
}
