//! The manifest: the one file that says which other files make up the database.
//!
//! It is small, and is replaced whole by a rename. So it never grows with history, and it has no
//! torn state to tell from damage: a bad checksum is always corruption.

mod format1;

use std::collections::HashSet;
use std::sync::Arc;

use super::catalog::{Catalog, KeyspaceInfo};
use super::{IdLease, Run, Tree, Version};
use crate::env::fs::{DataFile, Folder, Name};
use crate::env::timekeeper::Timeline;
use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::{Decoder, Encode, Format, Place};
use crate::format::number::{FileNumber, KeyspaceId, Level, Seq};
use crate::format::operator::Operators;
use crate::table::{BlobFiles, Store, Summary, Table};
use crate::uid::Uid64;

const MAGIC: [u8; 8] = *b"firn-man";
const PLACE: Place = Place { file: FileNumber(0), offset: 0 };
/// Set beside the level in a table's name if damage has been found in the table.
const DAMAGED: u8 = 0x80;

#[derive(Clone, Default)]
pub(crate) struct Manifest {
    /// The format that it was read in. It is always written in the current one.
    pub format: Format,
    pub version: Arc<Version>,
    /// The keyspaces as of `version.flushed`. Later changes are in the logs.
    pub catalog: Arc<Catalog>,
    /// In the order of their records.
    pub logs: Vec<FileNumber>,
    /// Set by a clean close: the logs ended with this operation then, and were synced.
    pub sealed: Option<Seq>,
    pub id_leases: Vec<IdLease>,
    pub timeline: Timeline,
    /// The last number that a manifest of format 1 knew of, or 0.
    pub last_format_1_file: FileNumber,
    /// Of the file.
    pub len: u64,
}

impl Manifest {
    /// The names of all files that it lists.
    pub fn names(&self) -> HashSet<Name> {
        let logs = self.logs.iter().map(|&number| Name::Log(number));
        self.version.files().map(|file| file.name).chain(logs).collect()
    }

    /// Replaces the folder's manifest, durably. The files that it lists must be durable already.
    pub fn write(&mut self, folder: &Folder) -> Result<()> {
        self.stage(folder).and_then(|staged| Self::publish(folder, staged))
    }

    /// The first half of [`Self::write`]. A failure here has changed nothing.
    pub fn stage(&mut self, folder: &Folder) -> Result<Name> {
        let number = folder.new_number();
        let name = Name::Temp(number);
        let bytes = self.encode(number);
        self.len = bytes.len() as u64;
        let written = folder.create(name).and_then(|file| {
            folder.write_at(name, &*file, 0, &bytes)?;
            folder.sync_file(name, &*file)
        });
        written.map(|()| name).inspect_err(|_| folder.remove(name))
    }

    /// The second half of [`Self::write`]. After a failure here, either manifest may be in force.
    pub fn publish(folder: &Folder, staged: Name) -> Result<()> {
        folder.rename(staged, Name::Manifest)?;
        folder.sync()
    }

    fn encode(&self, last_file: FileNumber) -> Vec<u8> {
        let mut out = [&MAGIC[..], &Format::CURRENT.to_bytes()].concat();
        out.varint(last_file.0);
        out.varint(self.last_format_1_file.0);
        out.varint(self.version.flushed.0);
        out.varint(self.sealed.map_or(0, |seq| seq.0 + 1));
        self.timeline.encode(&mut out);
        out.list(self.id_leases.iter(), |lease, out| lease.encode(out));
        out.varint(self.catalog.next_id.0.into());
        out.list(self.logs.iter(), |log, out| out.varint(log.0));
        out.list(Vec::from_iter(self.catalog.iter()).into_iter(), |space, out| {
            out.varint(space.id.0.into());
            space.info.encode(out);
            out.list(self.version.expired_through(space.id).into_iter(), |key, out| {
                out.varint(key.into());
            });
            out.list(self.version.runs(space.id).iter(), |run, out| encode_run(run, out));
        });
        PLACE.seal(&mut out, 0);
        out
    }

    /// Reads the folder's manifest. No table is opened.
    pub fn read(store: &Arc<Store>, operators: &Operators) -> Result<Self> {
        let folder = &store.folder;
        let corrupt = |what| folder.corrupt(Name::Manifest, 0, what);
        let malformed = || corrupt("the manifest is malformed");
        let (file, len) = folder.open(Name::Manifest)?;
        let mut bytes =
            vec![0; u32::try_from(len).map_err(|_| corrupt("the file is far too long"))? as usize];
        folder.read_at(Name::Manifest, &*file, 0, &mut bytes)?;
        let intact = PLACE.unseal(&bytes).ok_or_else(|| corrupt("the checksum does not match"))?;

        let mut input = Decoder(intact);
        let magic = input.array().filter(|magic| *magic == MAGIC);
        let number = magic.and(input.u32()).filter(|&number| number > 0).ok_or_else(malformed)?;
        let format = Format::from_number(number).ok_or_else(|| too_new(folder, number))?;
        let mut reader = Reader { input, store, operators, blobs: BlobFiles::new() };
        let manifest = match format {
            Format::V1 => format1::read(&mut reader),
            Format::V2 => reader.manifest(),
        };
        let manifest = manifest.filter(|it| reader.input.0.is_empty() && it.is_sound());
        Ok(Self { format, len, ..manifest.ok_or_else(malformed)? })
    }

