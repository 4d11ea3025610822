//! The top of a table's index: which partition holds a key, and where that partition lies.
//!
//! The meta block lists all partitions. The heap has all of them too while memory allows, and
//! otherwise only every so many. A search then reads the stretch of the list in between from the file.

use std::ops::Range;

use super::fences::Fences;
use super::filter;
use crate::env::fs::DataFile;
use crate::error::Result;
use crate::format::encoding::{Decoder, Encode};
use crate::key::order::{compare, shared_len};

/// The heap that a partition takes besides its fence: its head, end, guide, offsets and stretch.
const HEAP_PER_PARTITION: usize = 26;

/// Where a partition's data blocks, filter and index block start.
#[derive(Clone, Copy, Default)]
pub(super) struct Offsets {
    pub data: u32,
    pub filter: u32,
    pub index: u32,
}

/// Each part of a partition ends where that of the next starts.
#[derive(Clone, Copy, Default)]
pub(super) struct Partition {
    pub number: usize,
    pub start: Offsets,
    pub end: Offsets,
}

/// A partition as the meta block lists it.
pub(super) struct Listed<'a> {
    /// A key at or before its first, and after all keys of the partition before.
    pub fence: &'a [u8],
    pub data_len: u32,
    pub filter_len: u32,
    pub index_len: u32,
}

impl<'a> Listed<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.sized(self.fence);
        out.varint(self.data_len.into());
        out.varint(u64::from(self.filter_len) / filter::LINE_LEN as u64);
        out.varint(self.index_len.into());
    }

    #[inline]
    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        let fence = input.sized()?;
        let data_len = input.varint()?;
        let lines: u32 = input.varint().filter(|&lines| lines > 0)?;
        let filter_len = lines.checked_mul(filter::LINE_LEN as u32)?;
        Some(Self { fence, data_len, filter_len, index_len: input.varint()? })
    }

    #[inline]
    fn end(&self, start: Offsets) -> Option<Offsets> {
        Some(Offsets {
            data: start.data.checked_add(self.data_len)?,
            filter: start.filter.checked_add(self.filter_len)?,
            index: start.index.checked_add(self.index_len)?,
        })
    }
}

/// Where `stride` entries of the list lie, and their CRC from when the meta block was checked.
struct Stretch {
    offset: u32,
    len: u32,
    crc: u32,
}

pub(super) struct Partitions {
    /// Of every `stride`th partition.
    fences: Fences,
    /// Of the same partitions, and then the ends of the last.
    starts: Box<[Offsets]>,
    /// Empty if `stride` is 1.
    stretches: Box<[Stretch]>,
    stride: usize,
    /// What a stride of 1 takes.
    whole_heap: usize,
    pub count: usize,
}

impl Partitions {
    /// Reads the list, which ends at `end` in the file. It keeps about `max_heap` bytes at most.
    pub fn decode(mut input: Decoder<'_>, end: u64, max_heap: usize) -> Option<Self> {
        let filters_at: u32 = input.varint()?;
        let count = input.varint().filter(|&count: &usize| count <= input.0.len())?;
        let (filters_len, whole_heap) = measure(input.clone(), count)?;
        let stride = stride_for(whole_heap, max_heap, count);

        let index = filters_at.checked_add(filters_len)?;
        let mut start = Offsets { data: 0, filter: filters_at, index };
        let mut fences = Vec::with_capacity(count.div_ceil(stride));
        let mut starts = Vec::with_capacity(fences.capacity() + 1);
        let mut stretches = Vec::new();
        for first in (0..count).step_by(stride) {
            let rest = input.0;
            starts.push(start);
            fences.push(input.clone().sized()?);
            for _ in first..count.min(first + stride) {
                start = Listed::decode(&mut input)?.end(start)?;
            }
            if stride > 1 {
                let bytes = &rest[..rest.len() - input.0.len()];
                let offset = (end - rest.len() as u64).try_into().ok()?;
                let len = bytes.len() as u32;
                stretches.push(Stretch { offset, len, crc: crc32fast::hash(bytes) });
            }
        }
        starts.push(start);
        let fences = Fences::new(&fences);
        Some(Self {
            fences,
            starts: starts.into(),
            stretches: stretches.into(),
            stride,
            whole_heap,
            count,
        })
    }

