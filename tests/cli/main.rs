//! Drives the built `firndb` command as a user would, and checks its work through the library.

mod delete;
mod dumps;
mod export;
#[cfg(target_os = "linux")]
mod files;
mod history;
mod ids;
mod import;
mod maintenance;
mod records;
mod scan;
mod streams;
mod tables;
mod tool;
mod urls;
