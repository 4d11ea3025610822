//! The operations of one commit, encoded as the log stores them.

use std::cell::Cell;
use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::env::clock::Timestamp;
use crate::error::{Error, Result};
use crate::format::encoding::{Decoder, Encode};
use crate::format::entry::{Entry, Kind, MAX_VALUE_LEN};
use crate::format::number::KeyspaceId;
use crate::format::policy::Amendment;
use crate::key::order::{END, KeyRange, MAX_KEY_LEN, is_end};
use crate::version::catalog::KeyspaceInfo;

/// Room before the first operation, where the log writes its record header in place.
pub(crate) const HEADER_LEN: usize = 24;

/// After its operations, a record has this byte if the engine made it for its own ends.
const INTERNAL_CODE: u8 = 0x80;
/// Then it may have this byte and its commit's time, as a `u64`.
const TIME_CODE: u8 = 0x81;
/// The most that follows the operations.
pub(crate) const TRAILER_LEN: usize = 10;

const MAX_COMMIT_LEN: usize = 2 << 30;
/// An operation counts as at least this much towards the limit, which bounds their number.
const MIN_OP_LEN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    /// The body is an entry's payload.
    Write,
    /// Deletes from the key up to the body. An empty body is the end of the keyspace.
    DeleteRange,
    /// Creates the keyspace or changes its options. The body is its [`KeyspaceInfo`].
    Define,
    Drop,
    /// Changes which logs are kept. The key is a consumer's name, and the body an [`Amendment`].
    Policy,
}

#[derive(Clone, Copy)]
pub(crate) struct Op<'a> {
    pub code: Code,
    pub space: KeyspaceId,
    pub key: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Op<'a> {
    #[inline(always)]
    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        use Code::{Define, DeleteRange, Drop, Policy, Write};
        let code = *[Write, DeleteRange, Define, Drop, Policy].get(usize::from(input.byte()?))?;
        Some(Self { code, space: input.keyspace_id()?, key: input.sized()?, body: input.sized()? })
    }

    pub fn range(&self) -> KeyRange {
        let start = Bytes::copy_from_slice(self.key);
        match self.body {
            [] => KeyRange { start, ..KeyRange::all() },
            end => KeyRange { start, end: Bytes::copy_from_slice(end) },
        }
    }

    pub fn info(&self) -> Option<KeyspaceInfo> {
        KeyspaceInfo::decode(&mut Decoder(self.body))
    }

    /// A consumer's name, and what is to change.
    pub fn amendment(&self) -> Option<(&'a str, Amendment)> {
        Some((str::from_utf8(self.key).ok()?, Amendment::decode(Decoder(self.body))?))
    }

    #[inline]
    pub fn is_operand(&self) -> bool {
        self.code == Code::Write && Entry::decode(self.body).kind == Kind::Operand
    }

    #[inline]
    fn is_valid(&self) -> bool {
        match self.code {
            Code::Write => {
                let entry = Entry::decode(self.body);
                let allowed = entry.is_plain() && entry.kind != Kind::Unmerged;
                self.key.len() <= MAX_KEY_LEN && Entry::is_valid(self.body) && allowed
            }
            Code::DeleteRange => !self.range().is_empty(),
            Code::Define => self.info().is_some(),
            Code::Drop => true,
            Code::Policy => self.amendment().is_some(),
        }
    }
}

/// The operations in `encoded`, up to the first malformed one.
#[inline]
pub(crate) fn decode(encoded: &[u8]) -> impl Iterator<Item = Op<'_>> {
    let mut input = Decoder(encoded);
    std::iter::from_fn(move || Op::decode(&mut input))
}

/// What follows a record's operations.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trailer {
    /// The commit changes nothing that a reader could tell, and the feed does not show it.
    pub is_internal: bool,
    pub time: Option<Timestamp>,
}

impl Trailer {
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        if self.is_internal {
            out.push(INTERNAL_CODE);
        }
        if let Some(time) = self.time {
            out.push(TIME_CODE);
            out.extend_from_slice(&time.0.to_le_bytes());
        }
    }

    #[inline]
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let after_flag = bytes.strip_prefix(&[INTERNAL_CODE]);
        let time = match after_flag.unwrap_or(bytes) {
            [] => None,
            [TIME_CODE, millis @ ..] => {
                Some(Timestamp(u64::from_le_bytes(millis.try_into().ok()?)))
            }
            _ => return None,
        };
        Some(Self { is_internal: after_flag.is_some(), time })
    }
}

/// How much some operations will take in a memtable.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    pub count: usize,
    /// Of keys and bodies.
    pub bytes: usize,
    /// No fewer than the keyspaces written to.
    pub spaces: usize,
    /// Whether any of them is more than the write of one key.
    pub is_sweeping: bool,
    last_space: Option<KeyspaceId>,
}

