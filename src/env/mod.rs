//! Files, the clock, threads and budgets: the only contact with the outside.

pub(crate) mod cache;
pub(crate) mod clock;
pub(crate) mod cpu;
pub(crate) mod fs;
pub(crate) mod health;
pub(crate) mod lock;
pub(crate) mod memory;
pub(crate) mod meters;
pub(crate) mod parallel;
pub(crate) mod pool;
pub(crate) mod process;
pub(crate) mod sizes;
pub(crate) mod sync;
pub(crate) mod timekeeper;
