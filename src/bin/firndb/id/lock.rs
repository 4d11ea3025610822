//! The lock that all runs of `id new` on a machine take in turn.
//!
//! On Unix it is an advisory lock on the root folder. Every user can take it, nobody can delete or
//! replace it, it does not depend on the environment, and it ends with its process.

use std::fs::File;
use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};

/// How long a holder may show no progress.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many times that long a run waits for its turn among others that do.
const MAX_ROUNDS: u32 = 60;

/// Holds the lock until the result drops. `progress` gives a value that changes with each turn.
pub fn acquire<T: PartialEq>(progress: impl Fn() -> T) -> Result<File> {
    let lock = || wait_for(open()?, PATIENCE, progress);
    lock().context("cannot take the lock that keeps IDs unique on this machine")
}

#[cfg(unix)]
fn open() -> io::Result<File> {
    File::open("/")
}

#[cfg(not(unix))]
fn open() -> io::Result<File> {
    let path = super::ledger::path().with_extension("lock");
    File::create_new(&path).or_else(|_| File::open(&path))
}

fn wait_for<T: PartialEq>(
    file: File,
    patience: Duration,
    progress: impl Fn() -> T,
) -> Result<File> {
    if file.try_lock().is_ok() {
        return Ok(file);
    }
    // The system's wait has no limit, so it is left to a thread that can be abandoned.
    let (sender, locked) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(file.lock().map(|()| file))))?;
    for _ in 0..MAX_ROUNDS {
        let before = progress();
        if let Ok(file) = locked.recv_timeout(patience) {
            return Ok(file?);
        }
        if progress() == before {
            break;
        }
    }
    bail!("another process keeps it, such as a `firndb id new` that was suspended")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_that_never_lets_go_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let open = || File::open(&file).unwrap();
        let patience = Duration::from_millis(1);
        let _held = wait_for(open(), patience, || ()).unwrap();
        assert!(wait_for(open(), patience, || ()).is_err());
        assert!(wait_for(open(), patience, std::time::Instant::now).is_err());
    }
}
