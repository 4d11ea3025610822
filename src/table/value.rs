//! Turns a table's entry back into its value: fetched from a blob file, and decompressed.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;

use super::blob::BlobPointer;
use super::{Store, Symbols, Table};
use crate::env::cpu;
use crate::env::fs::DataFile;
use crate::error::{Error, Result};
use crate::format::encoding::Decoder;
use crate::format::entry::{Codec, Entry};

/// Holds one decoded value. Its room only grows, so that reusing it clears no memory.
#[derive(Default)]
pub(crate) struct ValueBuffer {
    room: Vec<u8>,
    len: usize,
}

impl ValueBuffer {
    pub const fn new() -> Self {
        Self { room: Vec::new(), len: 0 }
    }

    #[inline]
    fn room(&mut self, len: usize) -> &mut [u8] {
        if self.room.len() < len {
            self.room = vec![0; len.max(1024)];
        }
        self.len = 0;
        &mut self.room
    }

    pub fn set(&mut self, value: &[u8]) {
        self.room(value.len())[..value.len()].copy_from_slice(value);
        self.len = value.len();
    }

    pub fn capacity(&self) -> usize {
        self.room.len()
    }
}

impl std::ops::Deref for ValueBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.room[..self.len]
    }
}

impl Table {
    pub(super) fn follow(&self, body: &[u8]) -> Result<(BlobPointer, &Arc<DataFile>)> {
        let find = || {
            let pointer = BlobPointer::decode(Decoder(body))?;
            let blobs = &self.summary.blobs;
            let at = blobs.binary_search_by_key(&pointer.number, |blob| blob.number).ok()?;
            Some((pointer, &self.blobs[at]))
        };
        find().ok_or_else(|| self.bad_value())
    }

    /// About what one of this table's entries takes on the disk besides its key, with its large value.
    pub fn stored_len(&self, entry: Entry<'_>) -> Result<u64> {
        let in_blob = if entry.in_blob { self.follow(entry.body)?.0.len } else { 0 };
        let in_table = match self.meta()?.deflated {
            true => self.file.len / self.summary.entries.max(1),
            false => entry.encoded_len() as u64,
        };
        Ok(in_table + in_blob as u64)
    }

    /// A large value, as it is stored. Damage to it counts as this table's, which leads to it.
    pub(super) fn read_blob(&self, body: &[u8]) -> Result<Cow<'_, [u8]>> {
        let (pointer, file) = self.follow(body)?;
        pointer.read(file).map_err(|error| match file.damage() {
            Some(_) => self.file.note_damage(error),
            None => error,
        })
    }

    /// As [`Self::expand`], for reads by key and scans, which need not see what the disk has now. A value that the
    /// cache has or takes is returned, and `out` is then left alone.
    #[inline(always)]
    pub fn expand_or_share(
        &self,
        entry: Entry<'_>,
        out: &mut ValueBuffer,
    ) -> Result<Option<Bytes>> {
        if entry.in_blob && entry.codec == Codec::Lz4 {
            return self.read_through_cache(entry.body, out);
        }
        self.expand(entry, out).map(|()| None)
    }

    #[inline(never)]
    fn read_through_cache(&self, body: &[u8], out: &mut ValueBuffer) -> Result<Option<Bytes>> {
        let (pointer, file) = self.follow(body)?;
        if let Some(value) = file.cached.get(pointer.offset) {
            cpu::prefetch_all(&value);
            return Ok(Some(value));
        }
        let stored = self.read_blob(body)?;
        let (len, block) = self.lz4_parts(&stored)?;
        let Store { sizes, memory, .. } = &*self.store;
        let capacity = sizes.cached_values(memory);
        if !memory.cache().wants(len, capacity, memory) {
            return self.expand_lz4(len, block, out).map(|()| None);
        }
        let mut own = ValueBuffer { room: vec![0; len], len: 0 };
        self.expand_lz4(len, block, &mut own)?;
        let value = Bytes::from(own.room);
        memory.cache().insert((&file.cached, pointer.offset), value.clone(), capacity, memory);
        Ok(Some(value))
    }

    /// Replaces the contents of `out` with the value of one of this table's entries.
    #[inline(always)]
    pub fn expand(&self, entry: Entry<'_>, out: &mut ValueBuffer) -> Result<()> {
        if entry.codec != Codec::Symbols || entry.in_blob {
            return self.expand_long(entry, out);
        }
        let room = out.room(Symbols::room_for(entry.body));
        let len = self.meta()?.symbols.as_ref().and_then(|all| all.decompress(entry.body, room));
        out.len = len.ok_or_else(|| self.bad_value())?;
        Ok(())
    }

    fn expand_long(&self, entry: Entry<'_>, out: &mut ValueBuffer) -> Result<()> {
        let stored = match entry.in_blob {
            true => self.read_blob(entry.body)?,
            false => Cow::Borrowed(entry.body),
        };
        match entry.codec {
            Codec::Plain => out.set(&stored),
            Codec::Lz4 => {
                let (len, block) = self.lz4_parts(&stored)?;
                self.expand_lz4(len, block, out)?;
            }
            Codec::Symbols => return Err(self.bad_value()),
        }
        Ok(())
    }

    /// The length of a value, and its LZ4 block.
    fn lz4_parts<'s>(&self, stored: &'s [u8]) -> Result<(usize, &'s [u8])> {
        let mut input = Decoder(stored);
        // LZ4 cannot expand further than this, so a forged length allocates no more than that.
        let len = input.varint().filter(|&len: &usize| len / 255 <= input.0.len());
        Ok((len.ok_or_else(|| self.bad_value())?, input.0))
    }

    fn expand_lz4(&self, len: usize, block: &[u8], out: &mut ValueBuffer) -> Result<()> {
        let written = lz4_flex::block::decompress_into(block, out.room(len));
        out.len = written.ok().filter(|&written| written == len).ok_or_else(|| self.bad_value())?;
        Ok(())
    }

    #[cold]
    pub fn disordered(&self) -> Error {
        self.file.corrupt(0, "its keys are out of order")
    }

    #[cold]
    pub fn bad_value(&self) -> Error {
        self.file.corrupt(0, "a value in an intact block is malformed")
    }
}
