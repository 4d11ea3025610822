//! Records, databases and gauges for the cases.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use firndb::{Db, Durability, Keyspace, Options};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub const MIB: usize = 1 << 20;

pub fn deferred() -> Options {
    Db::options().durability(Durability::Deferred)
}

pub fn keyspaces(db: &Db, count: u64) -> firndb::Result<Vec<Keyspace>> {
    (0..count).map(|n| db.keyspace(&format!("tenant {n}"))).collect()
}

/// Jumps about as `n` counts up, and never repeats.
pub fn scatter(n: u64) -> u64 {
    let spread = n.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (spread ^ spread >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}

pub fn key(n: u64) -> [u8; 8] {
    scatter(n).to_be_bytes()
}

/// JSON events of about 120 bytes, made ahead so that using one takes no time.
pub fn events() -> Vec<Vec<u8>> {
    let event = |n: u64| {
        let mut event = Vec::new();
        let time = 1_800_000_000_000 + 37 * n;
        let user = scatter(n) >> 44;
        let action = ["view", "click", "search", "purchase"][n as usize % 4];
        let page = scatter(n) % 5000;
        write!(event, r#"{{"time":{time},"user":{user},"action":"{action}","#).unwrap();
        write!(event, r#""page":"/products/{page}","agent":"mobile","signed_in":true}}"#).unwrap();
        event
    };
    (0..4099).map(event).collect()
}

/// Values that do not compress.
pub struct Noise(Vec<u8>);

impl Noise {
    pub fn new() -> Self {
        Self((0..1 << 14).flat_map(key).collect())
    }

    pub fn value(&self, n: u64, len: usize) -> &[u8] {
        &self.0[(scatter(n) >> 8) as usize % (self.0.len() - len)..][..len]
    }
}

/// The files in a folder, and their bytes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub files: usize,
    pub bytes: u64,
}

impl Usage {
    pub fn of(dir: &Path) -> Self {
        let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
        let lens = Vec::from_iter(entries.flat_map(|entry| entry.metadata()).map(|it| it.len()));
        Self { files: lens.len(), bytes: lens.iter().sum() }
    }

    /// The most that a look every 20 ms finds while `work` runs.
    pub fn peak_during<T>(dir: &Path, work: impl FnOnce() -> T) -> (Self, T) {
        let is_done = AtomicBool::new(false);
        let watch = || {
            let mut peak = Self::of(dir);
            while !is_done.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(20));
                let now = Self::of(dir);
                peak = Self { files: peak.files.max(now.files), bytes: peak.bytes.max(now.bytes) };
            }
            peak
        };
        std::thread::scope(|scope| {
            let watcher = scope.spawn(watch);
            let result = work();
            is_done.store(true, Relaxed);
            (watcher.join().unwrap(), result)
        })
    }
}

pub fn mib(bytes: u64) -> f64 {
    bytes as f64 / MIB as f64
}

pub fn median<T: PartialOrd + Copy>(samples: impl IntoIterator<Item = T>) -> T {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(|a, b| a.partial_cmp(b).unwrap());
    samples[samples.len() / 2]
}

/// Waits until a second passes in which nothing is written.
pub fn settle(db: &Db) -> firndb::Result<()> {
    loop {
        let before = db.stats()?.table_bytes_written;
        std::thread::sleep(Duration::from_secs(1));
        if db.stats()?.table_bytes_written == before {
            return Ok(());
        }
    }
}

/// Does `work` for each number, and returns the longest time that 16 in a row took. Reading the clock
/// for each would cost a tenth of a put.
pub fn slowest_of(
    numbers: Range<u64>,
    work: impl Fn(u64) -> firndb::Result<()>,
) -> firndb::Result<Duration> {
    let mut slowest = Duration::ZERO;
    let mut last = Instant::now();
    for n in numbers {
        work(n)?;
        if n % 16 == 15 {
            let former = std::mem::replace(&mut last, Instant::now());
            slowest = slowest.max(last - former);
        }
    }
    Ok(slowest)
}
