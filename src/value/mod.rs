//! Typed values: codecs, and the arguments that stand for a value.

#[cfg(any(feature = "json", feature = "postcard"))]
mod serde;

use bytes::Bytes;

use crate::error::{Error, ErrorKind, Result};
use crate::key::Raw;

#[cfg(feature = "json")]
pub use self::serde::Json;
#[cfg(feature = "postcard")]
pub use self::serde::Postcard;

/// Why a codec has refused a value.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// How values of one type are stored. See [`Keyspace::with_codec`](crate::Keyspace::with_codec).
///
/// ```
/// use firndb::{Codec, CodecError};
///
/// enum Text {}
///
/// impl Codec for Text {
///     type Value = String;
///
///     fn encode(value: &String) -> Result<impl AsRef<[u8]>, CodecError> {
///         Ok(value)
///     }
///
///     fn decode(bytes: &[u8]) -> Result<String, CodecError> {
///         Ok(str::from_utf8(bytes)?.to_owned())
///     }
/// }
///
/// let fruit = firndb::Db::temporary()?.keyspace("fruit")?.with_codec::<Text>();
/// fruit.put("pear", &"green".to_owned())?;
/// assert_eq!(fruit.get("pear")?, Some("green".to_owned()));
/// # Ok::<(), firndb::Error>(())
/// ```
pub trait Codec: 'static {
    /// What reads return, and writes take a reference to.
    type Value;

    /// The bytes to store.
    fn encode(value: &Self::Value) -> Result<impl AsRef<[u8]>, CodecError>;

    /// The inverse of [`Self::encode`]. It must not call the database.
    fn decode(bytes: &[u8]) -> Result<Self::Value, CodecError>;
}

/// What a keyspace's values can be: [`Raw`], or those of any [`Codec`].
pub trait ValueType: sealed::Sealed + 'static {
    /// The type in which reads return values.
    type Owned;

    /// Turns a stored value into the type that reads return. `own` copies bytes that are to be kept.
    fn from_stored(
        bytes: &[u8],
        own: impl FnOnce(&[u8]) -> Bytes,
    ) -> Result<Self::Owned, CodecError>;
}

impl ValueType for Raw {
    type Owned = Bytes;

    #[inline(always)]
    fn from_stored(bytes: &[u8], own: impl FnOnce(&[u8]) -> Bytes) -> Result<Bytes, CodecError> {
        Ok(own(bytes))
    }
}

impl<C: Codec> ValueType for C {
    type Owned = C::Value;

    #[inline]
    fn from_stored(bytes: &[u8], _: impl FnOnce(&[u8]) -> Bytes) -> Result<C::Value, CodecError> {
        C::decode(bytes)
    }
}

/// An argument that stands for a value of type `V`: for [`Raw`] anything `AsRef<[u8]>`, and for a
/// [`Codec`] its value, or a reference to that.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a value of a `Keyspace<_, {V}>`")]
pub trait AsValue<V> {
    /// The bytes to store.
    fn to_stored(&self) -> Result<impl AsRef<[u8]>>;
}

impl<T: AsRef<[u8]> + ?Sized> AsValue<Raw> for T {
    #[inline(always)]
    fn to_stored(&self) -> Result<impl AsRef<[u8]>> {
        Ok(self.as_ref())
    }
}

impl<C: Codec, T: std::borrow::Borrow<C::Value>> AsValue<C> for T {
    #[inline]
    fn to_stored(&self) -> Result<impl AsRef<[u8]>> {
        C::encode(self.borrow())
            .map_err(|why| Error::invalid(format!("a value cannot be encoded: {why}")))
    }
}

#[cold]
pub(crate) fn undecodable(keyspace: &str, key: &[u8], why: CodecError) -> Error {
    const SHOWN: usize = 100;
    let shown = key[..key.len().min(SHOWN)].escape_ascii();
    let more = if key.len() > SHOWN { "..." } else { "" };
    let what =
        format!("the value of key \"{shown}\"{more} in keyspace {keyspace:?} does not decode");
    Error::new(ErrorKind::Decode, format!("{what}: {why}"))
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for crate::Raw {}
    impl<C: super::Codec> Sealed for C {}
}