    fn is_sound(&self) -> bool {
        let are_in_order = |a: &Arc<Run>, b: &Arc<Run>| {
            a.level < b.level || b.level == Level::TOP && a.level == b.level
        };
        let is_replayable = !self.logs.is_empty()
            || self.sealed.is_none_or(|sealed| sealed <= self.version.flushed);
        let mut numbers = HashSet::new();
        is_replayable
            && self.id_leases.is_sorted_by(|a, b| a.ceiling <= b.start)
            && self.version.trees.values().all(|tree| tree.runs.is_sorted_by(are_in_order))
            && self.version.tables().all(|table| numbers.insert(table.id().0))
    }

    /// Adds a keyspace that has been read.
    fn add(&mut self, id: KeyspaceId, info: KeyspaceInfo, tree: Tree, operators: &Operators) {
        Arc::make_mut(&mut self.catalog).define(id, info, operators);
        if !tree.is_empty() {
            Arc::make_mut(&mut self.version).trees.insert(id, tree);
        }
    }
}

fn too_new(folder: &Folder, number: u32) -> Error {
    let dir = folder.dir.display();
    let ours = format!("this release of firndb reads up to version {}", Format::CURRENT as u32);
    Error::new(
        ErrorKind::Unsupported,
        format!("{dir} has the newer format version {number}; {ours}"),
    )
}

fn encode_run(run: &Run, out: &mut Vec<u8>) {
    out.push(run.level.0);
    out.list(run.tables.iter(), |table, out| {
        let (number, named_level) = table.id();
        let is_set_aside = run.level > Level::BOTTOM && table.is_damaged();
        out.push(named_level.0 | if is_set_aside { DAMAGED } else { 0 });
        out.varint(number.0);
        out.varint(table.file.salt.0);
        out.varint(table.file.len);
        table.summary.encode(out);
    });
}

/// Takes a manifest's parts off its bytes. `None` means that they are malformed.
struct Reader<'a> {
    input: Decoder<'a>,
    store: &'a Arc<Store>,
    operators: &'a Operators,
    blobs: BlobFiles,
}

impl Reader<'_> {
    fn manifest(&mut self) -> Option<Manifest> {
        let mut manifest = Manifest::default();
        self.store.folder.skip_past(self.input.file_number()?);
        manifest.last_format_1_file = self.input.file_number()?;
        Arc::make_mut(&mut manifest.version).flushed = self.input.seq()?;
        manifest.sealed = self.input.seq()?.0.checked_sub(1).map(Seq);
        manifest.timeline = Timeline::decode(&mut self.input)?;
        manifest.id_leases = self.input.list(IdLease::decode)?;
        Arc::make_mut(&mut manifest.catalog).next_id = self.input.keyspace_id()?;
        manifest.logs = self.input.list(Decoder::file_number)?;
        for _ in 0..self.input.amount()? {
            let id = self.input.keyspace_id()?;
            let info = KeyspaceInfo::decode(&mut self.input)?;
            let expired_through = self.input.list(Decoder::varint::<u64>)?.pop().map(Uid64::from);
            let runs = self.runs(Self::flagged_table)?;
            manifest.add(id, info, Tree { runs, expired_through }, self.operators);
        }
        Some(manifest)
    }

    fn runs(&mut self, table: fn(&mut Self, Level) -> Option<Table>) -> Option<Arc<[Arc<Run>]>> {
        let count = self.input.amount()?;
        let mut run = || {
            let level = Level(self.input.byte()?);
            let tables = (0..self.input.amount()?).map(|_| table(self, level).map(Arc::new));
            Run::new(level, tables.collect::<Option<_>>()?).filter(|run| run.is_disjoint())
        };
        (0..count).map(|_| run()).collect()
    }

    fn flagged_table(&mut self, level: Level) -> Option<Table> {
        let flags = self.input.byte()?;
        let named_level = Level(flags & !DAMAGED);
        let table = self.table(named_level, Format::V2)?;
        if flags & DAMAGED != 0 {
            table.file.corrupt(0, "damage was found in it earlier");
        }
        (named_level == level || level > Level::BOTTOM).then_some(table)
    }

    fn table(&mut self, named_level: Level, format: Format) -> Option<Table> {
        let name = Name::Table(self.input.file_number()?, named_level);
        let salt = self.input.file_number()?;
        let file = DataFile::new(self.store.folder.clone(), name, salt, self.input.amount()?);
        let summary = Summary::decode(&mut self.input, format)?;
        (named_level <= Level::BOTTOM)
            .then(|| Table::new(self.store, file, summary, &mut self.blobs))
    }
}
