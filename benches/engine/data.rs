//! The databases that the benchmarks run on. Each is made only if a benchmark that is run needs it.

use std::cell::LazyCell;

use firndb::{COUNTER, Db, Durability, Keyspace, KeyspaceOptions};
use tempfile::TempDir;

pub const SIZES: [u64; 2] = [1_000, 1_000_000];

/// A JSON event of about 120 bytes.
pub fn value(n: u64) -> Vec<u8> {
    let user = scatter(n, 1 << 20);
    let action = ["view", "click", "search", "purchase"][n as usize % 4];
    let time = 1_800_000_000_000 + 37 * n;
    let page = scatter(n, 5000);
    format!(
        r#"{{"time":{time},"user":{user},"action":"{action}","page":"/products/{page}","agent":"mobile","signed_in":true}}"#
    )
    .into()
}

/// A number below `count` that jumps about as `n` counts up.
pub fn scatter(n: u64, count: u64) -> u64 {
    (n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 24) % count
}

/// Gives the next scattered number below `count` at each call.
pub fn scattered(count: u64) -> impl FnMut() -> u64 {
    let mut n = 0;
    move || {
        n += 1;
        scatter(n, count)
    }
}

/// One keyspace with the keys from 0 up, in tables, as typed and as raw keys.
pub struct Loaded {
    pub typed: Keyspace<u64>,
    pub raw: Keyspace,
    pub db: Db,
    pub dir: TempDir,
}

pub type Lazy = LazyCell<Loaded, Box<dyn FnOnce() -> Loaded>>;

impl Loaded {
    pub fn new(count: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::options().durability(Durability::Deferred).open(&dir).unwrap();
        let typed =
            db.keyspace_with("data", KeyspaceOptions::new().merge_operator(COUNTER)).unwrap();
        let mut load = typed.bulk_load().unwrap();
        (0..count).for_each(|n| load.put(n, value(n)).unwrap());
        load.commit().unwrap();
        Self { typed, raw: db.raw_view("data").unwrap(), db, dir }
    }

    /// Loads `count` keys and runs `prepare`, at the first use.
    pub fn lazy(count: u64, prepare: impl FnOnce(&Self) + 'static) -> Lazy {
        LazyCell::new(Box::new(move || {
            let loaded = Self::new(count);
            prepare(&loaded);
            loaded
        }))
    }
}

/// Registers `$body` as the benchmark `$name/$size`. `$data` is loaded before the clock starts.
macro_rules! time {
    ($criterion:ident, $name:literal, $size:expr, $data:ident, $body:expr) => {
        $criterion.bench_function(&format!("{}/{}", $name, $size), |bencher| {
            let $data = &*$data;
            bencher.iter(|| $body)
        })
    };
}
pub(crate) use time;
