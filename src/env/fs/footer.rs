//! How an immutable file ends: a sealed last part, then a footer that finds it and says that the file
//! is ours. Blob files of format 1 have neither.

use std::borrow::Cow;
use std::sync::Arc;

use super::{DataFile, FileWriter, Folder, Name, StoredFile};
use crate::error::{ErrorKind, Result};
use crate::format::encoding::{CHECKSUM_LEN, Decoder, Format, Place};
use crate::format::number::FileNumber;

/// The last part's length, the salt, the format version, the magic and a checksum.
const FOOTER_LEN: usize = 28;

/// Says what a file holds.
#[derive(Clone, Copy)]
pub(crate) struct Magic([u8; 8]);

impl Magic {
    pub const TABLE: Self = Self(*b"firn-sst");
    pub const BLOB: Self = Self(*b"firn-blb");
    pub const PACK: Self = Self(*b"firn-pak");
    pub const EDITS: Self = Self(*b"firn-edt");
}

pub(crate) struct Footer {
    pub salt: FileNumber,
    pub format: Format,
    /// Where the last part lies, checksum included.
    pub offset: u64,
    len: usize,
}

impl Footer {
    pub fn write(file: &mut FileWriter, last_part: &[u8], magic: Magic) -> Result<()> {
        let (_, len) = file.write_sealed(last_part)?;
        let len = (len as u32).to_le_bytes();
        let salt = file.place().file.0.to_le_bytes();
        let footer = [&len[..], &salt, &Format::CURRENT.to_bytes(), &magic.0].concat();
        file.write_sealed(&footer).map(drop)
    }

    pub fn read(file: &DataFile, magic: Magic) -> Result<Self> {
        let start = file.len.saturating_sub(FOOTER_LEN as u64);
        let footer = file.read_raw(start, FOOTER_LEN)?;
        let parse = |mut input: Decoder<'_>| {
            let len = Some(input.u32()? as usize).filter(|&len| len >= CHECKSUM_LEN)?;
            let salt = FileNumber(input.u64()?);
            Place { file: salt, offset: start }.unseal(&footer)?;
            let format = input.format()?;
            input.array().filter(|found| *found == magic.0)?;
            Some(Self { salt, format, offset: start.checked_sub(len as u64)?, len })
        };
        parse(Decoder(&footer)).ok_or_else(|| file.corrupt(start, "the footer is not intact"))
    }

    /// Reads a whole file's footer, and takes the salt from there.
    pub fn open(stored: Arc<StoredFile>, magic: Magic) -> Result<(DataFile, Self)> {
        let mut file = DataFile::whole(stored, FileNumber(0));
        let footer = Self::read(&file, magic)?;
        file.salt = footer.salt;
        Ok((file, footer))
    }

    /// Whether the file of this name ends as only ours do.
    pub fn is_in(folder: &Folder, name: Name, magic: Magic) -> Result<bool> {
        let stored = StoredFile::find(&folder.unmapped(), name)?;
        match Self::open(Arc::new(stored), magic) {
            Err(error) if error.kind() == ErrorKind::Corruption => Ok(false),
            read => read.map(|_| true),
        }
    }

    pub fn last_part<'f>(&self, file: &'f DataFile) -> Result<Cow<'f, [u8]>> {
        file.fetch(self.offset..file.len);
        file.read(self.offset, self.len)
    }
}
