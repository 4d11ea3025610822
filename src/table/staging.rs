//! Entries that wait for their place in a table, because compressing many values at once is much faster.

use crate::format::entry::{Codec, Entry};

#[derive(Default)]
pub(super) struct Staging {
    /// Each key, followed by its payload.
    bytes: Vec<u8>,
    entries: Vec<Staged>,
    compressed: Vec<u8>,
    /// Where each compressed value ends.
    ends: Vec<u64>,
}

struct Staged {
    key_len: usize,
    payload_len: usize,
    to_compress: bool,
}

impl Staging {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.bytes.len() + size_of::<Staged>() * self.entries.len()
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], entry: Entry<'_>, to_compress: bool) {
        self.bytes.extend_from_slice(key);
        entry.encode(&mut self.bytes);
        let payload_len = entry.encoded_len();
        self.entries.push(Staged { key_len: key.len(), payload_len, to_compress });
    }

    /// Has `compress` append the values that want it to one buffer, and their ends to the other.
    pub fn compress(
        &mut self,
        compress: impl FnOnce(&Vec<&[u8]>, (&mut Vec<u8>, &mut Vec<u64>)) -> Codec,
    ) -> Codec {
        let wanted = as_staged(&self.bytes, &self.entries).filter(|&(.., to_compress)| to_compress);
        let values = wanted.map(|(_, entry, _)| entry.body).collect();
        compress(&values, (&mut self.compressed, &mut self.ends))
    }

    /// Each key and its entry, compressed by `codec` if that has made it shorter, and whether it has.
    pub fn iter(&self, codec: Codec) -> impl Iterator<Item = (&[u8], Entry<'_>, bool)> {
        let mut ends = self.ends.iter().map(|&end| end as usize);
        let mut start = 0;
        as_staged(&self.bytes, &self.entries).map(move |(key, entry, to_compress)| {
            let end = if to_compress { ends.next() } else { None };
            let body = end.map(|end| &self.compressed[std::mem::replace(&mut start, end)..end]);
            match body.filter(|body| body.len() < entry.body.len()) {
                Some(body) => (key, Entry { codec, body, ..entry }, true),
                None => (key, entry, false),
            }
        })
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
        self.compressed.clear();
        self.ends.clear();
    }
}

fn as_staged<'a>(
    bytes: &'a [u8],
    entries: &'a [Staged],
) -> impl Iterator<Item = (&'a [u8], Entry<'a>, bool)> {
    entries.iter().scan(bytes, |rest, staged| {
        let key = rest.split_off(..staged.key_len)?;
        let payload = rest.split_off(..staged.payload_len)?;
        Some((key, Entry::decode(payload), staged.to_compress))
    })
}
