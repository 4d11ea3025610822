//! How tables and blob files end: a sealed last part, then a footer that finds it and says that the
//! file is ours. Blob files of format 1 have neither.

use crate::env::fs::{DataFile, FileWriter};
use crate::error::Result;
use crate::format::encoding::{CHECKSUM_LEN, Decoder, Format, Place};
use crate::format::number::FileNumber;

/// The last part's length, the salt, the format version, the magic and a checksum.
const FOOTER_LEN: usize = 28;

pub(super) struct Footer {
    pub salt: FileNumber,
    pub format: Format,
    /// Where the last part lies, checksum included.
    pub offset: u64,
    pub len: usize,
}

impl Footer {
    pub fn write(file: &mut FileWriter, last_part: &[u8], magic: [u8; 8]) -> Result<()> {
        let (_, len) = file.write_sealed(last_part)?;
        let len = (len as u32).to_le_bytes();
        let salt = file.place().file.0.to_le_bytes();
        let footer = [&len[..], &salt, &Format::CURRENT.to_bytes(), &magic].concat();
        file.write_sealed(&footer).map(drop)
    }

    pub fn read(file: &DataFile, magic: [u8; 8]) -> Result<Self> {
        let start = file.len.saturating_sub(FOOTER_LEN as u64);
        let footer = file.read_raw(start, FOOTER_LEN)?;
        let parse = |mut input: Decoder<'_>| {
            let len = Some(input.u32()? as usize).filter(|&len| len >= CHECKSUM_LEN)?;
            let salt = FileNumber(input.u64()?);
            Place { file: salt, offset: start }.unseal(&footer)?;
            let format = input.format()?;
            input.array().filter(|found| *found == magic)?;
            Some(Self { salt, format, offset: start.checked_sub(len as u64)?, len })
        };
        parse(Decoder(&footer)).ok_or_else(|| file.corrupt(start, "the footer is not intact"))
    }
}
