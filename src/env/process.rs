//! Tells the process that opened a database from its forked children.
//!
//! A child has a copy of every handle, but none of the threads, and locks that they held stay held.
//! It also shares the parent's files. So it must neither use a database nor clean up after one.

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        Self(std::process::id())
    }

    /// Whether the caller is a forked child of that process.
    #[inline]
    pub fn is_forked(self) -> bool {
        self.0 != std::process::id()
    }
}
