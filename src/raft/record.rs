//! openraft's types as stored values, in postcard's stable format.

use std::{any, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Codec, Db, ErrorKind, Keyspace, Postcard};

pub(super) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_vec(value).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
}

pub(super) fn decode<T: Serialize + DeserializeOwned + 'static>(bytes: &[u8]) -> io::Result<T> {
    let name = any::type_name::<T>();
    Postcard::decode(bytes).map_err(|why| invalid(format!("cannot decode {name}: {why}")))
}

pub(super) fn read<T: Serialize + DeserializeOwned + 'static>(
    from: &Keyspace,
    key: &str,
) -> io::Result<Option<T>> {
    from.get_with(key, decode)?.transpose()
}

/// A process that was killed may have left commits in the page cache alone, and openraft takes all
/// that it reads at its start for durable.
pub(super) fn sync_recovered(db: &Db) -> io::Result<()> {
    match db.sync() {
        Err(error) if error.kind() != ErrorKind::ReadOnly => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}
