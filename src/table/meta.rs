//! The end of a table: what a reader loads once and keeps on the heap.

use std::sync::Arc;

use bytes::Bytes;

use super::Store;
use super::pack::Survivors;
use super::partitions::Partitions;
use super::summary::Summary;
use super::symbols::Symbols;
use crate::env::fs::{DataFile, FileWriter, Footer, Magic};
use crate::env::memory::{Charge, Item};
use crate::error::Result;
use crate::format::encoding::{Decoder, Encode, Format};
use crate::format::number::KeyspaceId;
use crate::key::order::KeyRange;
use crate::version::catalog::KeyspaceInfo;

pub(crate) struct Meta {
    /// Sorted, disjoint, and about older tables only. Their keys share one allocation.
    pub ranges: Box<[KeyRange]>,
    pub(super) deflated: bool,
    pub symbols: Option<Arc<Symbols>>,
    pub(super) partitions: Partitions,
    _charges: [Charge; 2],
}

/// Says whose table this is, for repair.
pub(crate) struct Label {
    pub space: KeyspaceId,
    pub info: KeyspaceInfo,
    pub summary: Summary,
    pub survivors: Survivors,
}

/// What a writer has gathered for the meta block.
pub(super) struct Contents<'a> {
    pub ranges: &'a [KeyRange],
    pub deflated: bool,
    pub symbols: Option<&'a Symbols>,
    /// Where the filters start. The index blocks follow them.
    pub filters_at: u64,
    pub partition_count: usize,
    /// Their list, encoded.
    pub partitions: &'a [u8],
}

pub(super) fn write(file: &mut FileWriter, label: &Label, contents: &Contents<'_>) -> Result<()> {
    let mut out = Vec::with_capacity(256 + contents.partitions.len());
    out.varint(label.space.0.into());
    label.info.encode(&mut out);
    label.summary.encode(&mut out);
    label.survivors.encode(&mut out);
    out.list(contents.ranges.iter(), |range, out| range.encode(out));
    out.push(u8::from(contents.deflated) | u8::from(contents.symbols.is_some()) << 1);
    contents.symbols.inspect(|symbols| symbols.encode(&mut out));
    out.varint(contents.filters_at);
    out.varint(contents.partition_count as u64);
    out.extend_from_slice(contents.partitions);
    Footer::write(file, &out, Magic::TABLE)
}

pub(super) fn read(file: &DataFile, store: &Store) -> Result<(Label, Meta)> {
    let footer = Footer::read(file, Magic::TABLE)?;
    let bytes = footer.last_part(file)?;
    let max_index = store.sizes.index(&store.memory, file.len);
    let end = footer.offset + bytes.len() as u64;
    let decode = |mut input: Decoder<'_>| {
        let label = Label::decode(&mut input, footer.format)?;
        Some((label, Meta::decode(input, end, store, max_index)?))
    };
    let malformed = || file.corrupt(footer.offset, "the table's meta block is malformed");
    let (label, meta) = decode(Decoder(&bytes)).ok_or_else(malformed)?;
    // One long read of the filters and index blocks spares each cold get two short ones. With so much
    // data that the index is thinned, the page cache would not keep them.
    if !meta.partitions.is_thinned() {
        file.fetch(meta.partitions.filters().start..footer.offset);
    }
    Ok((label, meta))
}

impl Label {
    fn decode(input: &mut Decoder<'_>, format: Format) -> Option<Self> {
        Some(Self {
            space: input.keyspace_id()?,
            info: KeyspaceInfo::decode(input)?,
            summary: Summary::decode(input, format)?,
            survivors: match format {
                Format::V1 => Survivors::default(),
                Format::V2 => Survivors::decode(input)?,
            },
        })
    }
}

impl Meta {
    fn decode(mut input: Decoder<'_>, end: u64, store: &Store, max_index: usize) -> Option<Self> {
        let ranges = decode_ranges(&mut input)?;
        if !ranges.is_sorted_by(|a, b| a.end <= b.start) {
            return None;
        }
        let flags = input.byte()?;
        let symbols = match flags & 2 {
            0 => None,
            _ => Some(store.intern(Symbols::decode(&mut input)?)),
        };
        let partitions = Partitions::decode(input, end, max_index)?;

        let range_bytes =
            |range: &KeyRange| size_of::<KeyRange>() + 2 + range.start.len() + range.end.len();
        let range_bytes: usize = ranges.iter().map(range_bytes).sum();
        let _charges = [
            store.memory.charge(Item::Tables, range_bytes as u64),
            store.memory.charge(Item::Indexes, partitions.heap_bytes() as u64),
        ];
        Some(Self {
            ranges: ranges.into(),
            deflated: flags & 1 != 0,
            symbols,
            partitions,
            _charges,
        })
    }
}

fn decode_ranges(input: &mut Decoder<'_>) -> Option<Vec<KeyRange>> {
    let list = input.0;
    input.list(|input| input.sized().and(input.sized()).map(drop))?;
    let shared = Bytes::copy_from_slice(&list[..list.len() - input.0.len()]);
    Decoder(&shared).list(|input| KeyRange::decode_with(input, |key| shared.slice_ref(key)))
}
