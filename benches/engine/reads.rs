//! Reads: each convenient form beside the lending one.

use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use firndb::{Cursor, Db, Iter, KeyType};

use crate::data::{Loaded, SIZES, scattered, time};

fn by_cursor(mut cursor: Cursor, from: u64, count: usize) {
    cursor.seek(from.to_be_bytes()).unwrap();
    for _ in 0..count {
        black_box(cursor.entry());
        cursor.next().unwrap();
    }
}

fn by_iterator<K: KeyType>(iter: Iter<K>, count: usize) {
    iter.take(count).for_each(|entry| drop(black_box(entry.unwrap())));
}

pub fn all(c: &mut Criterion) {
    for size in SIZES {
        let data = Loaded::lazy(size, |_| {});
        let mut key = scattered(size);
        time!(
            c,
            "get_with",
            size,
            data,
            data.raw.get_with(key().to_be_bytes(), <[u8]>::len).unwrap()
        );
        time!(c, "get", size, data, data.raw.get(key().to_be_bytes()).unwrap());
        time!(c, "get typed", size, data, data.typed.get(key()).unwrap());
        time!(
            c,
            "get in a new snapshot",
            size,
            data,
            data.db.snapshot().get(&data.typed, key()).unwrap()
        );
        time!(
            c,
            "get_many of 100",
            size,
            data,
            data.typed.get_many((0..100).map(|_| key())).unwrap()
        );
        time!(c, "page of 20", size, data, by_iterator(data.typed.iter().after(key()), 20));
        time!(c, "estimate", size, data, data.typed.estimate(key()..).unwrap());
        time!(c, "stats", size, data, data.db.stats().unwrap());
        time!(c, "contains", size, data, data.typed.contains(key()).unwrap());
        time!(c, "first", size, data, data.typed.first().unwrap());
        time!(
            c,
            "wait_after",
            size,
            data,
            data.typed.wait_after(key() / 2, Duration::ZERO).unwrap()
        );

        time!(c, "20 by cursor", size, data, by_cursor(data.raw.cursor(), key(), 20));
        time!(
            c,
            "20 by iterator",
            size,
            data,
            by_iterator(data.raw.range(key().to_be_bytes()..), 20)
        );
        time!(c, "1000 by cursor", size, data, by_cursor(data.raw.cursor(), key() / 1000, 1000));
        time!(c, "1000 by iterator", size, data, {
            by_iterator(data.raw.range((key() / 1000).to_be_bytes()..), 1000)
        });
        time!(
            c,
            "1000 by typed iterator",
            size,
            data,
            by_iterator(data.typed.range(key() / 1000..), 1000)
        );
        time!(c, "1000 in a transaction", size, data, {
            by_iterator(data.db.transaction().range(&data.typed, key() / 1000..), 1000)
        });
        time!(
            c,
            "1000 keys",
            size,
            data,
            data.typed.range(key() / 1000..).keys().take(1000).count()
        );

        time!(c, "stats", size, data, data.db.stats().unwrap());
        time!(
            c,
            "read-only open",
            size,
            data,
            Db::options().read_only(true).open(&data.dir).unwrap()
        );
        time!(
            c,
            "checkpoint",
            size,
            data,
            data.db.checkpoint(tempfile::tempdir().unwrap()).unwrap()
        );
        time!(c, "verify", size, data, Db::verify(&data.dir).unwrap());
    }
}
