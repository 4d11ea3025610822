//! The parsers of keys, IDs and codes.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use crate::shorturl::Code;
use crate::{BusinessId, Key, KeyBuf, Uid32, Uid62, Uid64};

/// Parses `input` as text, and its two halves as keys of each type.
pub fn parsers(input: &[u8]) {
    if let Ok(text) = str::from_utf8(input) {
        [
            as_text::<Uid64>,
            as_text::<Uid62>,
            as_text::<Uid32>,
            as_text::<BusinessId>,
            as_text::<Code>,
        ]
        .iter()
        .for_each(|check| check(text));
    }
    let checks = [
        as_keys::<u8>,
        as_keys::<i16>,
        as_keys::<i64>,
        as_keys::<u128>,
        as_keys::<String>,
        as_keys::<Vec<u8>>,
        as_keys::<Uid64>,
        as_keys::<Uid62>,
        as_keys::<Uid32>,
        as_keys::<Code>,
        as_keys::<(String, Uid64)>,
        as_keys::<(Code, Vec<u8>, i8)>,
        as_keys::<((u8, String), Uid32, Vec<u8>, String)>,
    ];
    checks.iter().for_each(|check| check(input.split_at(input.len() / 2).into()));
}

fn as_text<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

/// What decodes has exactly one spelling, and sorts as that does: as a whole key and as a field.
fn as_keys<K: Key + Ord + Debug>(inputs: [&[u8]; 2]) {
    let whole = inputs.map(|bytes| {
        let key = K::from_key_bytes(bytes).ok()?;
        key.with_key_bytes(|encoded| assert_eq!(encoded, bytes));
        Some((key, bytes))
    });
    let fields = inputs.map(|bytes| {
        let mut rest = bytes;
        let mut encoded = KeyBuf::new();
        let key = K::decode(&mut rest).ok()?;
        key.encode(&mut encoded);
        assert_eq!([&encoded, rest].concat(), bytes);
        Some((key, &bytes[..encoded.len()]))
    });
    for pair in [whole, fields] {
        if let [Some(a), Some(b)] = pair {
            assert_eq!(a.0.cmp(&b.0), a.1.cmp(b.1), "{a:?} and {b:?}");
        }
    }
}