impl Footprint {
    /// Takes operations off `input`, up to its end or a [`Trailer`]. `None` if any is malformed.
    #[inline]
    pub fn of(input: &mut Decoder<'_>) -> Option<Self> {
        let mut footprint = Self::default();
        while input.0.first().is_some_and(|&code| code < INTERNAL_CODE) {
            let op = Op::decode(input).filter(Op::is_valid)?;
            footprint.add(op.code, op.space, op.key.len() + op.body.len());
        }
        Some(footprint)
    }

    #[inline]
    fn add(&mut self, code: Code, space: KeyspaceId, bytes: usize) {
        self.is_sweeping |= code != Code::Write;
        self.count += 1;
        self.bytes += bytes;
        self.spaces += usize::from(self.last_space.replace(space) != Some(space));
    }
}

/// A commit being put together. What it accepts is within the limits.
pub(crate) struct Ops {
    record: Vec<u8>,
    pub footprint: Footprint,
    /// Whether it has merge operands, which the commit must check and give its time.
    pub has_new_operands: bool,
    /// See [`Trailer::is_internal`].
    pub is_internal: bool,
    /// Whether a memtable has been built from it, with no change since.
    pub is_prebuilt: bool,
    counted_len: usize,
}

/// The state of an [`Ops`] at some length.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    len: usize,
    footprint: Footprint,
    has_new_operands: bool,
    counted_len: usize,
}

impl Default for Ops {
    fn default() -> Self {
        Self::in_buffer(Vec::with_capacity(256))
    }
}

impl Ops {
    #[inline]
    fn in_buffer(mut record: Vec<u8>) -> Self {
        record.resize(HEADER_LEN, 0);
        Self {
            record,
            footprint: Footprint::default(),
            has_new_operands: false,
            is_internal: false,
            is_prebuilt: false,
            counted_len: 0,
        }
    }

    /// Lends an empty commit whose buffer the thread reuses, so that small writes allocate nothing.
    #[inline]
    pub fn with_scratch<R>(with: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let mut ops = Self::in_buffer(BUFFER.try_with(Cell::take).unwrap_or_default());
        let result = with(&mut ops);
        if ops.record.capacity() <= 64 << 10 {
            let _ = BUFFER.try_with(|buffer| buffer.set(ops.record));
        }
        result
    }

