//! Who has asked for logs to be kept after their flush, and how much of them may be.
//!
//! It changes by commits, as the keyspaces do, so a consumer can move along with its own writes.

use std::sync::Arc;

use immutable_chunkmap::map::Map;

use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::{Decoder, Encode};
use crate::format::number::Seq;

const DEFAULT_LIMIT: u64 = 1 << 30;
const MAX_CONSUMERS: usize = 1000;
const MAX_NAME_LEN: usize = 255;

#[derive(Clone)]
pub(crate) struct HistoryPolicy {
    /// The most bytes that kept logs may take.
    pub limit: u64,
    /// Logs are kept up to the limit even if no consumer wants them.
    pub keeps_all: bool,
    consumers: Map<Arc<str>, Claim, 16>,
}

/// A named consumer's claim on the commits after `position`.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub position: Seq,
    /// If not, `position` is where the database stood when the consumer was made.
    pub has_advanced: bool,
}

/// One change to a [`HistoryPolicy`]. The first three concern one consumer.
#[derive(Clone, Copy)]
pub(crate) enum Amendment {
    Register(Seq),
    /// A consumer never moves back.
    Advance(Seq),
    Release,
    Limit(u64),
    KeepAll(bool),
}

impl Amendment {
    pub fn encode(self) -> Vec<u8> {
        let (tag, number) = match self {
            Self::Register(position) => (0, position.0),
            Self::Advance(position) => (1, position.0),
            Self::Release => (2, 0),
            Self::Limit(bytes) => (3, bytes),
            Self::KeepAll(keeps_all) => (4, keeps_all.into()),
        };
        let mut out = vec![tag];
        out.varint(number);
        out
    }

    pub fn decode(mut input: Decoder<'_>) -> Option<Self> {
        Some(match input.byte()? {
            0 => Self::Register(input.seq()?),
            1 => Self::Advance(input.seq()?),
            2 => Self::Release,
            3 => Self::Limit(input.varint()?),
            4 => Self::KeepAll(input.byte()? != 0),
            _ => return None,
        })
    }
}

impl Default for HistoryPolicy {
    fn default() -> Self {
        Self { limit: DEFAULT_LIMIT, keeps_all: false, consumers: Map::new() }
    }
}

impl HistoryPolicy {
    pub fn consumers(&self) -> impl Iterator<Item = (&str, Claim)> {
        self.consumers.into_iter().map(|(name, claim)| (&**name, *claim))
    }

    pub fn consumer(&self, name: &str) -> Result<Claim> {
        let missing = || Error::new(ErrorKind::NotFound, format!("there is no consumer {name:?}"));
        self.consumers.get(name).copied().ok_or_else(missing)
    }

    /// Whether `amendment` may follow the operation `last`.
    pub fn admit(&self, name: &str, amendment: Amendment, last: Seq) -> Result<()> {
        match amendment {
            Amendment::Register(_) if !(1..=MAX_NAME_LEN).contains(&name.len()) => {
                let len = name.len();
                Err(Error::invalid(format!(
                    "a consumer's name must have 1 to 255 bytes, not {len}"
                )))
            }
            Amendment::Register(_) if self.consumers.len() >= MAX_CONSUMERS => {
                Err(Error::invalid(format!("a database has at most {MAX_CONSUMERS} consumers")))
            }
            Amendment::Advance(position) if position > last => Err(ahead(position, last)),
            Amendment::Advance(_) => self.consumer(name).map(drop),
            _ => Ok(()),
        }
    }

    pub fn amend(&mut self, name: &str, amendment: Amendment) {
        match amendment {
            Amendment::Register(position) => {
                self.consumers.insert_cow(name.into(), Claim { position, has_advanced: false });
            }
            Amendment::Advance(position) => {
                if let Some(claim) = self.consumers.get_mut_cow(name) {
                    *claim = Claim { position: position.max(claim.position), has_advanced: true };
                }
            }
            Amendment::Release => drop(self.consumers.remove_cow(name)),
            Amendment::Limit(bytes) => self.limit = bytes,
            Amendment::KeepAll(keeps_all) => self.keeps_all = keeps_all,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.limit);
        out.push(self.keeps_all.into());
        out.list(Vec::from_iter(self.consumers()).into_iter(), |(name, claim), out| {
            out.sized(name.as_bytes());
            out.varint(claim.position.0);
            out.push(claim.has_advanced.into());
        });
    }

    pub fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let limit = input.varint()?;
        let keeps_all = input.byte()? != 0;
        let consumers = input.list(|input| {
            let name = Arc::from(input.text()?);
            Some((name, Claim { position: input.seq()?, has_advanced: input.byte()? != 0 }))
        })?;
        Some(Self { limit, keeps_all, consumers: consumers.into_iter().collect() })
    }
}

pub(crate) fn ahead(position: Seq, last: Seq) -> Error {
    Error::invalid(format!(
        "position {} is ahead of the database, which is at {}",
        position.0, last.0
    ))
}
