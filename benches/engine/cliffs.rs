//! States in which other engines become slow, each at a mild and a severe size.

use criterion::Criterion;

use crate::data::{Loaded, scatter, scattered, time, value};

const KEYS: u64 = 200_000;

pub fn all(c: &mut Criterion) {
    let event = value(1);
    let mut key = scattered(KEYS);
    for count in [10, 10_000] {
        let data = Loaded::lazy(KEYS, move |data| {
            let starts = (0..count).map(|n| scatter(n, KEYS));
            starts.for_each(|start| data.typed.delete_range(start..start + 10).unwrap());
        });
        time!(c, "get after range deletes", count, data, data.typed.get(key()).unwrap());
        time!(c, "20 after range deletes", count, data, data.typed.range(key()..).take(20).count());
    }
    for count in [1_000, 1_000_000] {
        let data = Loaded::lazy(10, move |data| {
            (0..count).for_each(|n| data.typed.put(5, value(n)).unwrap())
        });
        time!(c, "get of a key with versions", count, data, data.typed.get(5).unwrap());
        time!(c, "scan of 10 past versions", count, data, data.typed.iter().count());

        let data = Loaded::lazy(0, move |data| {
            (0..count).for_each(|_| data.typed.increment(5, 1).unwrap())
        });
        time!(c, "get of a key with merges", count, data, data.typed.counter(5).unwrap());

        let data = Loaded::lazy(count + 1, move |data| {
            (0..count).for_each(|n| data.typed.delete(n).unwrap())
        });
        time!(c, "first after deletes", count, data, data.typed.first().unwrap());

        c.bench_function(&format!("get in a snapshot held over puts/{count}"), |bencher| {
            let data = Loaded::new(1000);
            let snapshot = data.db.snapshot();
            (0..count).for_each(|n| data.typed.put(n % 1000, &event).unwrap());
            bencher.iter(|| snapshot.get(&data.typed, key() % 1000).unwrap());
        });
    }
    for count in [1, 1000] {
        let spaces = std::cell::LazyCell::new(|| {
            let data = Loaded::new(0);
            let spaces: Vec<_> = (0..count)
                .map(|n| data.db.typed_keyspace::<u64>(&n.to_string()).unwrap())
                .collect();
            (0..1_000_000).for_each(|n| spaces[n % count].put(key_of(n), value(n as u64)).unwrap());
            (spaces, data)
        });
        let mut next = scattered(1_000_000);
        let mut pick = || next() as usize;
        time!(c, "get among keyspaces", count, spaces, {
            let n = pick();
            spaces.0[n % count].get(key_of(n)).unwrap()
        });
        c.bench_function(&format!("100,000 puts and a flush among keyspaces/{count}"), |bencher| {
            let (spaces, data) = &*spaces;
            bencher.iter(|| {
                (0..100_000).for_each(|n| spaces[n % count].put(key_of(n), &event).unwrap());
                data.db.flush().unwrap();
            });
        });
    }
}

fn key_of(n: usize) -> u64 {
    scatter(n as u64, 1 << 40)
}
