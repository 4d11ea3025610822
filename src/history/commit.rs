//! A commit as the change feed shows it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use crate::engine::{Keyspaces, Load, Step, Tail};
use crate::env::clock::Timestamp;
use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::Decoder;
use crate::format::entry::{Entry, Kind};
use crate::format::number::{Position, Seq};
use crate::format::ops::{self, Code, Op};
use crate::version::catalog::KeyspaceInfo;
use crate::wal::Record;

/// Changes that took effect together. It stays readable for as long as it lives.
pub struct Commit {
    position: Seq,
    time: Timestamp,
    body: Body,
    scope: Scope,
}

enum Body {
    Ops(Box<[u8]>),
    Load(Box<Load>),
}

/// Which keyspaces there are, and which of them to show.
struct Scope {
    keyspaces: Arc<Keyspaces>,
    only: Option<Arc<BTreeSet<String>>>,
}

/// One operation of a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change<'a> {
    /// Its keyspace, with the options that it had after the commit.
    pub keyspace: &'a KeyspaceInfo,
    /// What was done there.
    pub operation: Operation<'a>,
}

/// What a [`Change`] does. Keys are encoded: [`Key::from_key_bytes`](crate::Key::from_key_bytes) reads
/// a typed one. Bytes are borrowed from the commit, unless that is a bulk load.
///
/// Nothing shows when an entry expires or passes a retention, or when a compaction filter changes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants say what their fields are")]
pub enum Operation<'a> {
    /// Sets a key's value, until `expiry` if there is one. Appends and bulk loads show as these.
    Put { key: Cow<'a, [u8]>, value: Cow<'a, [u8]>, expiry: Option<SystemTime> },
    /// Deletes a key, which need not have been there.
    Delete { key: Cow<'a, [u8]> },
    /// Applies an operand to the value that the key had at `time`.
    Merge { key: Cow<'a, [u8]>, operand: Cow<'a, [u8]>, time: SystemTime },
    /// Deletes the keys from `start` up to `end`, which is excluded, or else up to the last. Clearing
    /// a keyspace has an empty start and no end.
    DeleteRange { start: Cow<'a, [u8]>, end: Option<Cow<'a, [u8]>> },
    /// Creates the keyspace, or changes its options.
    Define,
    /// Removes the keyspace with all its entries.
    Drop,
}

impl Operation<'_> {
    /// The same with bytes of its own, to outlive its commit.
    pub fn into_owned(self) -> Operation<'static> {
        let own = |bytes: Cow<'_, [u8]>| Cow::Owned(bytes.into_owned());
        match self {
            Self::Put { key, value, expiry } => {
                Operation::Put { key: own(key), value: own(value), expiry }
            }
            Self::Delete { key } => Operation::Delete { key: own(key) },
            Self::Merge { key, operand, time } => {
                Operation::Merge { key: own(key), operand: own(operand), time }
            }
            Self::DeleteRange { start, end } => {
                Operation::DeleteRange { start: own(start), end: end.map(own) }
            }
            Self::Define => Operation::Define,
            Self::Drop => Operation::Drop,
        }
    }
}

impl Commit {
    /// Takes the commit that `tail` has found. `None` if it has nothing to show.
    #[inline(always)]
    pub(crate) fn next_of(
        tail: &mut Tail,
        only: Option<&Arc<BTreeSet<String>>>,
    ) -> Result<Option<Self>> {
        if !tail.has_times() {
            let why = "commits that release 0.1 has made cannot be read as changes";
            return Err(Error::new(ErrorKind::Gone, why));
        }
        let (step, keyspaces) = tail.take();
        let scope = Scope { keyspaces: keyspaces.clone(), only: only.cloned() };
        Ok(match step {
            Step::Logged(record) => scope.shows_any(&record).then(|| Self {
                position: record.last(),
                time: record.time.unwrap_or_default(),
                body: Body::Ops(record.ops.into()),
                scope,
            }),
            Step::Loaded(load) => {
                let is_shown = keyspaces.values().any(|info| scope.has(info));
                is_shown.then(|| Self {
                    position: load.position,
                    time: load.time,
                    body: Body::Load(load),
                    scope,
                })
            }
        })
    }

    /// A feed that starts after this goes on with the next commit.
    pub fn position(&self) -> Position {
        Position::of(self.position)
    }

    /// When it was made, by the database's clock and to the millisecond. In a burst of commits that
    /// only write keys, it may be up to 10 ms early.
    pub fn time(&self) -> SystemTime {
        self.time.into()
    }

