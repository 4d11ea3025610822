//! Typed keys: encodings whose byte order is the order of the values.
//!
//! A value has two forms. As a *field* it shows where it ends, so fields can be joined and a run of
//! leading fields is a byte prefix of exactly the keys that begin with them. As a *whole key* it
//! ends with the bytes, which spares a lone string its escapes. Both forms are stored on disk, and
//! each value has one spelling in each.

mod bounds;
mod buf;
pub(crate) mod hash;
pub(crate) mod order;
mod scalar;
mod tuple;

use bytes::Bytes;

use crate::error::{Error, Result};

pub use bounds::{KeyBounds, Prefixes};
pub use buf::KeyBuf;

/// A type that can key a keyspace.
///
/// It is implemented for the integers, `bool`, `String`, `Vec<u8>`, `[u8; N]`, `Uuid`, the ID types,
/// short codes and tuples of two to four keys. A type of your own usually encodes its fields in turn:
///
/// ```
/// use firndb::{Key, KeyBuf, Result};
///
/// #[derive(Debug, PartialEq)]
/// struct Seat {
///     hall: String,
///     number: u16,
/// }
///
/// impl Key for Seat {
///     fn name() -> String {
///         "seat".into()
///     }
///
///     fn encode(&self, out: &mut KeyBuf) {
///         self.hall.encode(out);
///         self.number.encode(out);
///     }
///
///     fn decode(input: &mut &[u8]) -> Result<Self> {
///         Ok(Self { hall: Key::decode(input)?, number: Key::decode(input)? })
///     }
/// }
///
/// let seat = Seat { hall: "east".into(), number: 7 };
/// assert_eq!(seat.with_key_bytes(Seat::from_key_bytes)?, seat);
/// # Ok::<(), firndb::Error>(())
/// ```
///
/// A tool that has only a type's [name](Key::name) treats a tuple as its fields'
/// [`encode`](Key::encode) and [`decode`](Key::decode) in turn, and any other type with
/// [`with_key_bytes`](Key::with_key_bytes) and [`from_key_bytes`](Key::from_key_bytes).
pub trait Key: Sized + 'static {
    /// The name stored with a keyspace, which refuses to open as a type of another name.
    ///
    /// The built-in names are `u8` to `u128`, `i8` to `i128`, `bool`, `string`, `bytes`, `uuid`, `uid64`,
    /// `uid62`, `uid32`, `code`, and the likes of `[u8;16]` and `(string,uid64)`. `raw` is taken by [`Raw`].
    fn name() -> String;

    /// Appends the value as a field.
    ///
    /// The bytes must sort as the values do, and no value's bytes may be a prefix of another's.
    fn encode(&self, out: &mut KeyBuf);

    /// Reads one field from the front of `input` and leaves the rest there.
    fn decode(input: &mut &[u8]) -> Result<Self>;

    /// Lends the value's bytes as a whole key. By default these are the bytes of the field.
    #[inline]
    fn with_key_bytes<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R {
        KeyBuf::lend(|out| self.encode(out), f)
    }

    /// The inverse of [`with_key_bytes`](Key::with_key_bytes). Override both or neither.
    #[inline]
    fn from_key_bytes(mut bytes: &[u8]) -> Result<Self> {
        let key = Self::decode(&mut bytes)?;
        match bytes.len() {
            0 => Ok(key),
            extra => Err(malformed::<Self>(format_args!("{extra} bytes are left over"))),
        }
    }
}

/// Marks a keyspace whose keys, or values, are plain bytes.
#[derive(Clone, Copy, Debug)]
pub enum Raw {}

/// What a keyspace can be keyed by: [`Raw`] or any [`Key`].
pub trait KeyType: sealed::Sealed + 'static {
    /// The type in which reads return keys.
    type Owned;

    /// The name stored with the keyspace.
    fn name() -> String;

    /// Turns a stored key into the type that reads return. `own` copies bytes that are to be kept.
    fn from_encoded(bytes: &[u8], own: impl FnOnce(&[u8]) -> Bytes) -> Result<Self::Owned>;
}

impl KeyType for Raw {
    type Owned = Bytes;

    fn name() -> String {
        "raw".into()
    }

    #[inline(always)]
    fn from_encoded(bytes: &[u8], own: impl FnOnce(&[u8]) -> Bytes) -> Result<Bytes> {
        Ok(own(bytes))
    }
}

impl<K: Key> KeyType for K {
    type Owned = K;

    fn name() -> String {
        <K as Key>::name()
    }

    #[inline]
    fn from_encoded(bytes: &[u8], _: impl FnOnce(&[u8]) -> Bytes) -> Result<K> {
        K::from_key_bytes(bytes)
    }
}

/// An argument that stands for a key of type `K`.
///
/// | keyspace | accepts |
/// | --- | --- |
/// | [`Raw`] | anything `AsRef<[u8]>` |
/// | any [`Key`] | the key, or a reference to it |
/// | `String` | also `&str` |
/// | `Vec<u8>` | also `&[u8]` and `&[u8; N]` |
/// | a tuple | also a tuple of the above, such as `(&str, Uid64)` |
#[diagnostic::on_unimplemented(message = "`{Self}` is not a key of a `Keyspace<{K}>`")]
pub trait AsKey<K> {
    /// Lends the bytes of the whole key.
    fn with_encoded<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R;

    /// Appends the value as one field of a longer key.
    fn encode_field(&self, out: &mut KeyBuf);
}

impl<T: AsRef<[u8]> + ?Sized> AsKey<Raw> for T {
    #[inline]
    fn with_encoded<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R {
        f(self.as_ref())
    }

    #[inline]
    fn encode_field(&self, out: &mut KeyBuf) {
        scalar::escape(self.as_ref(), out);
    }
}

macro_rules! as_own_key {
    ($($form:ty),*) => {$(
        impl<K: Key> AsKey<K> for $form {
            #[inline]
            fn with_encoded<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R {
                K::with_key_bytes(self, f)
            }

            #[inline]
            fn encode_field(&self, out: &mut KeyBuf) {
                K::encode(self, out);
            }
        }
    )*};
}

as_own_key!(K, &K);

/// An argument that selects the keys of type `K` that begin with it.
///
/// | keyspace | accepts |
/// | --- | --- |
/// | [`Raw`], `Vec<u8>` | leading bytes |
/// | `String` | leading text |
/// | a pair | its first field |
/// | a longer tuple | a tuple of its leading fields, or the first alone if it is of a built-in type |
///
/// Fields match whole: on `(String, Uid64)` keys, `"al"` does not select the keys of `"alice"`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a prefix in a `Keyspace<{K}>`")]
pub trait AsPrefix<K> {
    /// Lends the bytes that the selected keys begin with.
    fn with_prefix<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R;
}

macro_rules! prefix_of_bytes {
    ($($key:ty),*) => {$(
        impl<Q: AsKey<$key> + ?Sized> AsPrefix<$key> for Q {
            #[inline]
            fn with_prefix<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R {
                self.with_encoded(f)
            }
        }
    )*};
}

prefix_of_bytes!(Raw, String, Vec<u8>);

#[cold]
fn malformed<K: Key>(why: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("the bytes are not a key of type {}: {why}", <K as Key>::name()))
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Raw {}
    impl<K: super::Key> Sealed for K {}
}
