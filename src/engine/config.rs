//! The choices that an open is made with.

use std::sync::Arc;

use crate::commit::Durability;
use crate::env::clock::{Clock, SystemClock};
use crate::env::fs::{FileSystem, OsFileSystem};
use crate::env::memory::SharedMemory;
use crate::format::operator::Operators;

#[derive(Clone)]
pub(crate) struct Config {
    pub durability: Durability,
    pub memory_limit: usize,
    /// If there is one, `memory_limit` is its.
    pub shared_memory: Option<SharedMemory>,
    pub read_only: bool,
    pub create: bool,
    pub map: bool,
    pub operators: Operators,
    pub clock: Arc<dyn Clock>,
    pub has_own_clock: bool,
    pub fs: Arc<dyn FileSystem>,
    /// Without threads, a run is repeatable: work is done only by the calls that need it.
    pub threads: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            memory_limit: 256 << 20,
            shared_memory: None,
            read_only: false,
            create: true,
            map: true,
            operators: Operators::default(),
            clock: Arc::new(SystemClock),
            has_own_clock: false,
            fs: Arc::new(OsFileSystem),
            threads: true,
        }
    }
}
