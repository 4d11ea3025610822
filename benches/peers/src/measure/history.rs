//! Rows for the change feed and for backups.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use firndb::{Db, Feed, Keyspace, Operation, Repository};

use super::fresh::Bench;
use super::load::entries;
use super::{pace, read, system};
use crate::data::Strings;
use crate::engines::{Engine, Mode, Reader};
use crate::job::History;

/// Names the folder in which this process is to be the writer.
const WRITER_VARIABLE: &str = "PEERS_WRITER";
const TIMED_COMMITS: usize = 300;
/// Between timed commits. No interval at which a reader looks is a multiple of it.
const PAUSE: Duration = Duration::from_micros(3700);
const PATIENCE: Duration = Duration::from_secs(300);

pub fn run<E: Engine>(bench: Bench, row: History) -> Result<f64> {
    let outer = bench.dir;
    let bench = Bench { dir: &outer.join("db"), ..bench };
    let repository = &outer.join("repository");
    match row {
        History::Feed => bench.with::<E>(Mode::KeepingLogs, read_feed),
        History::Latency => {
            bench.with::<E>(Mode::Deferred, |engine, _| latency(engine.as_firndb()?))
        }
        History::LatencyAcrossProcesses => {
            bench.with::<E>(Mode::Synced, |engine, _| engine.as_firndb().map(|_| 0.0))?;
            latency_across_processes(bench.dir)
        }
        History::ShippingShare => shipping_share::<E>(bench, repository),
        _ => {
            bench.with::<E>(Mode::Deferred, |engine, bench| backups(engine, bench, repository, row))
        }
    }
}

fn put_all(engine: &impl Engine, bench: Bench, keys: &Strings) -> Result<()> {
    entries(bench.data, keys, 0..keys.len()).try_for_each(|(key, value)| engine.put(key, value))
}

fn read_feed<E: Engine>(engine: &E, bench: Bench) -> Result<f64> {
    // An engine without the feature says so before the load.
    if let Err(error) = engine.read_changes(|_, _| {})
        && error.is::<crate::engines::Unsupported>()
    {
        return Err(error);
    }
    let keys = bench.data.keys(0..bench.data.records);
    put_all(engine, bench, &keys)?;
    system::settle(PATIENCE);
    let mut count = 0;
    let mut is_in_order = true;
    let started = Instant::now();
    engine.read_changes(|key, value| {
        read::touch(value);
        is_in_order &= key == keys.get(count);
        count += 1;
    })?;
    let rate = pace::per_second(count, started);
    ensure!(is_in_order && count == keys.len(), "the feed has {count} puts, or another order");
    Ok(rate)
}

/// Each value is the time just before its put.
fn write_timed_commits(keyspace: &Keyspace) -> Result<()> {
    for _ in 0..TIMED_COMMITS {
        thread::sleep(PAUSE);
        keyspace.put("time", UNIX_EPOCH.elapsed()?.as_nanos().to_le_bytes())?;
    }
    Ok(())
}

fn median_delay(feed: &mut Feed) -> Result<f64> {
    let mut delay = || {
        let commit = feed.wait(PATIENCE)?.context("no commit has come")?;
        let arrived = SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos();
        let change = commit.changes().next().context("the commit is empty")??;
        let Operation::Put { value, .. } = change.operation else { bail!("it is no put") };
        Ok((arrived - u128::from_le_bytes(value[..].try_into()?)) as f64 / 1e6)
    };
    let delays = (0..TIMED_COMMITS).map(|_| delay()).collect::<Result<Vec<_>>>()?;
    crate::results::median(delays).context("no figures")
}

fn latency(db: &Db) -> Result<f64> {
    let keyspace = db.keyspace("data")?;
    let mut feed = db.changes()?;
    thread::scope(|scope| {
        scope.spawn(|| write_timed_commits(&keyspace));
        median_delay(&mut feed)
    })
}

fn latency_across_processes(dir: &Path) -> Result<f64> {
    let mut feed = Db::options().read_only(true).open(dir)?.changes()?;
    let mut writer =
        Command::new("/proc/self/exe").env(WRITER_VARIABLE, dir).stdout(Stdio::null()).spawn()?;
    let delay = median_delay(&mut feed);
    ensure!(writer.wait()?.success(), "the writer has failed");
    delay
}

/// Does not return in the process that [`latency_across_processes`] starts.
pub fn write_if_asked() -> Result<()> {
    let Some(dir) = std::env::var_os(WRITER_VARIABLE) else { return Ok(()) };
    write_timed_commits(&Db::open(dir)?.keyspace("data")?)?;
    std::process::exit(0);
}

/// The database is at rest and in the page cache. A restore finds the repository evicted from that.
fn backups<E: Engine>(engine: &E, bench: Bench, repository: &Path, row: History) -> Result<f64> {
    // An engine without the feature says so before the load.
    engine.back_up(&repository.with_extension("trial"))?;
    let keys = bench.data.keys(0..bench.data.records);
    for first in (0..keys.len()).step_by(1000) {
        engine.put_batch(entries(bench.data, &keys, first..first + 1000))?;
    }
    // This has each engine flush.
    engine.checkpoint(&repository.with_extension("checkpoint"))?;
    std::fs::remove_dir_all(repository.with_extension("checkpoint"))?;
    system::settle(PATIENCE);
    system::sync_files(bench.dir)?;

    let restored = repository.with_extension("restored");
    let back_up = || timed(|| engine.back_up(repository));
    let restore =
        || timed(|| E::restore(repository, &restored).and_then(|()| system::sync_files(&restored)));
    let figure = match row {
        History::Backup => return back_up(),
        History::IncrementalBackup => {
            back_up()?;
            let mut changed = entries(bench.data, &keys, 0..keys.len()).step_by(100);
            changed.try_for_each(|(key, value)| engine.put(key, value))?;
            return back_up();
        }
        History::Restore => {
            back_up().and_then(|_| system::evict(repository)).and_then(|()| restore())?
        }
        _ => peak_heap_growth(|| back_up().and_then(|_| restore()))?,
    };
    let copy = E::open(&restored, Mode::Deferred)?;
    for record in (0..keys.len()).step_by(997) {
        let check = |value: &[u8]| bench.data.check(record as u64, value);
        copy.reader()?.get(keys.get(record), check)?.context("the restore lacks a record")??;
    }
    copy.close().map(|()| figure)
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| pace::millis(started))
}

fn peak_heap_growth(work: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let before = system::heap_mib()?;
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peak = before;
            while !is_over.load(Relaxed) {
                peak = peak.max(system::heap_mib()?);
                thread::sleep(Duration::from_millis(2));
            }
            Ok(peak - before)
        });
        let done = work();
        is_over.store(true, Relaxed);
        done.and(watcher.join().expect("it does not panic"))
    })
}

/// With the backup on, the clock runs until the repository has the last put.
fn shipping_share<E: Engine>(bench: Bench, repository: &Path) -> Result<f64> {
    let keys = bench.data.keys(0..bench.data.records);
    let load = |name: &str, repository: Option<Repository>| {
        Bench { dir: &bench.dir.join(name), ..bench }.with::<E>(Mode::Deferred, |engine, bench| {
            let db = engine.as_firndb()?;
            let await_backup = || repository.iter().try_for_each(|_| db.sync_backup(PATIENCE));
            repository.iter().try_for_each(|it| db.back_up_continuously(it))?;
            await_backup()?;
            timed(|| put_all(engine, bench, &keys).and_then(|()| Ok(await_backup()?)))
        })
    };
    Ok(load("plain", None)? / load("shipped", Some(Repository::open(repository)?))?)
}
