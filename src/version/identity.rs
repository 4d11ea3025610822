//! What tells a database from all others, its own copies included.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity(pub u128);

impl Identity {
    pub fn random() -> Self {
        // A forked child has its parent's keys for hashing.
        let occasion = (std::process::id(), SystemTime::now());
        let half = || u128::from(RandomState::new().hash_one(occasion));
        Self(half() << 64 | half())
    }
}
