//! A snapshot as a stream of bytes, written and read one entry at a time.
//!
//! ```text
//! stream = MAGIC field(metadata) { field(key) field(value) } END checksum
//! field  = length bytes
//! ```
//!
//! Lengths, `END` and the checksum are little-endian `u32`s. The checksum is the CRC-32 of all that
//! comes before it, so nothing that was read may be trusted until the end is reached.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};

use crc32fast::Hasher;

use super::Command;
use super::record::invalid;
use crate::{Iter, Raw};

const MAGIC: [u8; 8] = *b"firnsnp1";
const END: u32 = u32::MAX;

pub(super) struct Encoder {
    /// `None` once the end has been encoded.
    entries: Option<Iter<Raw>>,
    unread: VecDeque<u8>,
    checksum: Hasher,
}

impl Encoder {
    pub fn new(metadata: &[u8], entries: Iter<Raw>) -> Self {
        let (unread, checksum) = Default::default();
        let mut encoder = Self { entries: Some(entries), unread, checksum };
        encoder.push(&MAGIC);
        encoder.push_field(metadata);
        encoder
    }

    fn push(&mut self, bytes: &[u8]) {
        self.checksum.update(bytes);
        self.unread.extend(bytes);
    }

    fn push_field(&mut self, bytes: &[u8]) {
        self.push(&(bytes.len() as u32).to_le_bytes());
        self.push(bytes);
    }
}

impl Read for Encoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.len() < buffer.len()
            && let Some(mut entries) = self.entries.take()
        {
            // After an error the stream stays without its end, which the decoder refuses.
            if let Some((key, value)) = entries.next().transpose()? {
                self.push_field(&key);
                self.push_field(&value);
                self.entries = Some(entries);
            } else {
                self.push(&END.to_le_bytes());
                self.push(&self.checksum.clone().finalize().to_le_bytes());
            }
        }
        self.unread.read(buffer)
    }
}

pub(super) struct Decoder<R> {
    input: BufReader<R>,
    checksum: Hasher,
}

impl<R: Read> Decoder<R> {
    /// Reads the head of the stream, and returns its metadata too.
    pub fn new(input: R) -> io::Result<(Self, Vec<u8>)> {
        let mut decoder = Self { input: BufReader::new(input), checksum: Hasher::new() };
        if decoder.array()? != MAGIC {
            return Err(invalid("the input is not a snapshot in a format that this release reads"));
        }
        let len = decoder.number()?;
        let mut metadata = Vec::new();
        decoder.field(len, &mut metadata)?;
        Ok((decoder, metadata))
    }

    /// Lends each key and value to `take`. `Ok` means that the stream was whole and intact.
    pub fn for_each(
        mut self,
        mut take: impl FnMut(&[u8], &[u8]) -> crate::Result<()>,
    ) -> io::Result<()> {
        let mut key = Vec::new();
        let mut value = Vec::new();
        while let key_len = self.number()?
            && key_len != END
        {
            self.field(key_len, &mut key)?;
            let value_len = self.number()?;
            self.field(value_len, &mut value)?;
            take(&key, &value)?;
        }
        if self.checksum.clone().finalize() != self.number()? {
            return Err(invalid("the snapshot fails its checksum"));
        }
        Ok(())
    }

    fn field(&mut self, len: u32, into: &mut Vec<u8>) -> io::Result<()> {
        if len as usize > Command::MAX_VALUE_LEN {
            return Err(invalid(format!("the snapshot is damaged: it has a field of {len} bytes")));
        }
        into.resize(len as usize, 0);
        self.fill(into)
    }

    fn number(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.input.read_exact(bytes).map_err(|error| match error.kind() {
            kind @ io::ErrorKind::UnexpectedEof => io::Error::new(kind, "the snapshot ends early"),
            _ => error,
        })?;
        self.checksum.update(bytes);
        Ok(())
    }
}
