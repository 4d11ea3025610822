//! Packs: files that hold the small tables of many keyspaces, so that those share one sync.
//!
//! Each table lies in a pack just as it would in a file of its own. A pack stays for as long as any of
//! its tables is live, so it may hold dead ones too.

use std::ops::Range;
use std::sync::Arc;

use super::draft::Body;
use super::{Draft, Store, Table, TableId, filter};
use crate::env::fs::{DataFile, FileWriter, Footer, Magic, StoredFile};
use crate::env::lock::Mutex;
use crate::error::Result;
use crate::format::encoding::{Decoder, Encode};
use crate::format::number::{FileNumber, KeyspaceId, Level};

/// One table in a pack's directory.
pub(crate) struct Member {
    pub space: KeyspaceId,
    pub id: TableId,
    salt: FileNumber,
    part: Range<u64>,
}

impl Member {
    fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.space.0.into());
        out.varint(self.id.number.0);
        out.push(self.id.level.0);
        out.varint(self.salt.0);
        out.varint(self.part.start);
        out.varint(self.part.end - self.part.start);
    }

    fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let space = input.keyspace_id()?;
        let number = input.file_number()?;
        let level = Some(Level(input.byte()?)).filter(|&level| level <= Level::BOTTOM)?;
        let salt = input.file_number()?;
        let start = input.amount()?;
        let part = start..start + input.amount()?;
        Some(Self { space, id: TableId { number, level }, salt, part })
    }

    pub fn within(&self, pack: &Arc<StoredFile>) -> DataFile {
        DataFile::within(pack.clone(), self.part.clone(), self.salt)
    }
}

/// All tables that were written to a pack, dead or live.
pub(crate) fn members(pack: &Arc<StoredFile>) -> Result<Vec<Member>> {
    let (file, footer) = Footer::open(pack.clone(), Magic::PACK)?;
    let members = Decoder(&footer.last_part(&file)?).list(Member::decode);
    let members = members.filter(|all| all.iter().all(|member| member.part.end <= footer.offset));
    members.ok_or_else(|| file.corrupt(footer.offset, "the pack's directory is malformed"))
}

/// Writes one pack, from several threads. After an error it can only fail.
pub(crate) struct PackWriter(Mutex<Result<Contents>>);

struct Contents {
    file: FileWriter,
    members: Vec<Member>,
}

impl PackWriter {
    pub fn new(store: &Store) -> Self {
        let file = FileWriter::new(&store.folder, store.sizes.write_buffer);
        Self(Mutex::new(Ok(Contents { file, members: Vec::new() })))
    }

    /// Takes the drafts that have no file of their own. They are bound for `level`.
    pub fn take(&self, space: KeyspaceId, level: Level, drafts: &mut [Draft]) -> Result<()> {
        for draft in drafts {
            if let Body::Unwritten(bytes) = &draft.body {
                let id = TableId::new(draft.salt, level);
                draft.body = Body::Packed(id, self.add(space, id, draft.salt, bytes)?);
            }
        }
        Ok(())
    }

    /// Takes a copy of a table's bytes, unchecked: damage stays as plain to see as it was.
    pub fn copy(&self, space: KeyspaceId, table: &Table) -> Result<Draft> {
        let file = &table.file;
        file.fetch(0..file.len);
        let part = self.add(space, table.id, file.salt, &file.read_raw(0, file.len as usize)?)?;
        Ok(Draft::of(table, Body::Packed(table.id, part)))
    }

    fn add(
        &self,
        space: KeyspaceId,
        id: TableId,
        salt: FileNumber,
        bytes: &[u8],
    ) -> Result<Range<u64>> {
        let mut state = self.0.lock();
        let Contents { file, members } = state.as_mut().map_err(|error| error.clone())?;
        let start = file.place().offset;
        let part = start..start + bytes.len() as u64;
        members.push(Member { space, id, salt, part: part.clone() });
        let written = file.write(bytes).and_then(|()| file.align(filter::LINE_LEN));
        written.map(|()| part).inspect_err(|error| *state = Err(error.clone()))
    }

    /// Syncs the pack, if it has any table.
    pub fn finish(self) -> Result<Option<StoredFile>> {
        let Contents { mut file, members } = self.0.into_inner()?;
        if members.is_empty() {
            return Ok(None);
        }
        let mut directory = Vec::new();
        directory.list(members.iter(), Member::encode);
        Footer::write(&mut file, &directory, Magic::PACK)?;
        file.finish().map(Some)
    }
}

/// Which packed tables of a keyspace outlived the compaction that wrote a table. It lets a repair that
/// has no manifest pass over dead ones.
#[derive(Clone, Default)]
pub(crate) struct Survivors {
    /// It says nothing of packs with a higher number.
    pub last_pack: FileNumber,
    pub tables: Vec<FileNumber>,
}

impl Survivors {
    pub fn excludes(&self, pack: FileNumber, table: FileNumber) -> bool {
        pack <= self.last_pack && !self.tables.contains(&table)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.last_pack.0);
        out.list(self.tables.iter(), |number, out| out.varint(number.0));
    }

    pub(super) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self { last_pack: input.file_number()?, tables: input.list(Decoder::file_number)? })
    }
}
