//! Short-lived threads that share a caller's work.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, SendError};
use std::thread::{self, JoinHandle};

use crate::env::lock::Mutex;
use crate::env::process::Origin;
use crate::error::Result;

/// The most helpers that the process has at once. With the pool's threads they make 16.
const MAX_HELPERS: usize = 4;
static HELPERS: AtomicUsize = AtomicUsize::new(0);

/// The right to one helper.
struct Permit;

impl Permit {
    fn new() -> Option<Self> {
        let one_more = |helpers| (helpers < MAX_HELPERS).then_some(helpers + 1);
        HELPERS.try_update(Relaxed, Relaxed, one_more).ok().map(|_| Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        HELPERS.fetch_sub(1, Relaxed);
    }
}

/// Work that goes on beside its caller's. Dropping it waits for that.
pub(crate) struct Helper<R> {
    thread: Option<JoinHandle<R>>,
    /// Of work for which there was no thread.
    result: Option<R>,
    origin: Origin,
}

impl<R: Send + 'static> Helper<R> {
    /// If no thread can be had, it does the work before it returns.
    pub fn start<W: FnOnce() -> R + Send + 'static>(work: W) -> Self {
        let (sender, receiver) = mpsc::channel::<W>();
        let serve = move |_permit: Permit| receiver.recv().expect("the work is sent next")();
        let spawn = |permit| helper_thread().spawn(move || serve(permit)).ok();
        let thread = Permit::new().and_then(spawn);
        let result = sender.send(work).err().map(|SendError(work)| work());
        Self { thread, result, origin: Origin::here() }
    }

    /// Not for a forked child.
    pub fn join(mut self) -> R {
        match self.thread.take() {
            Some(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            None => self.result.take().expect("there is one or the other"),
        }
    }
}

impl<R> Drop for Helper<R> {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) if !self.origin.is_forked() => drop(thread.join()),
            thread => std::mem::forget(thread),
        }
    }
}

fn helper_thread() -> thread::Builder {
    thread::Builder::new().name("firndb-write".into())
}

/// How many threads of the process can run at once.
pub(crate) fn cores() -> usize {
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        CORES.store(thread::available_parallelism().map_or(1, usize::from), Relaxed);
    }
    CORES.load(Relaxed)
}

/// The results of `work` for each task, in their order. The calling thread is one of at most
/// `threads` that do it. After an error, no further task is begun.
pub(crate) fn map<T: Send, R: Send>(
    tasks: Vec<T>,
    threads: usize,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let permits = Vec::from_iter((1..threads.min(tasks.len())).map_while(|_| Permit::new()));
    let queue = Mutex::new(Some(tasks.into_iter().enumerate()));
    let share = || -> Result<Vec<(usize, R)>> {
        let taken = std::iter::from_fn(|| queue.lock().as_mut()?.next());
        let done = taken.map(|(at, task)| Ok((at, work(task)?))).collect::<Result<_>>();
        done.inspect_err(|_| *queue.lock() = None)
    };
    let shares = thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let start = |_| helper_thread().spawn_scoped(scope, share);
        let helpers: Vec<_> = permits.iter().flat_map(start).collect();
        let own = share();
        let joined = helpers.into_iter().map(|h| h.join().unwrap_or_else(|p| resume_unwind(p)));
        Vec::from_iter(joined.chain([own]))
    });
    let mut done = Vec::new();
    for share in shares {
        done.extend(share?);
    }
    done.sort_by_key(|&(at, _)| at);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::error::Error;

    #[test]
    fn results_keep_their_order_and_an_error_ends_the_work() {
        let slowly = |n: u64| {
            thread::sleep(std::time::Duration::from_micros(n % 3));
            Ok(2 * n)
        };
        assert!(map((0..200).collect(), 4, slowly).unwrap().into_iter().eq((0..400).step_by(2)));

        let begun = AtomicUsize::new(0);
        let fail = |_| Err::<(), _>(Error::invalid(begun.fetch_add(1, Relaxed)));
        assert!(map((0..200).collect(), 4, fail).is_err());
        assert!(begun.into_inner() <= 4);
    }
}
