//! The names of a database's files.

use std::fmt::{self, Display};

use crate::format::number::{FileNumber, Level};

/// Every name that the engine gives a file. It touches no file with any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Name {
    Lock,
    Manifest,
    /// Holds disk space, which is given up when the disk is full.
    Reserve,
    Log(FileNumber),
    /// Commits that are in tables, and are kept for the change feed. It has the format of a log.
    Changes(FileNumber),
    /// The level is in the name so that repair can order tables without the manifest.
    Table(FileNumber, Level),
    /// Small tables of several keyspaces.
    Pack(FileNumber),
    Blob(FileNumber),
    /// The older part of a large manifest.
    Edits(FileNumber),
    /// A file that is still being written.
    Temp(FileNumber),
    /// The same in format 1. Other programs use such names too, so the name alone proves nothing.
    Format1Temp(FileNumber),
    /// In a backup repository.
    Object(ObjectId),
}

/// Tells an object of a backup repository from the others of its kind. Names sort as IDs do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectId {
    pub number: u64,
    /// Tells apart objects that share a number. It is 0 where none do.
    pub tag: u64,
}

impl ObjectId {
    fn parse(text: &str) -> Option<Self> {
        let (digits, tag) = text.split_once('-').unwrap_or((text, "0"));
        let number = digits.parse().ok().filter(|&number| number < 1 << 39)?;
        Some(Self { number, tag: u64::from_str_radix(tag, 16).ok()? })
    }
}

impl Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tag {
            0 => write!(f, "{:012}", self.number),
            tag => write!(f, "{:012}-{tag:016x}", self.number),
        }
    }
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let (stem, extension) = text.rsplit_once('.')?;
        let number = |digits: &str| digits.parse().ok().filter(|&n| n < 1 << 48).map(FileNumber);
        let name = match extension {
            "lock" => Self::Lock,
            "manifest" => Self::Manifest,
            "wal" => Self::Log(number(stem)?),
            "changes" => Self::Changes(number(stem)?),
            "object" => Self::Object(ObjectId::parse(stem)?),
            "blob" => Self::Blob(number(stem)?),
            "pack" => Self::Pack(number(stem)?),
            "edits" => Self::Edits(number(stem)?),
            "reserve" => Self::Reserve,
            "tmp" => match stem.strip_prefix("firndb-") {
                Some(digits) => Self::Temp(number(digits)?),
                None => Self::Format1Temp(number(stem)?),
            },
            "table" => {
                let (digits, level) = stem.split_once("-L")?;
                Self::Table(number(digits)?, Level(level.parse().ok()?).min(Level::BOTTOM))
            }
            _ => return None,
        };
        (name.to_string() == text).then_some(name)
    }

    pub fn number(self) -> Option<FileNumber> {
        match self {
            Self::Lock | Self::Manifest | Self::Reserve | Self::Object(_) => None,
            Self::Log(n) | Self::Table(n, _) | Self::Pack(n) | Self::Blob(n) => Some(n),
            Self::Changes(n) | Self::Edits(n) | Self::Temp(n) | Self::Format1Temp(n) => Some(n),
        }
    }

    pub fn holds_data(self) -> bool {
        use Name::{Blob, Edits, Log, Pack, Table};
        matches!(self, Log(_) | Table(..) | Pack(_) | Blob(_) | Edits(_))
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lock => f.write_str("firndb.lock"),
            Self::Manifest => f.write_str("firndb.manifest"),
            Self::Reserve => f.write_str("firndb.reserve"),
            Self::Log(number) => write!(f, "{:06}.wal", number.0),
            Self::Table(number, level) => write!(f, "{:06}-L{}.table", number.0, level.0),
            Self::Changes(number) => write!(f, "{:06}.changes", number.0),
            Self::Object(id) => write!(f, "{id}.object"),
            Self::Blob(number) => write!(f, "{:06}.blob", number.0),
            Self::Pack(number) => write!(f, "{:06}.pack", number.0),
            Self::Edits(number) => write!(f, "{:06}.edits", number.0),
            Self::Temp(number) => write!(f, "firndb-{:06}.tmp", number.0),
            Self::Format1Temp(number) => write!(f, "{:06}.tmp", number.0),
        }
    }
}
