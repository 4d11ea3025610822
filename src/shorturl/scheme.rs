//! From a URL to its candidate codes. Other programs compute the same codes, so none may change.

use std::{array, iter};

use md5::{Digest, Md5};

use super::Code;

const CODE_LEN: usize = 6;
/// Base 32 uses the first 32 characters.
const ALPHABET: &[u8; 62] = b"abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// A way to turn an MD5 digest into four codes of six characters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Scheme {
    /// True base 62, with 62^6 codes: about 57 billion.
    #[default]
    Base62,
    /// Lower-case letters and the digits 0 to 5, with 2^30 codes: about a billion.
    Base32,
    /// Looks like base 62, but has 2^24 codes: under 17 million. Use it to reproduce existing links.
    MaskedBase62,
}

impl Scheme {
    /// The four codes of an MD5 digest.
    #[inline]
    pub fn codes(self, digest: [u8; 16]) -> [Code; 4] {
        let number = u128::from_be_bytes(digest);
        let turns = [0, 32, 64, 96].map(|bits| number.rotate_left(bits));
        match self {
            Self::Base62 => turns.map(base62),
            Self::Base32 => turns.map(masked::<0x1F>),
            Self::MaskedBase62 => turns.map(masked::<0x3D>),
        }
    }
}

/// Whether `code` has the form that all schemes give their codes.
pub(super) fn could_be_computed(code: Code) -> bool {
    let text = code.as_str();
    text.len() == CODE_LEN && text.bytes().all(|byte| ALPHABET.contains(&byte))
}

/// The code of the first 32-bit word of `number`.
#[inline]
fn masked<const MASK: u32>(number: u128) -> Code {
    let word = (number >> 96) as u32 & 0x3FFF_FFFF;
    let text: [u8; CODE_LEN] = array::from_fn(|i| ALPHABET[(word >> (5 * i) & MASK) as usize]);
    Code::from_ascii(&text)
}

/// The code of the lowest six base-62 digits of `number`.
#[inline]
fn base62(number: u128) -> Code {
    // A 128-bit division would cost a good part of the hash. 62^6 is 2^6 * 31^6, so set six bits
    // aside and reduce the rest by 31^6, where the weighted sum of its four words fits 64 bits.
    const ODD: u128 = 31u128.pow(CODE_LEN as u32);
    let word = |shift: u32| u64::from((number >> 6 >> shift) as u32) * ((1 << shift) % ODD) as u64;
    let low = ((word(0) + word(32) + word(64) + word(96)) % ODD as u64) << 6 | number as u64 & 63;

    let base = PAIRS.len() as u64;
    let high = low / PAIRS.len() as u64;
    let pair = |value: u64| u64::from(PAIRS[value as usize]);
    let text = pair(low % base) | pair(high % base) << 16 | pair(high / base) << 32;
    Code::from_ascii(&text.to_le_bytes())
}

/// The two characters of each number below 62^2, little-endian. They halve the divisions.
static PAIRS: [u16; 62 * 62] = {
    let mut pairs = [0; 62 * 62];
    let mut n = 0;
    while n < pairs.len() {
        pairs[n] = u16::from_le_bytes([ALPHABET[n % 62], ALPHABET[n / 62]]);
        n += 1;
    }
    pairs
};

/// Computes the codes of URLs, from a scheme and two salts. It needs no database.
///
/// ```
/// use firndb::shorturl::{Coder, Scheme};
///
/// assert_eq!(Coder::default().codes("https://example.com/")[0].as_str(), "DfrSwH");
///
/// let salted = Coder::new(Scheme::Base32).salted("pre", "post");
/// assert_eq!(salted.codes("https://example.com/")[0].as_str(), "2xxdxc");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coder {
    scheme: Scheme,
    prefix: String,
    suffix: String,
}

impl Coder {
    /// A coder without salts.
    pub fn new(scheme: Scheme) -> Self {
        Self { scheme, ..Self::default() }
    }

    /// Hashes `prefix + url + suffix` in place of the URL alone.
    #[must_use]
    pub fn salted(self, prefix: impl Into<String>, suffix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), suffix: suffix.into(), ..self }
    }

    /// The four codes of `url`. Any text will do: it is neither checked nor trimmed.
    #[inline]
    pub fn codes(&self, url: &str) -> [Code; 4] {
        self.scheme.codes(self.digest(url))
    }

    /// The four [`codes`](Self::codes), then four from the MD5 of the digest's 16 bytes, and so on
    /// without end.
    pub fn candidates(&self, url: &str) -> impl Iterator<Item = Code> + use<> {
        let scheme = self.scheme;
        iter::successors(Some(self.digest(url)), |digest| Some(Md5::digest(digest).into()))
            .flat_map(move |digest| scheme.codes(digest))
    }

    #[inline]
    fn digest(&self, url: &str) -> [u8; 16] {
        if self.prefix.is_empty() && self.suffix.is_empty() {
            return Md5::digest(url).into();
        }
        let mut md5 = Md5::new();
        for part in [&self.prefix, url, &self.suffix] {
            md5.update(part);
        }
        md5.finalize().into()
    }
}
