//! A memtable's range tombstones, as an immutable value that readers search without a lock.
//!
//! Tombstones are grouped by age into blocks of 1, 2, 4, ... as in a binary counter. A block knows
//! the newest of its tombstones over each key, and keeps its two halves for readers whose snapshot
//! falls inside it. Adding one costs O(log n) on average, and a search O(log² n).

use std::sync::Arc;

use bytes::Bytes;

use crate::format::number::Seq;
use crate::key::order::{Direction, KeyRange, compare, containing, containing_or_next};

/// Keys that a tombstone deleted, and that tombstone's sequence number. Blocks share the ranges.
pub(crate) type Fragment = (Arc<KeyRange>, Seq);

/// Oldest first.
#[derive(Default)]
pub(crate) struct RangeTombstones(Vec<Arc<Block>>);

struct Block {
    count: usize,
    oldest: Seq,
    newest: Seq,
    /// Sorted and disjoint.
    fragments: Box<[Fragment]>,
    /// Oldest first.
    halves: Vec<Arc<Block>>,
}

impl RangeTombstones {
    /// These, and a newer one.
    pub fn with(&self, range: KeyRange, seq: Seq) -> Self {
        let fragments = Box::new([(Arc::new(range), seq)]);
        let mut block = Block { count: 1, oldest: seq, newest: seq, fragments, halves: Vec::new() };
        let mut kept = &self.0[..];
        while let Some((older, rest)) = kept.split_last().filter(|(it, _)| it.count == block.count)
        {
            block = Block {
                count: 2 * block.count,
                oldest: older.oldest,
                newest: seq,
                fragments: overlay(&older.fragments, &block.fragments),
                halves: vec![older.clone(), Arc::new(block)],
            };
            kept = rest;
        }
        Self(kept.iter().cloned().chain([Arc::new(block)]).collect())
    }

    /// The newest tombstone at or below `seq` that covers `key`.
    pub fn covering(&self, key: &[u8], seq: Seq) -> Option<&Fragment> {
        visible(&self.0, seq, &mut |fragments| containing(fragments, |(range, _)| range, key))
    }

    /// The edge at which a scan from `key` comes into a tombstone at or below `seq`, or has come.
    pub fn next_edge(&self, key: &[u8], seq: Seq, direction: Direction) -> Option<&Bytes> {
        let mut edge = None;
        visible(&self.0, seq, &mut |fragments| {
            let next = containing_or_next(fragments, |(range, _)| range, key, direction);
            let both = next.map(|(range, _)| range.entrance(direction)).into_iter().chain(edge);
            edge = both.reduce(|a, b| direction.nearer(a, b));
            None::<()>
        });
        edge
    }

    /// Adds to `ranges` what the tombstones after `since`, and up to `seq`, delete around `within`.
    pub fn collect_in(&self, within: &KeyRange, since: Seq, seq: Seq, ranges: &mut Vec<KeyRange>) {
        visible(&self.0, seq, &mut |fragments| {
            let first = fragments.partition_point(|(range, _)| range.end <= within.start);
            let overlapping =
                fragments[first..].iter().take_while(|(range, _)| range.start < within.end);
            let newer = overlapping.filter(|&&(_, deleted_at)| deleted_at > since);
            ranges.extend(newer.map(|(range, _)| KeyRange::clone(range)));
            None::<()>
        });
    }
}

/// Offers `find` the fragments at or below `seq`, newest block first, until it returns something.
fn visible<'a, T>(
    blocks: &'a [Arc<Block>],
    seq: Seq,
    find: &mut impl FnMut(&'a [Fragment]) -> Option<T>,
) -> Option<T> {
    blocks.iter().rev().filter(|block| block.oldest <= seq).find_map(|block| {
        if block.newest <= seq { find(&block.fragments) } else { visible(&block.halves, seq, find) }
    })
}

/// All of `newer`, and what shows of `older` between them.
fn overlay(older: &[Fragment], newer: &[Fragment]) -> Box<[Fragment]> {
    let mut merged = Vec::with_capacity(older.len() + newer.len());
    let mut newer = newer.iter().peekable();
    // The end of the last fragment of `newer` that has been passed.
    let mut hidden_to: Option<&Bytes> = None;
    for (range, seq) in older {
        loop {
            let cut = hidden_to.filter(|end| compare(end, &range.start).is_gt());
            let over = newer.next_if(|(over, _)| compare(&over.start, &range.end).is_lt());
            let start = cut.unwrap_or(&range.start);
            let end = over.map_or(&range.end, |(over, _)| &over.start);
            if cut.is_none() && over.is_none() {
                merged.push((range.clone(), *seq));
            } else if compare(start, end).is_lt() {
                merged.push((Arc::new(KeyRange { start: start.clone(), end: end.clone() }), *seq));
            }
            let Some(over) = over else { break };
            merged.push(over.clone());
            hidden_to = Some(&over.0.end);
        }
    }
    merged.extend(newer.cloned());
    merged.into()
}