    /// Its changes, in their order. Those of a bulk load are read from the disk as they are asked for,
    /// so only there can one be an error.
    #[inline]
    pub fn changes(&self) -> Changes<'_> {
        let source = match &self.body {
            Body::Ops(ops) => Source::Ops(Decoder(ops)),
            Body::Load(load) => Source::Load(Box::new(Parts {
                load: Some(load.rewound()),
                part: Vec::new(),
                offset: 0,
            })),
        };
        Changes { scope: &self.scope, source }
    }
}

impl Scope {
    #[inline]
    fn has(&self, keyspace: &KeyspaceInfo) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&keyspace.name))
    }

    #[inline]
    fn shows(&self, op: Op<'_>) -> bool {
        let is_chosen = || self.keyspaces.get(&op.space).is_none_or(|info| self.has(info));
        op.code != Code::Policy && (self.only.is_none() || is_chosen())
    }

    #[inline]
    fn shows_any(&self, record: &Record<'_>) -> bool {
        let are_all_shown = self.only.is_none() && !record.footprint.is_sweeping;
        !record.is_internal && (are_all_shown || ops::decode(record.ops).any(|op| self.shows(op)))
    }

    /// `op` is shown. `bytes` lends or copies a part of it.
    #[inline(always)]
    fn change<'a, 'o>(
        &'a self,
        op: Op<'o>,
        bytes: impl Fn(&'o [u8]) -> Cow<'a, [u8]>,
    ) -> Result<Change<'a>> {
        let unknown = || Error::new(ErrorKind::Corruption, "a commit names no known keyspace");
        let keyspace = self.keyspaces.get(&op.space).ok_or_else(unknown)?;
        let key = bytes(op.key);
        let Entry { kind, time, body, .. } = Entry::decode(op.body);
        let operation = match (op.code, kind) {
            (Code::Write, Kind::Delete) => Operation::Delete { key },
            (Code::Write, Kind::Operand) => Operation::Merge {
                key,
                operand: bytes(body),
                time: time.unwrap_or_default().into(),
            },
            (Code::Write, _) => {
                Operation::Put { key, value: bytes(body), expiry: time.map(Into::into) }
            }
            (Code::DeleteRange, _) => Operation::DeleteRange {
                start: key,
                end: (!op.body.is_empty()).then(|| bytes(op.body)),
            },
            (Code::Define, _) => Operation::Define,
            (Code::Drop, _) => Operation::Drop,
            (Code::Policy, _) => unreachable!("the feed does not show it"),
        };
        Ok(Change { keyspace, operation })
    }
}

/// The iterator of [`Commit::changes`].
pub struct Changes<'a> {
    scope: &'a Scope,
    source: Source<'a>,
}

enum Source<'a> {
    Ops(Decoder<'a>),
    Load(Box<Parts>),
}

/// A bulk load, a part at a time.
struct Parts {
    /// `None` after an error.
    load: Option<Load>,
    part: Vec<u8>,
    /// Of the next operation in `part`.
    offset: usize,
}

impl Parts {
    fn next(&mut self) -> Result<Option<Op<'_>>> {
        if self.offset == self.part.len() {
            let Some(mut load) = self.load.take() else { return Ok(None) };
            // The first part only restates the keyspace.
            if self.part.is_empty() {
                load.next_part()?;
            }
            let Some(part) = load.next_part()? else { return Ok(None) };
            part.clone_into(&mut self.part);
            self.offset = 0;
            self.load = Some(load);
        }
        let mut rest = Decoder(&self.part[self.offset..]);
        let op = Op::decode(&mut rest);
        self.offset = self.part.len() - rest.0.len();
        Ok(op)
    }
}

impl<'a> Iterator for Changes<'a> {
    type Item = Result<Change<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let scope = self.scope;
        match &mut self.source {
            Source::Ops(rest) => {
                let op = std::iter::from_fn(|| Op::decode(rest)).find(|&op| scope.shows(op))?;
                Some(scope.change(op, Cow::Borrowed))
            }
            Source::Load(parts) => {
                let op = parts.next().transpose()?;
                Some(op.and_then(|op| scope.change(op, |bytes| bytes.to_vec().into())))
            }
        }
    }
}

impl fmt::Debug for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Commit");
        fields
            .field("position", &self.position())
            .field("time", &self.time())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Changes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}
