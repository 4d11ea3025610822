//! Keys as people type and read them, for a key type that is known only by its name.

mod field;
mod json;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use firndb::MAX_KEY_LEN;

use crate::output::{counted, quoted};
use field::{Class, Field, Position};

pub const RAW: &str = "raw";
pub const UID64: &str = "uid64";

/// How the keys of one keyspace are spelled.
#[derive(Clone, Debug)]
pub struct KeyFormat {
    pub type_name: String,
    /// None for an application's own type, whose keys are spelled as their stored bytes in hex.
    fields: Vec<Field>,
}

/// The stored bytes of a key, or of a tuple's first fields.
pub struct Leading {
    pub bytes: Vec<u8>,
    /// How many of the tuple's fields are left out.
    pub missing: usize,
}

impl Leading {
    fn all(bytes: Vec<u8>) -> Self {
        Self { bytes, missing: 0 }
    }

    fn whole(self, format: &KeyFormat) -> Result<Vec<u8>> {
        let lacks = self.missing as u64;
        let type_name = &format.type_name;
        let len = self.bytes.len();
        ensure!(lacks == 0, "the key lacks {} of {type_name}", counted(lacks, "field"));
        ensure!(len <= MAX_KEY_LEN, "the key has {len} bytes, and the most is {MAX_KEY_LEN}");
        Ok(self.bytes)
    }
}

impl KeyFormat {
    pub fn of(type_name: &str) -> Self {
        let fields = match type_name.starts_with('(') && type_name.contains(',') {
            // A nested tuple is stored as its fields in a row, so the brackets say nothing.
            true => {
                type_name.split(',').map(|it| Field::named(it.trim_matches(['(', ')']))).collect()
            }
            false => Field::named(type_name).map(|field| vec![field]),
        };
        Self { type_name: type_name.to_owned(), fields: fields.unwrap_or_default() }
    }

    /// The same keys as their stored bytes, if `hex` is set.
    pub fn or_hex(self, hex: bool) -> Self {
        if hex { Self { fields: Vec::new(), ..self } } else { self }
    }

    pub fn is_tuple(&self) -> bool {
        self.fields.len() > 1
    }

    fn position(&self) -> Position {
        if self.is_tuple() { Position::InTuple } else { Position::Alone }
    }

    /// Reads a whole key.
    pub fn read(&self, text: &OsStr) -> Result<Vec<u8>> {
        self.read_leading(text)?.whole(self)
    }

    /// Reads a key or a tuple's first fields. Those have commas between them, or are a JSON array.
    pub fn read_leading(&self, text: &OsStr) -> Result<Leading> {
        match text.as_encoded_bytes() {
            text if !self.is_tuple() => self.encode([Ok(text.into())]),
            json @ [b'[', ..] => self.read_array(json),
            text => self.encode(text.split(|&byte| byte == b',').map(|part| Ok(part.into()))),
        }
    }

    /// Reads the start of a text key, or a tuple's first fields.
    pub fn read_prefix(&self, text: &OsStr) -> Result<Leading> {
        match self.fields[..] {
            [Field { class: Class::Text, .. }] => Ok(Leading::all(text.as_encoded_bytes().into())),
            [Field { name, .. }] => bail!("{name} keys have no prefixes; use --from and --to"),
            _ => self.read_leading(text),
        }
    }

    /// Whether the field that follows `prefix`, or else the first field, is a `Uid64`.
    pub fn has_id_after(&self, prefix: Option<&Leading>) -> bool {
        let at = prefix.map_or(0, |prefix| self.fields.len() - prefix.missing);
        self.fields.get(at).is_some_and(|field| field.name == UID64)
    }

    fn encode<'a>(
        &self,
        texts: impl IntoIterator<Item = Result<Cow<'a, [u8]>>>,
    ) -> Result<Leading> {
        let mut bytes = Vec::new();
        let mut fields = self.fields.iter();
        for (at, text) in texts.into_iter().enumerate() {
            match fields.next() {
                Some(field) => field.encode(&text?, self.position(), &mut bytes)?,
                None if at == 0 => bytes = from_hex(&text?)?,
                None => bail!("the key has too many fields for the type {}", self.type_name),
            }
        }
        Ok(Leading { bytes, missing: fields.len() })
    }

    /// The texts of the fields, if `key` is of the type.
    fn decode(&self, mut key: &[u8]) -> Option<Vec<Vec<u8>>> {
        let texts = self.fields.iter().map(|field| (field.decode)(&mut key, self.position()));
        texts.collect::<Option<Vec<_>>>().filter(|texts| !texts.is_empty() && key.is_empty())
    }

    /// Whether `key` is of the type.
    pub fn admits(&self, key: &[u8]) -> bool {
        self.decode(key).is_some()
    }

    /// The text that [`Self::read`] takes for `key`. One that is not of the type comes out in hex.
    pub fn show(&self, key: &[u8]) -> Vec<u8> {
        let Some(texts) = self.decode(key) else { return format!("0x{}", hex::encode(key)).into() };
        let is_plain = |text: &Vec<u8>| {
            !text.starts_with(b"[")
                && str::from_utf8(text).is_ok_and(|it| !it.contains(|c: char| c == ',' || c < ' '))
        };
        match !self.is_tuple() || texts.iter().all(is_plain) {
            true => texts.join(&b','),
            false => serde_json::to_vec(&self.to_json(key)).expect("a key has a JSON form"),
        }
    }
}

/// Takes the name of a built-in type, where a tuple may go without its brackets.
impl FromStr for KeyFormat {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase().replace(' ', "");
        let inner = text.strip_prefix('(').and_then(|it| it.strip_suffix(')')).unwrap_or(&text);
        let names: Vec<_> = inner.split(',').collect();
        if let Some(unknown) = names.iter().find(|name| Field::named(name).is_none()) {
            bail!("{} is none of {}", quoted(unknown), Field::all_names());
        }
        match names.len() {
            1 => Ok(Self::of(inner)),
            _ if names.contains(&RAW) => bail!("in a tuple, use bytes in place of raw"),
            2..=4 => Ok(Self::of(&format!("({inner})"))),
            _ => bail!("a tuple has two to four fields"),
        }
    }
}

fn from_hex(text: &[u8]) -> Result<Vec<u8>> {
    hex::decode(text.strip_prefix(b"0x").unwrap_or(text))
        .with_context(|| format!("{} is not a key's stored bytes in hex", quoted(text)))
}
