//! Turns a table's entry back into its value: fetched from a blob file, and decompressed.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Symbols, Table};
use crate::env::fs::DataFile;
use crate::error::{Error, Result};
use crate::format::encoding::{Decoder, Encode};
use crate::format::entry::{Codec, Entry};
use crate::format::number::FileNumber;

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

/// The body of an entry whose real body is in a blob file, followed there by a checksum.
#[derive(Clone, Copy)]
pub(super) struct BlobPointer {
    pub number: FileNumber,
    pub offset: u64,
    /// With the checksum.
    pub len: usize,
}

impl BlobPointer {
    pub fn encode(self, out: &mut Vec<u8>) {
        [self.number.0, self.offset, self.len as u64].into_iter().for_each(|n| out.varint(n));
    }

    pub fn read(self, file: &DataFile) -> Result<Cow<'_, [u8]>> {
        file.fetch(self.offset..self.offset + self.len as u64);
        file.prefetch(self.offset, self.len);
        file.read(self.offset, self.len)
    }
}

impl Table {
    pub(super) fn follow(&self, body: &[u8]) -> Result<(BlobPointer, &Arc<DataFile>)> {
        let parse = |mut input: Decoder<'_>| {
            let (number, offset) = (input.file_number()?, input.amount()?);
            let pointer = BlobPointer { number, offset, len: input.amount()?.try_into().ok()? };
            let at = self.summary.blobs.binary_search_by_key(&number, |blob| blob.number).ok()?;
            Some((pointer, &self.blobs[at]))
        };
        parse(Decoder(body)).ok_or_else(|| self.bad_value())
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
            true => self.follow(entry.body).and_then(|(pointer, file)| pointer.read(file))?,
            false => Cow::Borrowed(entry.body),
        };
        match entry.codec {
            Codec::Plain => out.set(&stored),
            Codec::Lz4 => decompress_lz4(Decoder(&stored), out).ok_or_else(|| self.bad_value())?,
            Codec::Symbols => return Err(self.bad_value()),
        }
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

/// Reads a varint length and an LZ4 block.
fn decompress_lz4(mut input: Decoder<'_>, out: &mut ValueBuffer) -> Option<()> {
    // LZ4 cannot expand further than this, so a forged length allocates no more than that.
    let len = input.varint().filter(|&len: &usize| len / 255 <= input.0.len())?;
    out.len = lz4_flex::block::decompress_into(input.0, out.room(len)).ok()?;
    (out.len == len).then_some(())
}
