//! Keys as JSON.
//!
//! A tuple is an array. Numbers of over 32 bits are written as strings, which no reader rounds, and
//! are read from either form without passing through a float. A key that does not decode as its
//! keyspace's type is `{"hex": "..."}`, so every key has a spelling that gives its bytes back. So is
//! a field of an application's own type.

use std::borrow::Cow;
use std::iter::repeat;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::field::Class;
use super::{KeyFormat, Leading, from_hex};
use crate::blob::Blob;
use crate::output::quoted;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    hex: String,
}

/// A key that is ready to be written as JSON.
#[derive(Serialize)]
#[serde(untagged)]
enum Spelling {
    Alone(Part),
    Tuple(Vec<Part>),
    Stored(Stored),
}

/// The text of one field.
struct Part(Class, Vec<u8>);

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(class, text) = self;
        let word = || str::from_utf8(text).unwrap_or_default();
        match class {
            Class::SmallNumber if let Ok(number) = word().parse() => {
                serializer.serialize_i64(number)
            }
            Class::Truth => serializer.serialize_bool(text == b"true"),
            Class::Opaque => {
                let hex = word().trim_start_matches("0x").to_owned();
                Stored { hex }.serialize(serializer)
            }
            _ => Blob::from(&text[..]).serialize(serializer),
        }
    }
}

impl KeyFormat {
    pub fn to_json(&self, key: &[u8]) -> impl Serialize + use<> {
        let Some(texts) = self.decode(key) else {
            return Spelling::Stored(Stored { hex: hex::encode(key) });
        };
        let mut parts = self.fields.iter().zip(texts).map(|(field, text)| Part(field.class, text));
        match self.is_tuple() {
            true => Spelling::Tuple(parts.collect()),
            false => Spelling::Alone(parts.next().expect("a key that decodes has a field")),
        }
    }

    /// Reads a whole key from one JSON value, or a tuple from one value for each field.
    pub fn read_json(&self, values: &[&RawValue]) -> Result<Vec<u8>> {
        let [value] = values else { return self.encode_json(values)?.whole(self) };
        if value.get().starts_with('{')
            && let Ok(Stored { hex }) = serde_json::from_str(value.get())
        {
            return Leading::all(from_hex(hex.as_bytes())?).whole(self);
        }
        match self.is_tuple() && value.get().starts_with('[') {
            true => self.read_array(value.get().as_bytes())?.whole(self),
            false => self.encode_json(values)?.whole(self),
        }
    }

    pub(super) fn read_array(&self, json: &[u8]) -> Result<Leading> {
        match serde_json::from_slice::<Vec<&RawValue>>(json) {
            Ok(values) => self.encode_json(&values),
            Err(why) => bail!("a tuple that starts with [ must be a JSON array: {why}"),
        }
    }

    fn encode_json(&self, values: &[&RawValue]) -> Result<Leading> {
        let classes = self.fields.iter().map(|field| field.class).chain(repeat(Class::Text));
        self.encode(values.iter().zip(classes).map(|(value, class)| text_of(value.get(), class)))
    }
}

/// The text of a field, from its JSON.
fn text_of(json: &str, class: Class) -> Result<Cow<'_, [u8]>> {
    match json.as_bytes() {
        number @ [b'-' | b'0'..=b'9', ..] => Ok(number.into()),
        truth @ (b"true" | b"false") if class == Class::Truth => Ok(truth.into()),
        _ if class == Class::Opaque
            && let Ok(Stored { hex }) = serde_json::from_str(json) =>
        {
            Ok(hex.into_bytes().into())
        }
        _ => serde_json::from_str(json)
            .map(|Blob(text)| text)
            .or_else(|_| bail!("a key must be a string or a number, not {}", quoted(json))),
    }
}
