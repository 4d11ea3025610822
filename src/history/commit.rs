//! A commit as the change feed shows it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use crate::engine::{Keyspaces, Load, Step, Tail};
use crate::env::clock::Timestamp;
use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::Decoder;
use crate::format::entry::{Entry, Kind};
use crate::format::number::{Position, Seq};
use crate::format::ops::{self, Code, Op};
use crate::version::catalog::KeyspaceInfo;

/// Changes that took effect together. It stays readable for as long as it lives.
pub struct Commit {
    position: Seq,
    time: Timestamp,
    body: Body,
    scope: Scope,
}

enum Body {
    Ops(Bytes),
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
    pub operation: Operation,
}

/// What a [`Change`] does. Keys are encoded: [`Key::from_key_bytes`](crate::Key::from_key_bytes) reads
/// a typed one.
///
/// Nothing shows when an entry expires or passes a retention, or when a compaction filter changes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants say what their fields are")]
pub enum Operation {
    /// Sets a key's value, until `expiry` if there is one. Appends and bulk loads show as these.
    Put { key: Bytes, value: Bytes, expiry: Option<SystemTime> },
    /// Deletes a key, which need not have been there.
    Delete { key: Bytes },
    /// Applies an operand to the value that the key had at `time`.
    Merge { key: Bytes, operand: Bytes, time: SystemTime },
    /// Deletes the keys from `start` up to `end`, which is excluded, or else up to the last. Clearing
    /// a keyspace has an empty start and no end.
    DeleteRange { start: Bytes, end: Option<Bytes> },
    /// Creates the keyspace, or changes its options.
    Define,
    /// Removes the keyspace with all its entries.
    Drop,
}

impl Commit {
    /// Takes the commit that `tail` has found. `None` if it has nothing to show.
    #[inline]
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
            Step::Logged(record) => {
                let is_shown =
                    !record.is_internal && ops::decode(record.ops).any(|op| scope.shows(op));
                is_shown.then(|| Self {
                    position: record.last(),
                    time: record.time.unwrap_or_default(),
                    body: Body::Ops(Bytes::copy_from_slice(record.ops)),
                    scope,
                })
            }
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
        let (ops, load) = match &self.body {
            Body::Ops(ops) => (ops.clone(), None),
            Body::Load(load) => (Bytes::new(), Some(Box::new(load.rewound()))),
        };
        Changes { scope: &self.scope, ops, offset: 0, load }
    }
}

impl Scope {
    #[inline]
    fn has(&self, keyspace: &KeyspaceInfo) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&keyspace.name))
    }

    #[inline]
    fn shows(&self, op: Op<'_>) -> bool {
        op.code != Code::Policy && self.keyspaces.get(&op.space).is_none_or(|info| self.has(info))
    }
}

/// The iterator of [`Commit::changes`].
pub struct Changes<'a> {
    scope: &'a Scope,
    ops: Bytes,
    /// Of the next operation in `ops`.
    offset: usize,
    /// Where more operations come from.
    load: Option<Box<Load>>,
}

impl Changes<'_> {
    /// False at the end. A load's first part only restates its keyspace.
    fn refill(&mut self) -> Result<bool> {
        let Some(mut load) = self.load.take() else { return Ok(false) };
        if self.ops.is_empty() {
            load.next_part()?;
        }
        let Some(part) = load.next_part()? else { return Ok(false) };
        self.ops = Bytes::copy_from_slice(part);
        self.offset = 0;
        self.load = Some(load);
        Ok(true)
    }
}

impl<'a> Iterator for Changes<'a> {
    type Item = Result<Change<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let mut rest = Decoder(&self.ops[self.offset..]);
            let Some(op) = Op::decode(&mut rest) else {
                match self.refill() {
                    Ok(true) => continue,
                    ended => return ended.err().map(Err),
                }
            };
            self.offset = self.ops.len() - rest.0.len();
            if let Some(operation) = operation(op, &self.ops).filter(|_| self.scope.shows(op)) {
                let unknown =
                    || Error::new(ErrorKind::Corruption, "a commit names no known keyspace");
                let keyspace = self.scope.keyspaces.get(&op.space).ok_or_else(unknown);
                return Some(keyspace.map(|keyspace| Change { keyspace, operation }));
            }
        }
    }
}

/// `op` lies in `ops`.
#[inline]
fn operation(op: Op<'_>, ops: &Bytes) -> Option<Operation> {
    let key = ops.slice_ref(op.key);
    Some(match op.code {
        Code::Write => {
            let Entry { kind, time, body, .. } = Entry::decode(op.body);
            let body = ops.slice_ref(body);
            match kind {
                Kind::Delete => Operation::Delete { key },
                Kind::Operand => {
                    Operation::Merge { key, operand: body, time: time.unwrap_or_default().into() }
                }
                _ => Operation::Put { key, value: body, expiry: time.map(Into::into) },
            }
        }
        Code::DeleteRange => {
            let end = (!op.body.is_empty()).then(|| ops.slice_ref(op.body));
            Operation::DeleteRange { start: key, end }
        }
        Code::Define => Operation::Define,
        Code::Drop => Operation::Drop,
        Code::Policy => return None,
    })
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
