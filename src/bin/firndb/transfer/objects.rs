//! Reads a user's own JSON Lines. Fields are found without building the object or reading its numbers.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::fields::{Fields, Mapping};
use super::format::{Marker, explain};
use super::source::{Record, Source};
use crate::blob::Blob;
use crate::database::Destination;
use crate::input::Lines;
use crate::key::KeyFormat;
use crate::output::quoted;

pub struct Objects<'a> {
    lines: &'a mut Lines,
    mapping: &'a Mapping,
    has_begun: bool,
}

impl<'a> Objects<'a> {
    pub fn new(lines: &'a mut Lines, mapping: &'a Mapping) -> Self {
        Self { lines, mapping, has_begun: false }
    }
}

impl Source for Objects<'_> {
    fn advance(&mut self) -> Result<bool> {
        let has_line = self.lines.advance()?;
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let is_export = is_first && Marker::is_header(self.lines.text());
        ensure!(!is_export, "this is an export; import it without options");
        Ok(has_line)
    }

    fn line(&self) -> u64 {
        self.lines.number()
    }

    fn record(&self, destination: &Destination) -> Result<Record<'_>> {
        // The search for a field checks the line too.
        if self.mapping.names().next().is_none() {
            member(self.lines.text(), None)?;
        }
        self.mapping.record(self, destination)
    }
}

impl Fields for Objects<'_> {
    fn key(&self, names: &[FieldPath], keys: &KeyFormat) -> Result<Vec<u8>> {
        let values = names.iter().map(|name| name.find(self.lines.text()));
        keys.read_json(&values.collect::<Result<Vec<_>>>()?)
    }

    /// A string's text, or any other value's JSON as it is written.
    fn text(&self, name: &FieldPath) -> Result<Cow<'_, str>> {
        let json = name.find(self.lines.text())?.get();
        if !json.starts_with('"') {
            return Ok(json.into());
        }
        let text = serde_json::from_str::<String>(json).ok();
        let why = || format!("the field {} has half of a UTF-16 pair in it", quoted(&name.text));
        text.map(Cow::from).with_context(why)
    }

    fn whole(&self) -> Result<Cow<'_, [u8]>> {
        Ok(self.lines.text().as_bytes().into())
    }
}

/// A column's or member's name, or a JSON Pointer such as `/user/id` through nested objects.
#[derive(Clone, PartialEq)]
pub struct FieldPath {
    text: String,
    outer: Vec<String>,
    name: String,
}

impl From<String> for FieldPath {
    fn from(text: String) -> Self {
        let unescape = |name: &str| name.replace("~1", "/").replace("~0", "~");
        let pointer = text.strip_prefix('/').into_iter().flat_map(|names| names.split('/'));
        let mut outer: Vec<_> = pointer.map(unescape).collect();
        let name = outer.pop().unwrap_or_else(|| text.clone());
        Self { text, outer, name }
    }
}

impl FieldPath {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The field's JSON, as it is written in `line`.
    fn find<'a>(&self, line: &'a str) -> Result<&'a RawValue> {
        let missing = || format!("there is no field {}", quoted(&self.text));
        let mut object = line;
        for name in &self.outer {
            let inner = member(object, Some(name))?.map(RawValue::get);
            object = inner.filter(|json| json.starts_with('{')).with_context(missing)?;
        }
        member(object, Some(&self.name))?.with_context(missing)
    }
}

fn member<'a>(object: &'a str, name: Option<&str>) -> Result<Option<&'a RawValue>> {
    const ADVICE: &str = "each line must be one JSON object";
    match object.trim_start().as_bytes() {
        [b'{', ..] => {}
        [b'[', ..] => bail!("{ADVICE}; `jq -c '.[]'` turns an array into such lines"),
        _ => bail!("{ADVICE}, and this is {}; --format reads CSV and dumps", quoted(object)),
    }
    ensure!(object.trim() != "{", "{ADVICE}; `jq -c .` puts an indented one on one line");
    let mut parser = serde_json::Deserializer::from_str(object);
    let found = parser.deserialize_map(Member(name)).map_err(|why| explain(why, object))?;
    parser.end().map_err(|why| explain(why, object))?;
    Ok(found)
}

struct Member<'a>(Option<&'a str>);

impl<'de> Visitor<'de> for Member<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some(Blob(name)) = map.next_key()? {
            if Some(&*name) != self.0.map(str::as_bytes) {
                map.next_value::<IgnoredAny>()?;
            } else if found.replace(map.next_value()?).is_some() {
                return Err(de::Error::custom(format_args!("{} is there twice", quoted(name))));
            }
        }
        Ok(found)
    }
}