    /// Whether it removes something, and stores nothing.
    pub fn only_deletes(&self) -> bool {
        let deletes = |op: Op<'_>| match op.code {
            Code::Write => Entry::decode(op.body).kind == Kind::Delete,
            Code::DeleteRange | Code::Drop => true,
            Code::Define => false,
            Code::Policy => matches!(op.amendment(), Some((_, Amendment::Release))),
        };
        decode(self.encoded()).all(deletes)
    }

    /// Those that it writes to. Some may be repeated.
    #[inline]
    pub fn keyspaces(&self) -> SmallVec<KeyspaceId, 2> {
        let mut keyspaces = SmallVec::new();
        if self.footprint.spaces <= 1 {
            keyspaces.extend(self.footprint.last_space);
            return keyspaces;
        }
        for op in decode(self.encoded()) {
            if !keyspaces.iter().rev().take(4).any(|&space| space == op.space) {
                keyspaces.push(op.space);
            }
        }
        keyspaces
    }

    pub fn empties_a_keyspace(&self) -> bool {
        let clears = |op: Op<'_>| op.code == Code::DeleteRange && op.range() == KeyRange::all();
        decode(self.encoded()).any(|op| op.code == Code::Drop || clears(op))
    }

    /// How far it has come, to go back to.
    pub fn mark(&self) -> Mark {
        Mark {
            len: self.record.len(),
            footprint: self.footprint,
            has_new_operands: self.has_new_operands,
            counted_len: self.counted_len,
        }
    }

    pub fn cut_back(&mut self, mark: Mark) {
        self.record.truncate(mark.len);
        self.footprint = mark.footprint;
        self.has_new_operands = mark.has_new_operands;
        self.counted_len = mark.counted_len;
        self.is_prebuilt = false;
    }

    pub fn clear(&mut self) {
        *self = Self::in_buffer(std::mem::take(&mut self.record));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.footprint.count == 0
    }

    #[inline]
    pub fn encoded(&self) -> &[u8] {
        &self.record[HEADER_LEN..]
    }

    /// The room for the header, then the operations.
    #[inline]
    pub fn record(&mut self) -> &mut [u8] {
        &mut self.record
    }

    /// Lends the record, with its trailer.
    #[inline]
    pub fn with_record<R>(
        &mut self,
        time: Option<Timestamp>,
        with: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        let len = self.record.len();
        Trailer { is_internal: self.is_internal, time }.encode(&mut self.record);
        let result = with(&mut self.record);
        self.record.truncate(len);
        result
    }

    #[inline]
    pub fn write(&mut self, space: KeyspaceId, key: &[u8], entry: Entry<'_>) -> Result<()> {
        check_sizes(key, entry.body)?;
        self.begin(Code::Write, space, key, entry.body.len(), entry.encoded_len())?;
        entry.encode(&mut self.record);
        self.has_new_operands |= entry.kind == Kind::Operand;
        Ok(())
    }

    pub fn delete_range(&mut self, space: KeyspaceId, range: &KeyRange) -> Result<()> {
        // An inclusive bound has gained a byte.
        [&range.start, &range.end].into_iter().try_for_each(|edge| {
            if edge.len() > END.len() { check_sizes(edge, &[]) } else { Ok(()) }
        })?;
        if range.is_empty() {
            return Ok(());
        }
        let end = if is_end(&range.end) { &[][..] } else { &range.end };
        self.push(Code::DeleteRange, space, &range.start, end)
    }

    /// Adds operations that another commit has accepted.
    pub fn extend(&mut self, encoded: &[u8]) -> Result<()> {
        decode(encoded).try_for_each(|op| match op.code {
            Code::Write => self.write(op.space, op.key, Entry::decode(op.body)),
            code => self.push(code, op.space, op.key, op.body),
        })
    }

    pub fn define(&mut self, space: KeyspaceId, info: &KeyspaceInfo) -> Result<()> {
        let mut body = Vec::new();
        info.encode(&mut body);
        self.push(Code::Define, space, &[], &body)
    }

    pub fn drop_keyspace(&mut self, space: KeyspaceId) -> Result<()> {
        self.push(Code::Drop, space, &[], &[])
    }

    pub fn amend_policy(&mut self, consumer: &str, amendment: Amendment) -> Result<()> {
        self.push(Code::Policy, KeyspaceId(0), consumer.as_bytes(), &amendment.encode())
    }

    /// The record that starts a log: it restates the keyspaces, and changes nothing.
    pub fn restating<'a>(
        keyspaces: impl IntoIterator<Item = (KeyspaceId, &'a KeyspaceInfo)>,
    ) -> Result<Self> {
        let mut ops = Self { is_internal: true, ..Self::default() };
        keyspaces.into_iter().try_for_each(|(space, info)| ops.define(space, info))?;
        Ok(ops)
    }

    fn push(&mut self, code: Code, space: KeyspaceId, key: &[u8], body: &[u8]) -> Result<()> {
        self.begin(code, space, key, body.len(), body.len())?;
        self.record.extend_from_slice(body);
        Ok(())
    }

    /// Writes all of an operation but its body.
    #[inline]
    fn begin(
        &mut self,
        code: Code,
        space: KeyspaceId,
        key: &[u8],
        value_len: usize,
        body_len: usize,
    ) -> Result<()> {
        let counted_len = self.counted_len + (key.len() + value_len).max(MIN_OP_LEN);
        // The second test matters only for a hundred million tiny operations with expiry.
        if counted_len > MAX_COMMIT_LEN || self.record.len() + body_len > (7 << 29) {
            return Err(Error::invalid("the batch is over the limit of 2 GiB"));
        }
        self.counted_len = counted_len;
        self.is_prebuilt = false;
        self.footprint.add(code, space, key.len() + body_len);
        // With room for the code, three varints and a trailer, a long record is never copied for those.
        self.record.reserve(key.len() + body_len + 16 + TRAILER_LEN);
        self.record.push(code as u8);
        self.record.varint(space.0.into());
        self.record.sized(key);
        self.record.varint(body_len as u64);
        Ok(())
    }

    /// Lets `patch` overwrite the key and payload of each write, for what is known only at commit.
    pub fn patch_writes<E>(
        &mut self,
        mut patch: impl FnMut(&mut [u8], &mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.is_prebuilt = false;
        let mut rest = &mut self.record[HEADER_LEN..];
        while let Some((code, key, body)) = locate(rest) {
            let (op, after) = rest.split_at_mut(body.end);
            let (before_body, body) = op.split_at_mut(body.start);
            if code == Code::Write {
                patch(&mut before_body[key], body)?;
            }
            rest = after;
        }
        Ok(())
    }
}

/// The first operation's code, and where its key and body lie in `encoded`.
fn locate(encoded: &[u8]) -> Option<(Code, Range<usize>, Range<usize>)> {
    let op = Op::decode(&mut Decoder(encoded))?;
    let within = |part: &[u8]| {
        let start = part.as_ptr().addr() - encoded.as_ptr().addr();
        start..start + part.len()
    };
    Some((op.code, within(op.key), within(op.body)))
}

#[inline]
pub(crate) fn check_sizes(key: &[u8], value: &[u8]) -> Result<()> {
    let (what, len, limit) = match (key.len(), value.len()) {
        (len, _) if len > MAX_KEY_LEN => ("key", len, "64 KiB"),
        (_, len) if len > MAX_VALUE_LEN => ("value", len, "1 GiB"),
        _ => return Ok(()),
    };
    Err(Error::invalid(format_args!("a {what} of {len} bytes is over the limit of {limit}")))
}
