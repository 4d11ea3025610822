//! Times each public call through each of its forms, at a small and a large size.

mod cliffs;
mod data;
mod reads;
mod writes;

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};

fn config() -> Criterion {
    let warm_up = Duration::from_millis(100);
    let measure = Duration::from_millis(400);
    Criterion::default()
        .warm_up_time(warm_up)
        .measurement_time(measure)
        .sample_size(10)
        .nresamples(1001)
}

criterion_group! {
    name = benches;
    config = config();
    targets = reads::all, writes::all, cliffs::all
}
criterion_main!(benches);
