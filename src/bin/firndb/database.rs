//! Opening databases and keyspaces, for reading or for writing.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use firndb::{Db, Durability, Epoch, ErrorKind, Keyspace, KeyspaceInfo, KeyspaceOptions, Options};

use crate::key::{KeyFormat, RAW};
use crate::output::quoted;

/// Leaves the machine's memory to the application that the tool runs beside.
const MEMORY_LIMIT: usize = 128 << 20;

/// Commits are not synced one by one: each command that writes ends with [`Db::close`], which does it.
pub fn options() -> Options {
    // Without maps, the resident size is bounded and a failing disk gives a message, not a signal.
    Db::options().memory_map(false).memory_limit(MEMORY_LIMIT).durability(Durability::Deferred)
}

/// Opens one moment of a database, even beside its writer.
pub fn read(dir: &Path) -> Result<Db> {
    allow_many_open_files();
    Ok(options().read_only(true).open(dir)?)
}

/// A reader without maps keeps every file open, and the usual soft limit is only 1,024.
pub fn allow_many_open_files() {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        // If this fails, so may the open, with a message that says why.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    }
}

/// Opens a database that exists, for writing.
pub fn change(dir: &Path) -> Result<Db> {
    Ok(options().create(false).open(dir)?)
}

pub fn lookup(db: &Db, name: &str) -> Result<Option<KeyspaceInfo>> {
    Ok(db.keyspaces()?.into_iter().find(|info| info.name == name))
}

/// A keyspace that exists.
pub struct Space {
    pub handle: Keyspace,
    pub info: KeyspaceInfo,
    pub keys: KeyFormat,
}

impl Space {
    pub fn find(db: &Db, name: &str) -> Result<Self> {
        const NAMES_SHOWN: usize = 10;
        let Some(info) = lookup(db, name)? else {
            let name = quoted(name);
            let all = db.keyspaces()?;
            let names: Vec<_> = all.iter().take(NAMES_SHOWN).map(|it| quoted(&it.name)).collect();
            match all.len() {
                0 => bail!("there is no keyspace {name}: the database is empty"),
                1..=NAMES_SHOWN => bail!("there is no keyspace {name}, only {}", names.join(", ")),
                _ => bail!("there is no keyspace {name}; `firndb keyspaces` lists them"),
            }
        };
        Self::of(db, info)
    }

    pub fn of(db: &Db, info: KeyspaceInfo) -> Result<Self> {
        Ok(Self { handle: db.raw_view(&info.name)?, keys: KeyFormat::of(&info.key_type), info })
    }
}

/// The arguments that name a keyspace.
#[derive(Args)]
pub struct Place {
    /// The database's folder
    pub db: PathBuf,
    /// The keyspace's name
    pub keyspace: String,
}

/// A keyspace to write to. It and its database may not exist yet.
pub struct Destination {
    place: Place,
    db: Option<Db>,
    pub existing: Option<KeyspaceInfo>,
    pub keys: KeyFormat,
    wanted_epoch: Option<Epoch>,
}

impl Destination {
    /// An existing keyspace must have the `wanted` keys. A new one has those, or else raw ones.
    pub fn find(place: Place, wanted: Option<KeyFormat>) -> Result<Self> {
        let db = match options().create(false).open(&place.db) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        let existing = db.as_ref().map(|db| lookup(db, &place.keyspace)).transpose()?.flatten();
        let stored = existing.as_ref().map(|info| KeyFormat::of(&info.key_type));
        if let (Some(stored), Some(wanted)) = (&stored, &wanted) {
            let name = quoted(&place.keyspace);
            let has = &stored.type_name;
            let wanted = &wanted.type_name;
            ensure!(has == wanted, "keyspace {name} has {has} keys, not {wanted}");
        }
        let keys = stored.or(wanted).unwrap_or_else(|| KeyFormat::of(RAW));
        Ok(Self { place, db, existing, keys, wanted_epoch: None })
    }

    /// A new keyspace gets this epoch, and an existing one must have it.
    pub fn with_epoch(self, wanted_epoch: Option<Epoch>) -> Self {
        Self { wanted_epoch, ..self }
    }

    pub fn epoch(&self) -> Epoch {
        let stored = self.existing.as_ref().map(|info| info.epoch);
        self.wanted_epoch.or(stored).unwrap_or_default()
    }

    /// Creates whatever is missing.
    pub fn open(&self) -> Result<(Db, Keyspace)> {
        let db = self.db.clone().map_or_else(|| options().open(&self.place.db), Ok)?;
        let name = &self.place.keyspace;
        let key_type = &self.keys.type_name;
        let keyspace =
            db.raw_view_with(name, key_type, KeyspaceOptions::new().epoch(self.epoch()))?;
        Ok((db, keyspace))
    }
}
