//! The end of a table: what a reader loads once and keeps on the heap.

use std::sync::Arc;

use super::footer::Footer;
use super::summary::Summary;
use super::symbols::Symbols;
use super::{Store, filter};
use crate::env::fs::{DataFile, FileWriter};
use crate::error::Result;
use crate::format::encoding::{Decoder, Encode, Format};
use crate::format::number::KeyspaceId;
use crate::key::order::KeyRange;
use crate::table::fences::Fences;
use crate::version::catalog::KeyspaceInfo;

pub(super) const MAGIC: [u8; 8] = *b"firn-sst";

/// Where a partition's data blocks, filter and index block start. Each ends where the next
/// partition's starts.
#[derive(Clone, Copy)]
pub(super) struct Partition {
    pub data: u32,
    pub filter: u32,
    pub index: u32,
}

pub(crate) struct Meta {
    /// Sorted, disjoint, and about older tables only.
    pub ranges: Box<[KeyRange]>,
    pub(super) deflated: bool,
    pub symbols: Option<Arc<Symbols>>,
    /// A key at or before each partition's first, and after all keys of the partition before.
    pub(super) fences: Fences,
    /// With one more at the end, for the ends of the last.
    pub(super) partitions: Box<[Partition]>,
}

/// Says whose table this is, for repair.
pub(crate) struct Label {
    pub space: KeyspaceId,
    pub info: KeyspaceInfo,
    pub summary: Summary,
}

/// What a writer has gathered for the meta block.
pub(super) struct Contents<'a> {
    pub ranges: &'a [KeyRange],
    pub deflated: bool,
    pub symbols: Option<&'a Symbols>,
    /// Where the filters start. The index blocks follow them.
    pub filters_at: u64,
    pub partitions: &'a [Listed],
}

/// A partition as the meta block lists it.
pub(super) struct Listed {
    pub fence: Vec<u8>,
    pub data_len: usize,
    pub filter_lines: usize,
    pub index_len: usize,
}

pub(super) fn write(file: &mut FileWriter, label: &Label, contents: &Contents<'_>) -> Result<()> {
    let mut out = Vec::new();
    out.varint(label.space.0.into());
    label.info.encode(&mut out);
    label.summary.encode(&mut out);
    out.varint(contents.ranges.len() as u64);
    contents.ranges.iter().for_each(|range| range.encode(&mut out));
    out.push(u8::from(contents.deflated) | u8::from(contents.symbols.is_some()) << 1);
    contents.symbols.inspect(|symbols| symbols.encode(&mut out));
    out.varint(contents.filters_at);
    out.varint(contents.partitions.len() as u64);
    for Listed { fence, data_len, filter_lines, index_len } in contents.partitions {
        out.sized(fence);
        [data_len, filter_lines, index_len].into_iter().for_each(|&n| out.varint(n as u64));
    }
    Footer::write(file, &out, MAGIC)
}

pub(super) fn read(file: &DataFile, store: &Store) -> Result<(Label, Meta)> {
    let Footer { format, offset, len, .. } = Footer::read(file, MAGIC)?;
    file.read_ahead(offset..file.len);
    let bytes = file.read(offset, len)?;
    let malformed = || file.corrupt(offset, "the table's meta block is malformed");
    let (label, meta) = decode(&mut Decoder(&bytes), format, store).ok_or_else(malformed)?;
    // One long read of the filters and index blocks spares each cold get two short ones.
    file.read_ahead(meta.partitions[0].filter.into()..offset);
    Ok((label, meta))
}

fn decode(input: &mut Decoder<'_>, format: Format, store: &Store) -> Option<(Label, Meta)> {
    let space = input.keyspace_id()?;
    let info = KeyspaceInfo::decode(input)?;
    let label = Label { space, info, summary: Summary::decode(input, format)? };
    let ranges = input.list(KeyRange::decode)?;
    let flags = input.byte()?;
    let symbols = if flags & 2 == 0 { None } else { Some(store.intern(Symbols::decode(input)?)) };
    let filters_at: u32 = input.varint()?;
    let listed = input.list(|input| {
        let fence = input.sized()?;
        let data_len = input.varint::<u32>()?;
        let lines: u32 = input.varint().filter(|&lines| lines > 0)?;
        Some((fence, lines.checked_mul(filter::LINE_LEN as u32)?, input.varint::<u32>()?, data_len))
    })?;

    let indexes_at = listed.iter().try_fold(filters_at, |at, listed| at.checked_add(listed.1))?;
    let mut next = Partition { data: 0, filter: filters_at, index: indexes_at };
    let mut partitions = vec![next];
    for &(_, filter_len, index_len, data_len) in &listed {
        next = Partition {
            data: next.data.checked_add(data_len)?,
            filter: next.filter + filter_len,
            index: next.index.checked_add(index_len)?,
        };
        partitions.push(next);
    }
    let fences: Vec<_> = listed.iter().map(|listed| listed.0).collect();
    let sorted = fences.is_sorted() && ranges.is_sorted_by(|a, b| a.end <= b.start);
    let ranges = ranges.into();
    let partitions = partitions.into();
    let deflated = flags & 1 != 0;
    sorted.then(|| {
        (label, Meta { ranges, deflated, symbols, fences: Fences::new(&fences), partitions })
    })
}

impl Meta {
    pub(super) fn partition_count(&self) -> usize {
        self.partitions.len() - 1
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let range_bytes = |range: &KeyRange| 128 + range.start.len() + range.end.len();
        let ranges: usize = self.ranges.iter().map(range_bytes).sum();
        ranges + self.fences.heap_bytes() + size_of_val(&*self.partitions)
    }
}
