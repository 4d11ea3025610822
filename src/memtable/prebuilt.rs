//! A large commit's own memtable, which its thread fills before it takes the writer's lock.
//!
//! Plain writes go in ahead, sorted, so that none needs a search. The other operations depend on the
//! commit's place or time, and wait for the lock.

use std::sync::Arc;

use super::MemtableWriter;
use crate::format::encoding::Decoder;
use crate::format::entry::{Entry, Kind};
use crate::format::number::{KeyspaceId, Seq};
use crate::format::ops::{Code, Footprint, Op, Ops};
use crate::key::order::{KeyRange, compare, head, shared_len};

pub(crate) struct Prebuilt {
    /// Its operations are numbered from 1.
    memtable: MemtableWriter,
    /// Those that its plain writes go to, each once, with the span of the keys that get a value.
    pub keyspaces: Vec<(KeyspaceId, Option<KeyRange>)>,
    /// The operations that are not in the memtable, in their order.
    others: Vec<Located>,
}

/// One operation of a commit.
#[derive(Clone, Copy)]
struct Located {
    offset: u32,
    /// From 1.
    ordinal: u32,
}

struct Write {
    space: KeyspaceId,
    /// The [`head`] of its key, after the prefix that all keys share.
    head: u64,
    at: Located,
}

impl Located {
    fn op(self, encoded: &[u8]) -> Op<'_> {
        Op::decode(&mut Decoder(&encoded[self.offset as usize..])).expect("it was decoded before")
    }
}

impl Prebuilt {
    pub fn new(ops: &mut Ops) -> Self {
        ops.is_prebuilt = true;
        let encoded = ops.encoded();
        let (mut writes, others) = locate(encoded);
        sort(&mut writes, encoded);
        let by_keyspace = writes.chunk_by(|a, b| a.space == b.space);
        let keyspaces =
            Vec::from_iter(by_keyspace.map(|it| (it[0].space, filled_span(it, encoded))));

        let mut needed: Footprint = ops.footprint;
        needed.spaces = needed.spaces.min(keyspaces.len() + others.len());
        let mut memtable = MemtableWriter::new(0, None, &needed, Seq(0));
        for Write { at, .. } in writes {
            memtable.apply(at.op(encoded), Seq(at.ordinal.into()));
        }
        Self { memtable, keyspaces, others }
    }

    /// The operations that are yet to be applied.
    pub fn others<'a>(&self, encoded: &'a [u8]) -> impl Iterator<Item = Op<'a>> {
        self.others.iter().map(|at| at.op(encoded))
    }

    /// All that the commit writes to. Some may be repeated.
    pub fn all_keyspaces(&self, encoded: &[u8]) -> impl Iterator<Item = KeyspaceId> {
        self.keyspaces
            .iter()
            .map(|&(space, _)| space)
            .chain(self.others(encoded).map(|op| op.space))
    }

    /// Puts the commit after the operation `last`. Returns its memtable, and what is yet to be applied.
    pub fn place_after(
        self,
        last: Seq,
        encoded: &[u8],
    ) -> (MemtableWriter, impl Iterator<Item = (Op<'_>, Seq)>) {
        let Self { mut memtable, others, .. } = self;
        let unshared = Arc::get_mut(&mut memtable.memtable).expect("no reader has seen it");
        unshared.skiplist.set_base(last);
        let number = move |at: Located| (at.op(encoded), last.plus(at.ordinal as usize));
        (memtable, others.into_iter().map(number))
    }
}

/// The plain writes, and all other operations.
fn locate(encoded: &[u8]) -> (Vec<Write>, Vec<Located>) {
    let mut writes = Vec::new();
    let mut others = Vec::new();
    let mut input = Decoder(encoded);
    for ordinal in 1.. {
        let at = Located { offset: (encoded.len() - input.0.len()) as u32, ordinal };
        match Op::decode(&mut input) {
            Some(op) if op.code == Code::Write && !op.is_operand() => {
                writes.push(Write { space: op.space, head: 0, at });
            }
            Some(_) => others.push(at),
            None => break,
        }
    }
    (writes, others)
}

/// Into a skiplist's order. The writes of one key keep theirs.
fn sort(writes: &mut [Write], encoded: &[u8]) {
    let key = |write: &Write| write.at.op(encoded).key;
    let first = writes.first().map_or(&[][..], key);
    let prefix_len = writes.iter().map(|write| shared_len(first, key(write))).min().unwrap_or(0);
    for write in writes.iter_mut() {
        write.head = head(&key(write)[prefix_len..]);
    }
    writes.sort_unstable_by(|a, b| {
        let by_head = (a.space, a.head).cmp(&(b.space, b.head));
        by_head.then_with(|| compare(key(a), key(b))).then(a.at.ordinal.cmp(&b.at.ordinal))
    });
}

/// From the first to the last key that one keyspace's sorted writes give a value.
fn filled_span(writes: &[Write], encoded: &[u8]) -> Option<KeyRange> {
    let ops = writes.iter().map(|write| write.at.op(encoded));
    let mut puts = ops.filter(|op| Entry::decode(op.body).kind != Kind::Delete);
    let first = puts.next()?;
    let last = puts.next_back().unwrap_or(first);
    Some(KeyRange::inclusive(first.key, last.key))
}
