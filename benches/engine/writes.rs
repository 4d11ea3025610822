//! Deferred writes of each kind, each on a fresh database.

use std::time::Duration;

use criterion::Criterion;
use firndb::{Keyspace, Uid64};

use crate::data::{Loaded, SIZES, scattered, time, value};

/// Like `time!`, on a database of its own.
macro_rules! time_alone {
    ($criterion:ident, $name:literal, $size:expr, $data:ident, $body:expr) => {{
        let $data = Loaded::lazy($size, |_| {});
        time!($criterion, $name, $size, $data, $body);
    }};
}

pub fn all(c: &mut Criterion) {
    let event = value(1);
    let large = value(1).repeat(140);
    let hour = Duration::from_secs(3600);
    for size in SIZES {
        let mut key = scattered(size);
        time_alone!(c, "put", size, data, data.raw.put(key().to_be_bytes(), &event).unwrap());
        time_alone!(c, "put typed", size, data, data.typed.put(key(), &event).unwrap());
        time_alone!(
            c,
            "put_expiring",
            size,
            data,
            data.typed.put_expiring(key(), &event, hour).unwrap()
        );
        time_alone!(c, "put_async", size, data, {
            pollster::block_on(data.typed.put_async(key(), &event)).unwrap()
        });
        time_alone!(c, "transaction of 100 savepoints, half undone", size, data, {
            let mut tx = data.db.transaction();
            for n in 0..100 {
                let _ = tx.savepoint(|tx| {
                    tx.put(&data.typed, key(), &event);
                    if n % 2 == 0 { Ok(()) } else { Err(()) }
                });
            }
            tx.commit().unwrap();
        });
        time_alone!(c, "put of 16 KiB", size, data, data.typed.put(key(), &large).unwrap());
        time_alone!(c, "delete", size, data, data.typed.delete(key()).unwrap());
        time_alone!(c, "set_expiry", size, data, data.typed.set_expiry(key(), hour).unwrap());
        time_alone!(c, "increment", size, data, data.typed.increment(size + key(), 1).unwrap());
        time_alone!(c, "compare_and_swap", size, data, {
            data.typed.compare_and_swap(size + key(), None, Some(&event)).unwrap()
        });
        time_alone!(c, "delete_range of 10", size, data, {
            let start = key();
            data.typed.delete_range(start..start + 10).unwrap();
        });
        time_alone!(c, "batch of 100", size, data, {
            let mut batch = data.db.batch();
            (0..100).for_each(|_| batch.put(&data.typed, key(), &event));
            batch.commit().unwrap();
        });
        time_alone!(c, "transaction of a get and a put", size, data, {
            let from = key();
            let to = key();
            let moved = data.db.transact(|tx| {
                let value = tx.get(&data.typed, from)?.unwrap_or_default();
                tx.put(&data.typed, to, value);
                Ok(())
            });
            moved.unwrap();
        });
        time_alone!(c, "create, clear and drop a keyspace", size, data, {
            data.db.keyspace("brief").unwrap().clear().unwrap();
            data.db.drop_keyspace("brief").unwrap()
        });
        c.bench_function(&format!("bulk_load/{size}"), |bencher| {
            let data = Loaded::new(0);
            bencher.iter(|| {
                let mut load = data.typed.bulk_load().unwrap();
                (0..size).for_each(|n| load.put(n, &event).unwrap());
                load.commit().unwrap();
            });
        });
        ids(c, size, &event);
    }
}

/// On a queue that starts with `size` entries.
fn ids(c: &mut Criterion, size: u64, event: &[u8]) {
    let mut time = |name: &str, call: &dyn Fn(&Keyspace<Uid64>)| {
        let queue = std::cell::LazyCell::new(|| {
            let data = Loaded::new(0);
            let queue = data.db.typed_keyspace::<Uid64>("queue").unwrap();
            (0..size).for_each(|_| _ = queue.append(event).unwrap());
            (queue, data)
        });
        c.bench_function(&format!("{name}/{size}"), |bencher| {
            let queue = &queue.0;
            bencher.iter(|| call(queue));
        });
    };
    time("append", &|queue| _ = queue.append(event).unwrap());
    time("append_many of 100", &|queue| drop(queue.append_many([event; 100]).unwrap()));
    time("append and pop_first", &|queue| {
        queue.append(event).unwrap();
        queue.pop_first().unwrap();
    });
}
