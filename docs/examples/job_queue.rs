//! A job queue that several workers share.
//!
//! `pop_first` hands each job to exactly one worker. A job is gone once it is popped, so one that
//! must outlive its worker's crash is claimed in a transaction instead: see "Queues" in the guide.

use std::error::Error;
use std::thread;
use std::time::Duration;

use firndb::{COUNTER, Db, Keyspace, KeyspaceOptions, Uid64};

const JOBS: usize = 1000;
const WORKERS: u32 = 4;

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let db = Db::open(&dir)?;
    let jobs: Keyspace<Uid64> = db.typed_keyspace("jobs")?;
    let done: Keyspace<u32> =
        db.keyspace_with("done", KeyspaceOptions::new().merge_operator(COUNTER))?;

    thread::scope(|scope| {
        let jobs = &jobs;
        let done = &done;
        let workers: Vec<_> =
            (0..WORKERS).map(|n| scope.spawn(move || work(n, jobs, done))).collect();
        for first in (0..JOBS).step_by(50) {
            jobs.append_many((first..first + 50).map(|n| format!("resize image {n}")))?;
        }
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
    })?;

    let mut total = 0;
    for worker in 0..WORKERS {
        let count = done.counter(worker)?;
        println!("worker {worker} did {count} jobs");
        total += count;
    }
    println!("{total} of {JOBS} jobs are done, and {} are left", jobs.iter().keys().count());
    Ok(())
}

/// Takes jobs until none has come for a while.
fn work(worker: u32, jobs: &Keyspace<Uid64>, done: &Keyspace<u32>) -> firndb::Result<()> {
    while jobs.wait_first(Duration::from_millis(500))?.is_some() {
        // Another worker may have been quicker.
        if let Some((_id, _job)) = jobs.pop_first()? {
            done.increment(worker, 1)?;
        }
    }
    Ok(())
}
