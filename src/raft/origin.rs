//! Tells the process that opened the storage from its forked children.
//!
//! A child has none of the storage's threads, and any lock that they held stays held. So it must
//! be refused before it waits for either.

use std::{io, process};

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        Self(process::id())
    }

    pub fn is_forked(self) -> bool {
        self.0 != process::id()
    }

    /// Fails in a forked child of that process.
    pub fn check(self) -> io::Result<()> {
        if self.is_forked() {
            let why =
                "the Raft storage was opened before a fork: drop its handles and open it again";
            return Err(io::Error::other(why));
        }
        Ok(())
    }
}
