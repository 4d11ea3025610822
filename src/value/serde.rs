//! Codecs for types that serde can serialize.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Codec, CodecError};

/// Stores values as JSON, which tools can read and which tolerates new optional fields.
///
/// JSON has no NaN or infinity. Such a number is refused, except that in an `Option` it becomes `None`.
#[cfg(feature = "json")]
#[derive(Debug)]
pub struct Json<T>(PhantomData<fn() -> T>);

#[cfg(feature = "json")]
impl<T: Serialize + DeserializeOwned + 'static> Codec for Json<T> {
    type Value = T;

    fn encode(value: &T) -> Result<impl AsRef<[u8]>, CodecError> {
        let json = serde_json::to_string(value)?;
        // That is also what becomes of a NaN or an infinity, which would then not decode.
        if json.contains("null") {
            Self::decode(json.as_bytes())
                .map_err(|why| format!("its JSON would not decode: {why}"))?;
        }
        Ok(json)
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
        use postcard::{DecodeError, DeserializerError};
        match postcard::take_from_bytes(bytes) {
            Ok((value, [])) => Ok(value),
            Ok((_, rest)) => Err(format!("{} bytes are left over", rest.len()).into()),
            Err(DeserializerError::Decode(DecodeError::Pop(_))) => {
                Err("the bytes end early".into())
            }
            Err(error) => Err(error.into()),
        }
    }
}
