//! openraft's types as stored values, in postcard's stable format.

use std::{any, io};

use postcard::{DecodeError, DeserializerError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Db, ErrorKind, Keyspace};

pub(super) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_vec(value).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
}

/// The format does not describe itself, so bytes left over mean that another type was stored.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let why = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => return Ok(value),
        Ok(_) => "bytes are left over".to_owned(),
        Err(DeserializerError::Decode(DecodeError::Pop(_))) => "the bytes end early".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(invalid(format!("cannot decode {}: {why}", any::type_name::<T>())))
}

pub(super) fn read<T: DeserializeOwned>(from: &Keyspace, key: &str) -> io::Result<Option<T>> {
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
