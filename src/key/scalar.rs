//! The encodings of single values.
//!
//! Integers are big-endian, with the sign bit flipped so that negative ones come first. In a field
//! of text or bytes, a zero byte is written `00 FF` and the end `00 01`. The end thus sorts before
//! any continuation, whatever the next field holds.

use super::{AsKey, Key, KeyBuf, malformed};
use crate::error::Result;
use crate::uid::{Uid32, Uid62, Uid64};

const ZERO: [u8; 2] = [0x00, 0xFF];
const END: [u8; 2] = [0x00, 0x01];

/// A built-in type that is no tuple, and so cannot be mistaken for a list of leading fields.
pub trait Scalar {}

impl<T: Scalar + ?Sized> Scalar for &T {}
impl<const N: usize> Scalar for [u8; N] {}
impl Scalar for [u8] {}
impl Scalar for Vec<u8> {}
impl Scalar for str {}
impl Scalar for String {}

/// Implements [`Key`] for a type of fixed width, given its conversions to and from a byte array.
macro_rules! fixed_width {
    ($type:ty, $name:expr, $to_bytes:expr, $from_bytes:expr) => {
        impl Scalar for $type {}

        impl Key for $type {
            fn name() -> String {
                $name.into()
            }

            #[inline]
            fn encode(&self, out: &mut KeyBuf) {
                self.with_key_bytes(|bytes| out.extend_from_slice(bytes));
            }

            #[inline]
            fn decode(input: &mut &[u8]) -> Result<Self> {
                $from_bytes(take_array::<Self, _>(input)?)
            }

            #[inline]
            fn with_key_bytes<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R {
                f(&$to_bytes(*self))
            }
        }
    };
}

// `MIN` is the sign bit of a signed type and 0 for an unsigned one.
macro_rules! integers {
    ($($int:ident)*) => {$(
        fixed_width!(
            $int,
            stringify!($int),
            |n: $int| (n ^ $int::MIN).to_be_bytes(),
            |bytes| Ok($int::from_be_bytes(bytes) ^ $int::MIN)
        );
    )*};
}

integers!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128);

fixed_width!(Uid64, "uid64", |id| u64::from(id).to_be_bytes(), |bytes| {
    Ok(u64::from_be_bytes(bytes).into())
});
fixed_width!(Uid62, "uid62", |id: Uid62| id.to_bits().to_be_bytes(), |bytes| {
    Uid62::from_bits(u128::from_be_bytes(bytes))
});
fixed_width!(Uid32, "uid32", |id| u32::from(id).to_be_bytes(), |bytes| {
    u32::from_be_bytes(bytes).try_into()
});

fixed_width!(bool, "bool", |truth| [u8::from(truth)], |bytes: [u8; 1]| match bytes {
    [byte @ (0 | 1)] => Ok(byte == 1),
    _ => Err(malformed::<bool>("the byte is neither 0 nor 1")),
});
#[cfg(feature = "uuid")]
fixed_width!(uuid::Uuid, "uuid", uuid::Uuid::into_bytes, |bytes| Ok(uuid::Uuid::from_bytes(bytes)));

impl<const N: usize> Key for [u8; N] {
    fn name() -> String {
        format!("[u8;{N}]")
    }

    #[inline]
    fn encode(&self, out: &mut KeyBuf) {
        out.extend_from_slice(self);
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Result<Self> {
        take_array::<Self, N>(input)
    }

    #[inline]
    fn with_key_bytes<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R {
        f(self)
    }
}

#[inline]
fn take_array<K: Key, const N: usize>(input: &mut &[u8]) -> Result<[u8; N]> {
    let (bytes, rest) = input.split_first_chunk().ok_or_else(|| malformed::<K>("too few bytes"))?;
    *input = rest;
    Ok(*bytes)
}

/// Implements [`Key`] for a type of any length, given its conversion from a `Vec<u8>`.
macro_rules! variable_width {
    ($type:ty, $name:expr, $from_vec:expr) => {
        impl Key for $type {
            fn name() -> String {
                $name.into()
            }

            #[inline]
            fn encode(&self, out: &mut KeyBuf) {
                escape(self.as_ref(), out);
            }

            #[inline]
            fn decode(input: &mut &[u8]) -> Result<Self> {
                unescape(input).map_err(malformed::<Self>).and_then($from_vec)
            }

            #[inline]
            fn with_key_bytes<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R {
                f(self.as_ref())
            }

            #[inline]
            fn from_key_bytes(bytes: &[u8]) -> Result<Self> {
                $from_vec(bytes.to_vec())
            }
        }
    };
}

variable_width!(Vec<u8>, "bytes", Ok);
variable_width!(String, "string", |bytes| String::from_utf8(bytes).map_err(malformed::<String>));

macro_rules! borrowed {
    ([$($generics:tt)*] $form:ty => $key:ty) => {
        impl<$($generics)*> AsKey<$key> for $form {
            #[inline]
            fn with_encoded<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R {
                f(self.as_ref())
            }

            #[inline]
            fn encode_field(&self, out: &mut KeyBuf) {
                escape(self.as_ref(), out);
            }
        }
    };
}

borrowed!([] &str => String);
borrowed!([] &[u8] => Vec<u8>);
borrowed!([const N: usize] &[u8; N] => Vec<u8>);

#[inline]
pub(super) fn escape(mut bytes: &[u8], out: &mut KeyBuf) {
    while let Some(zero) = find_zero(bytes) {
        out.extend_from_slice(&bytes[..zero]);
        out.extend_from_slice(&ZERO);
        bytes = &bytes[zero + 1..];
    }
    out.extend_from_slice(bytes);
    out.extend_from_slice(&END);
}

fn unescape(input: &mut &[u8]) -> Result<Vec<u8>, &'static str> {
    const UNENDED: &str = "the field has no end mark";
    let mut bytes = Vec::new();
    loop {
        let (plain, marked) = input.split_at(find_zero(input).ok_or(UNENDED)?);
        let (mark, rest) = marked.split_first_chunk().ok_or(UNENDED)?;
        bytes.extend_from_slice(plain);
        *input = rest;
        match *mark {
            END => return Ok(bytes),
            ZERO => bytes.push(0),
            _ => return Err("a zero byte is followed by neither 0x01 nor 0xFF"),
        }
    }
}

#[inline]
fn find_zero(bytes: &[u8]) -> Option<usize> {
    bytes.iter().position(|&byte| byte == 0)
}
