//! The engine on the real operating system, through its public API.
//!
//! Ignored tests say in their names why: `long_*` take minutes, `huge_*` take gigabytes,
//! `needs_root_*` mount file systems, `needs_weed_*` start SeaweedFS, and
//! `rewrite_*` changes the checked-in fixture.

mod api;
mod backups;
mod bad_input;
mod batches;
#[cfg(target_os = "linux")]
mod budgets;
mod cache;
mod clock;
mod close;
mod concurrency;
mod copies;
mod erasure;
mod feed;
mod files;
mod folder;
mod followers;
#[cfg(target_os = "linux")]
mod fork;
mod frozen;
#[cfg(target_os = "linux")]
mod full_disk;
#[cfg(target_os = "linux")]
mod hardened;
mod healing;
mod ids;
mod kill;
mod large;
mod ledger;
#[path = "../limit/mod.rs"]
mod limit;
mod merge;
mod process;
mod readers;
#[path = "../runner/mod.rs"]
mod runner;
#[cfg(feature = "object-store")]
mod s3;
mod scans;
mod shared_work;
mod sizes;
mod space;
mod support;
mod tenants;
mod transactions;
