//! Threads for the calls that may wait for the disk, which an async runtime's threads must not.
//!
//! openraft's own `spawn_blocking` starts a thread for each call, and keeps no order among them.

use std::pin::pin;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::{fmt, future, io, iter, mem};

use openraft::RaftTypeConfig;
use openraft::async_runtime::OneshotSender;
use openraft::type_config::TypeConfigExt;

use super::origin::Origin;

/// A thread that takes jobs in order. Dropping it waits for them, and so frees what they hold.
pub(super) struct Worker<Job> {
    running: Option<(mpsc::Sender<Job>, JoinHandle<()>)>,
    origin: Origin,
}

impl<Job: Send + 'static> Worker<Job> {
    /// `handle` is given all the jobs that are waiting, at once.
    pub fn spawn(name: &str, handle: impl Fn(Vec<Job>) + Send + 'static) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            while let Ok(first) = jobs.recv() {
                handle(iter::once(first).chain(jobs.try_iter()).collect());
            }
        })?;
        Ok(Self { running: Some((sender, thread)), origin: Origin::here() })
    }

    pub fn send(&self, job: Job) -> io::Result<()> {
        self.origin.check()?;
        self.running.as_ref().and_then(|(sender, _)| sender.send(job).ok()).ok_or_else(panicked)
    }
}

impl<Job> Drop for Worker<Job> {
    fn drop(&mut self) {
        if self.origin.is_forked() {
            // There is no thread to join, and it may have held the channel's lock.
            mem::forget(self.running.take());
        } else if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            // Whoever waited for a job has been told of a panic.
            let _ = thread.join();
        }
    }
}

impl<Job> fmt::Debug for Worker<Job> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}

/// A worker whose jobs are any calls.
pub(super) type Caller = Worker<Box<dyn FnOnce() + Send>>;

impl Caller {
    pub fn start(name: &str) -> io::Result<Self> {
        Self::spawn(name, |calls| calls.into_iter().for_each(|call| call()))
    }

    /// Once it has been polled, `call` runs even if this future is dropped.
    pub async fn run<C: RaftTypeConfig, T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = C::oneshot();
        self.send(Box::new(move || drop(sender.send(call()))))?;
        let mut result = pin!(result);
        // A child may also inherit a call that is under way.
        let answer = future::poll_fn(|context| {
            self.origin.check()?;
            result.as_mut().poll(context).map_err(|_| panicked())
        });
        answer.await?
    }
}

fn panicked() -> io::Error {
    io::Error::other("a thread of the Raft storage has panicked")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_that_arrive_during_one_turn_share_the_next() {
        let (report, turns) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let worker = Worker::spawn("test", move |jobs: Vec<u8>| {
            report.send(jobs).unwrap();
            let _ = released.recv();
        });
        let worker = worker.unwrap();
        worker.send(0).unwrap();
        let first = turns.recv().unwrap();
        (1..=3).for_each(|job| worker.send(job).unwrap());
        drop((release, worker));
        assert_eq!((first, Vec::from_iter(turns)), (vec![0], vec![vec![1, 2, 3]]));
    }
}