    pub fn is_thinned(&self) -> bool {
        self.stride > 1
    }

    /// Whether it would take much less if it were loaded again within `max_heap`.
    pub fn is_oversized(&self, max_heap: usize) -> bool {
        let stride = stride_for(self.whole_heap, max_heap, self.count);
        stride > self.stride + self.stride / 8
    }

    /// Where all filters lie. The data blocks come before them, and the index blocks after.
    #[inline]
    pub fn filters(&self) -> Range<u64> {
        self.starts[0].filter.into()..self.starts[0].index.into()
    }

    /// The last partition whose fence is at or before `key`.
    #[inline]
    pub fn find(&self, file: &DataFile, key: &[u8]) -> Result<Option<Partition>> {
        let Some(kept) = self.fences.rank(key).checked_sub(1) else { return Ok(None) };
        if !self.is_thinned() {
            return Ok(Some(self.kept(kept)));
        }
        self.search(file, kept, |_, fence| compare(fence, key).is_le()).map(Some)
    }

    /// Where in the file `key` would be, if the keys of its partition were evenly spread. Not for a
    /// list that is thinned.
    #[inline]
    pub fn guess(&self, Partition { number, start, end }: &Partition, key: &[u8]) -> u64 {
        let fraction = self.fences.fraction(*number, key);
        u64::from(start.data) + ((end.data - start.data) as f32 * fraction.unwrap_or(0.5)) as u64
    }

    /// `number` is below the count.
    #[inline]
    pub fn get(&self, file: &DataFile, number: usize) -> Result<Partition> {
        if !self.is_thinned() {
            return Ok(self.kept(number));
        }
        self.search(file, number / self.stride, |at, _| at <= number)
    }

    #[inline]
    fn kept(&self, number: usize) -> Partition {
        Partition { number, start: self.starts[number], end: self.starts[number + 1] }
    }

    /// The last partition of a stretch whose number and fence pass the test, as the first's do.
    #[inline(never)]
    fn search(
        &self,
        file: &DataFile,
        stretch: usize,
        passes: impl Fn(usize, &[u8]) -> bool,
    ) -> Result<Partition> {
        let Stretch { offset, len, crc } = self.stretches[stretch];
        let bytes = file.read_raw(offset.into(), len as usize)?;
        let damaged = || file.corrupt(offset.into(), "the checksum does not match");
        if crc32fast::hash(&bytes) != crc {
            return Err(damaged());
        }
        let mut input = Decoder(&bytes);
        let mut number = stretch * self.stride;
        let mut found = Partition { end: self.starts[stretch], ..Partition::default() };
        while let Some(listed) = Listed::decode(&mut input).filter(|it| passes(number, it.fence)) {
            let end = listed.end(found.end).ok_or_else(damaged)?;
            found = Partition { number, start: found.end, end };
            number += 1;
        }
        if number == stretch * self.stride { Err(damaged()) } else { Ok(found) }
    }

    pub fn heap_bytes(&self) -> usize {
        self.fences.heap_bytes() + size_of_val(&*self.starts) + size_of_val(&*self.stretches)
    }
}

fn stride_for(whole_heap: usize, max_heap: usize, count: usize) -> usize {
    whole_heap.div_ceil(max_heap.max(1)).clamp(1, count.max(1))
}

/// The length of all filters, and the heap that the whole list takes. `None` if it is out of order.
fn measure(mut input: Decoder<'_>, count: usize) -> Option<(u32, usize)> {
    let mut filters_len = 0_u32;
    let mut fence_bytes = 0;
    let first = input.clone().sized().unwrap_or_default();
    let mut last = first;
    for _ in 0..count {
        let listed = Listed::decode(&mut input).filter(|listed| last <= listed.fence)?;
        filters_len = filters_len.checked_add(listed.filter_len)?;
        fence_bytes += listed.fence.len();
        last = listed.fence;
    }
    let suffix_bytes = fence_bytes - count * shared_len(first, last);
    Some((filters_len, suffix_bytes + count * HEAP_PER_PARTITION))
}
