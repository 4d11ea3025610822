//! The manifest: the one file that says which other files make up the database.
//!
//! It is small, and is replaced whole by a rename. So it never grows with history, and it has no
//! torn state to tell from damage: a bad checksum is always corruption.

use std::collections::HashSet;
use std::sync::Arc;

use crate::env::fs::{DataFile, Folder, Name};
use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::{Decoder, Encode, FORMAT_VERSION, Place};
use crate::format::number::{FileNumber, Level, Seq, Tick};
use crate::format::operator::Operators;
use crate::table::{BlobFiles, Store, Summary, Table};
use crate::version::catalog::{Catalog, KeyspaceInfo};
use crate::version::{Run, Tree, Version};

const MAGIC: [u8; 8] = *b"firn-man";
const PLACE: Place = Place { file: FileNumber(0), offset: 0 };

#[derive(Clone, Default)]
pub(crate) struct Manifest {
    pub version: Arc<Version>,
    /// The keyspaces as of `version.flushed`. Later changes are in the logs.
    pub catalog: Arc<Catalog>,
    /// In the order of their records.
    pub logs: Vec<FileNumber>,
    /// Set by a clean close: the logs ended with this operation then, and were synced.
    pub sealed: Option<Seq>,
    /// Every ID that has been handed out is below this.
    pub id_ceiling: Tick,
}

impl Manifest {
    /// The names of all files that it lists.
    pub fn names(&self) -> HashSet<Name> {
        let logs = self.logs.iter().map(|&number| Name::Log(number));
        self.version.files().map(|file| file.name).chain(logs).collect()
    }

    /// Replaces the folder's manifest, durably. The files that it lists must be durable already.
    pub fn write(&self, folder: &Folder) -> Result<()> {
        self.stage(folder).and_then(|staged| Self::publish(folder, staged))
    }

    /// The first half of [`Self::write`]. A failure here has changed nothing.
    pub fn stage(&self, folder: &Folder) -> Result<Name> {
        let number = folder.new_number();
        let (name, bytes) = (Name::Temp(number), self.encode(number));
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
        let mut out = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        let sealed = self.sealed.map_or(0, |seq| seq.0 + 1);
        let next_space = self.catalog.next_id.0.into();
        for number in [last_file.0, self.version.flushed.0, sealed, self.id_ceiling.0, next_space] {
            out.varint(number);
        }
        out.varint(self.logs.len() as u64);
        self.logs.iter().for_each(|log| out.varint(log.0));
        out.varint(self.catalog.len() as u64);
        for space in self.catalog.iter() {
            out.varint(space.id.0.into());
            space.info.encode(&mut out);
            let runs = self.version.runs(space.id);
            out.varint(runs.len() as u64);
            for run in runs {
                out.push(run.level.0);
                out.varint(run.tables.len() as u64);
                for table in &run.tables {
                    [table.id().0.0, table.file.salt.0, table.file.len]
                        .into_iter()
                        .for_each(|n| out.varint(n));
                    table.summary.encode(&mut out);
                }
            }
        }
        PLACE.seal(&mut out, 0);
        out
    }

    /// Reads the folder's manifest. No table is opened.
    pub fn read(store: &Arc<Store>, operators: &Operators) -> Result<Self> {
        let folder = &store.folder;
        let corrupt = |what| folder.corrupt(Name::Manifest, 0, what);
        let (file, len) = folder.open(Name::Manifest)?;
        let len = u32::try_from(len).map_err(|_| corrupt("the file is far too long"))?;
        let mut bytes = vec![0; len as usize];
        folder.read_at(Name::Manifest, &*file, 0, &mut bytes)?;
        let intact = PLACE.unseal(&bytes).ok_or_else(|| corrupt("the checksum does not match"))?;
        let mut input = Decoder(intact);
        match (input.array(), input.u32()) {
            (Some(MAGIC), Some(FORMAT_VERSION)) => Self::decode(&mut input, store, operators),
            (Some(MAGIC), Some(version)) if version > FORMAT_VERSION => {
                let dir = folder.dir.display();
                let ours = format!("this release of firndb reads version {FORMAT_VERSION}");
                let message = format!("{dir} has the newer format version {version}; {ours}");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            _ => None,
        }
        .ok_or_else(|| corrupt("the manifest is malformed"))
    }

    fn decode(input: &mut Decoder<'_>, store: &Arc<Store>, operators: &Operators) -> Option<Self> {
        store.folder.skip_past(input.file_number()?);
        let mut version = Version { flushed: input.seq()?, ..Version::default() };
        let sealed = input.seq()?.0.checked_sub(1).map(Seq);
        let id_ceiling = Tick(input.varint().filter(|&tick| tick < 1 << 62)?);
        let mut catalog = Catalog::default();
        catalog.next_id = input.keyspace_id()?;
        let logs = input.list(Decoder::file_number)?;
        let mut blobs = BlobFiles::new();
        input.list(|input| {
            let id = input.keyspace_id()?;
            catalog.define(id, KeyspaceInfo::decode(input)?, operators);
            let runs = input.list(|input| decode_run(input, store, &mut blobs))?;
            let ordered = runs.is_sorted_by(|a, b| {
                a.level < b.level || b.level == Level::TOP && a.level == b.level
            });
            if !runs.is_empty() {
                version.trees.insert(id, Tree { runs: runs.into() });
            }
            ordered.then_some(())
        })?;
        let replayable = !logs.is_empty() || sealed.is_none_or(|sealed| sealed <= version.flushed);
        let (version, catalog) = (Arc::new(version), Arc::new(catalog));
        (replayable && input.0.is_empty()).then_some(Self {
            version,
            catalog,
            logs,
            sealed,
            id_ceiling,
        })
    }
}

fn decode_run(
    input: &mut Decoder<'_>,
    store: &Arc<Store>,
    blobs: &mut BlobFiles,
) -> Option<Arc<Run>> {
    let level = input.byte().map(Level).filter(|&level| level <= Level::BOTTOM)?;
    let tables = input.list(|input| {
        let (name, salt) = (Name::Table(input.file_number()?, level), input.file_number()?);
        let file = DataFile::new(store.folder.clone(), name, salt, input.amount()?);
        Some(Arc::new(Table::new(store, file, Summary::decode(input)?, blobs)))
    })?;
    Run::new(tables).filter(|run| run.is_disjoint())
}
