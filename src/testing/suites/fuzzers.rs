//! The fuzz targets on random input, so that they keep working between fuzzing runs.

use crate::testing::fuzz;

fn feed(target: fn(&[u8]), inputs: u64, max_len: usize) {
    for seed in 0..inputs {
        let mut rng = fastrand::Rng::with_seed(seed);
        let input: Vec<_> = (0..rng.usize(..max_len)).map(|_| rng.u8(..)).collect();
        super::naming(seed, || target(&input));
    }
}

#[test]
fn history() {
    feed(fuzz::history, 60, 2000);
}

/// Short inputs stay within the first steps of a database's life.
#[test]
fn short_histories() {
    let found_by_fuzzing: [&[u8]; 2] = [
        b"\x6b\x03\x01\x1f\x1f\x0a\x6b\x6b\x35\xff\xff\xff\x1e\xff\x1e\x1e\x00",
        b"\xff\x0a\xff\x0a\xff\x0a\xcb\xff\x00\xff\xdd\xff\xff\x35\x9d",
    ];
    found_by_fuzzing.into_iter().for_each(fuzz::history);
    feed(fuzz::history, 1000, 32);
}

#[test]
fn files() {
    feed(fuzz::files, 1000, 40);
}

#[test]
fn parsers() {
    feed(fuzz::parsers, 5000, 40);
}

#[test]
#[ignore = "takes a minute"]
fn long() {
    let histories = 1000;
    let forgeries = 50_000;
    feed(fuzz::history, histories, 2000);
    feed(fuzz::files, forgeries, 24);
    super::report(format_args!("{histories} histories with faults, {forgeries} forgeries"));
}
