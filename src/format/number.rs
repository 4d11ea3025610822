//! The engine's counters, each with a type of its own.

/// The position of one operation in the order of all commits. The first operation is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seq(pub u64);

impl Seq {
    /// Later than every operation. Stored numbers must be below it, so sums cannot overflow.
    pub const MAX: Self = Self(1 << 62);

    pub fn plus(self, operations: usize) -> Self {
        Self(self.0 + operations as u64)
    }

    /// The one before. That of 0 is 0.
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// A place in the order of a database's commits. It rises with each, by any amount.
///
/// It converts to and from `u64`, to be stored outside the database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct Position(u64);

impl Position {
    /// Before the first commit.
    pub const START: Self = Self(0);

    pub(crate) fn of(seq: Seq) -> Self {
        Self(seq.0)
    }

    pub(crate) fn seq(self) -> Seq {
        Seq(self.0)
    }
}

impl From<u64> for Position {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Position> for u64 {
    fn from(position: Position) -> Self {
        position.0
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// Names a file, and seeds its checksums. Numbers only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileNumber(pub u64);

/// Stands for a keyspace in files and memtables. A dropped keyspace's ID is never used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyspaceId(pub u32);

/// A table's depth in its keyspace. For any key, a smaller level holds a newer entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Level(pub u8);

impl Level {
    /// The only level that may hold several runs.
    pub const TOP: Self = Self(0);
    /// Where data comes to rest. Deeper levels are the quarantine, for damaged tables.
    pub const BOTTOM: Self = Self(7);
}

/// The time and sequence fields of a Uid64 as one counter: `Unix milliseconds << 12 | sequence`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub u64);

impl Tick {
    pub const PER_MILLISECOND: u64 = 4096;

    pub fn first_of(unix_millis: u64) -> Self {
        Self(unix_millis * Self::PER_MILLISECOND)
    }

    pub fn unix_millis(self) -> u64 {
        self.0 / Self::PER_MILLISECOND
    }

    pub fn plus(self, ticks: u64) -> Self {
        Self(self.0 + ticks)
    }

    /// This tick if it starts a millisecond, or else the start of the next.
    pub fn rounded_up(self) -> Self {
        Self(self.0.next_multiple_of(Self::PER_MILLISECOND))
    }
}

/// Counts the versions of one open database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(pub u64);
