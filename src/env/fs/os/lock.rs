//! File locks that a forked child neither keeps nor frees.
//!
//! A child shares its parent's locks: unlocking one frees it for both, and keeping its descriptor
//! keeps it after the parent has gone. So a fork handler closes the child's descriptors. The list of
//! them is locked across the fork, which makes the child's copy agree with what it has open.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::{File, TryLockError};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

use crate::env::fs::lock;
use crate::env::process::Origin;

struct Locks {
    descriptors: Vec<RawFd>,
    forks: u64,
}

type List = MutexGuard<'static, Locks>;

static LOCKS: Mutex<Locks> = Mutex::new(Locks { descriptors: Vec::new(), forks: 0 });

thread_local! {
    /// Has no destructor, so that it is there for a fork at any point of a thread's life.
    static ACROSS_FORK: Cell<Option<ManuallyDrop<List>>> = const { Cell::new(None) };
}

/// An exclusive lock on a file or a folder.
pub struct FileLock {
    /// Taken only by the drop.
    file: Option<File>,
    origin: Origin,
}

impl FileLock {
    /// Locks the file that `open` gives, of which no other descriptor may be a duplicate. Fails with
    /// `WouldBlock`.
    pub fn new(open: impl Fn() -> io::Result<File>) -> io::Result<Self> {
        add_fork_handlers()?;
        let origin = Origin::here();
        let file = open_listed(open)?;
        let locked = file.try_lock();
        let lock = Self { file: Some(file), origin };
        match locked {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let Some(file) = self.file.take() else { return };
        if self.origin.is_forked() {
            // The fork closed it, and its number may be another file's by now.
            return std::mem::forget(file);
        }
        // Closing is not enough: a spawned process runs no handlers, and shares it until it execs.
        let _ = file.unlock();
        list().descriptors.retain(|&descriptor| descriptor != file.as_raw_fd());
    }
}

fn list() -> List {
    lock(&LOCKS)
}

/// Opens again if a child may have a copy that it does not know to close. The list is not locked
/// meanwhile, since an open can block for good.
fn open_listed(open: impl Fn() -> io::Result<File>) -> io::Result<File> {
    loop {
        let forks = list().forks;
        let file = open()?;
        let mut list = list();
        if list.forks == forks {
            list.descriptors.push(file.as_raw_fd());
            return Ok(file);
        }
    }
}

/// Threads that race here each add the handlers, so those bear being run twice for one fork.
fn add_fork_handlers() -> io::Result<()> {
    static ADDED: AtomicBool = AtomicBool::new(false);
    if ADDED.load(Acquire) {
        return Ok(());
    }
    // SAFETY: the handlers do not unwind. The child's allocates nothing and waits for nothing.
    match unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) } {
        0 => ADDED.store(true, Release),
        code => return Err(io::Error::from_raw_os_error(code)),
    }
    Ok(())
}

fn take_list() -> Option<List> {
    ACROSS_FORK.take().map(ManuallyDrop::into_inner)
}

extern "C" fn before_fork() {
    let mut locked = take_list().unwrap_or_else(list);
    locked.forks += 1;
    ACROSS_FORK.set(Some(ManuallyDrop::new(locked)));
}

extern "C" fn in_parent() {
    drop(take_list());
}

extern "C" fn in_child() {
    let Some(mut locked) = take_list() else { return };
    for descriptor in locked.descriptors.drain(..) {
        // SAFETY: a listed descriptor is open, and its `FileLock` never uses it in a child.
        unsafe { libc::close(descriptor) };
    }
}
