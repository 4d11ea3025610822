//! Codecs for types that serde can serialize.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Codec, CodecError};

/// Stores values as JSON, which tools can read and which tolerates new optional fields.
#[cfg(feature = "json")]
#[derive(Debug)]
pub struct Json<T>(PhantomData<fn() -> T>);

#[cfg(feature = "json")]
impl<T: Serialize + DeserializeOwned + 'static> Codec for Json<T> {
    type Value = T;

    fn encode(value: &T) -> Result<impl AsRef<[u8]>, CodecError> {
        Ok(serde_json::to_vec(value)?)
    }

    fn decode(bytes: &[u8]) -> Result<T, CodecError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

/// Stores values in postcard's format. That is small and fast, but has no field names, so a type must
/// keep its shape for as long as its values are stored.
#[cfg(feature = "postcard")]
#[derive(Debug)]
pub struct Postcard<T>(PhantomData<fn() -> T>);

#[cfg(feature = "postcard")]
impl<T: Serialize + DeserializeOwned + 'static> Codec for Postcard<T> {
    type Value = T;

    fn encode(value: &T) -> Result<impl AsRef<[u8]>, CodecError> {
        Ok(postcard::to_vec(value)?)
    }

    fn decode(bytes: &[u8]) -> Result<T, CodecError> {
        match postcard::take_from_bytes(bytes)? {
            (value, []) => Ok(value),
            (_, rest) => Err(format!("{} bytes are left over", rest.len()).into()),
        }
    }
}
