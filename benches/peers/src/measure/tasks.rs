//! Synced puts from many tasks of an async runtime.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::sync::oneshot;

use super::fresh::{self, Bench, SYNCED_KEYS};
use super::pace;
use crate::engines::{AsyncPut, Engine};

const TASKS: usize = 1000;
/// The size of tokio's pool for `spawn_blocking`.
const BLOCKING_THREADS: usize = 512;

/// An engine with no async put gets the better of two ways: a pool of blocking threads, or one thread
/// that joins all waiting puts into one batch.
pub fn synced_puts<E: Engine>(engine: &E, bench: Bench) -> Result<f64> {
    if let Some(put) = engine.async_put() {
        return rate(bench, put);
    }
    let pooled =
        fresh::puts(bench, BLOCKING_THREADS, SYNCED_KEYS, |key, value| engine.put(key, value))?;
    Ok(pooled.max(through_a_writer_thread(engine, bench)?))
}

fn through_a_writer_thread<E: Engine>(engine: &E, bench: Bench) -> Result<f64> {
    let (requests, inbox) = mpsc::channel::<(Vec<u8>, Vec<u8>, oneshot::Sender<()>)>();
    let write = move || -> Result<()> {
        while let Ok(first) = inbox.recv() {
            let batch = Vec::from_iter([first].into_iter().chain(inbox.try_iter()));
            engine.put_batch(batch.iter().map(|(key, value, _)| (&key[..], &value[..])))?;
            batch.into_iter().for_each(|(.., done)| _ = done.send(()));
        }
        Ok(())
    };
    let put = move |key: &[u8], value: &[u8]| {
        let (done, is_done) = oneshot::channel();
        let sent = requests.send((key.to_vec(), value.to_vec(), done));
        async { Ok(sent.and(Ok(is_done))?.await?) }
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(write);
        let rate = rate(bench, put);
        writer.join().expect("it does not panic").and(rate)
    })
}

fn rate(Bench { data, window, .. }: Bench, put: impl AsyncPut) -> Result<f64> {
    let keys = data.keys(0..SYNCED_KEYS as u64);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
    let done = Arc::new(AtomicU64::new(0));
    let spawn = |task: usize| {
        let record = |n: usize| (keys.get(n).to_vec(), data.value(n as u64).to_vec());
        let records = Vec::from_iter((task..SYNCED_KEYS).step_by(TASKS).map(record));
        let put = put.clone();
        let done = done.clone();
        async move {
            for (key, value) in records.iter().cycle() {
                put.put(key, value).await?;
                done.fetch_add(1, Relaxed);
            }
            anyhow::Ok(())
        }
    };
    let tasks = Vec::from_iter((0..TASKS).map(spawn));
    let tasks = Vec::from_iter(tasks.into_iter().map(|task| runtime.spawn(task)));
    std::thread::sleep(window / 4);
    let started = Instant::now();
    let before = done.load(Relaxed);
    std::thread::sleep(window);
    let rate = pace::per_second((done.load(Relaxed) - before) as usize, started);
    ensure!(!tasks.iter().any(|task| task.is_finished()), "a put has failed");
    Ok(rate)
}
