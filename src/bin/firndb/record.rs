//! `put`, `get` and `append`: one record at a time.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::Args;
use firndb::{BusinessId, COUNTER, Expiry, KeyspaceInfo, Uid64};
use serde::Serialize;
use serde_json::json;

use crate::blob::Blob;
use crate::database::{self, Destination, Place, Space};
use crate::exit::Finding;
use crate::key::{KeyFormat, UID64};
use crate::output::{Output, quoted};
use crate::{input, time};

/// A record as `get`, `scan` and `export` write it in JSON.
pub fn to_json<'a>(
    keys: &KeyFormat,
    (key, value): (&[u8], &'a [u8]),
    expiry: Option<SystemTime>,
) -> impl Serialize + use<'a> {
    #[derive(Serialize)]
    struct Record<'a, K> {
        key: K,
        value: Blob<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        expires_ms: Option<u64>,
    }
    Record {
        key: keys.to_json(key),
        value: value.into(),
        expires_ms: expiry.map(time::unix_millis),
    }
}

fn holds_counters(info: &KeyspaceInfo) -> bool {
    info.merge_operator.as_deref() == Some(COUNTER)
}

/// A value as it is, except that a person at a terminal gets a counter as a number.
pub fn to_text<'a>(value: &'a [u8], info: &KeyspaceInfo, out: &Output) -> Cow<'a, [u8]> {
    match value.try_into() {
        Ok(count) if out.is_terminal && holds_counters(info) => {
            i64::from_le_bytes(count).to_string().into_bytes().into()
        }
        _ => value.into(),
    }
}

/// A value as it is, except that a keyspace of counters takes a decimal number.
pub fn from_text<'a>(text: Cow<'a, [u8]>, destination: &Destination) -> Result<Cow<'a, [u8]>> {
    if !destination.existing.as_ref().is_some_and(holds_counters) {
        return Ok(text);
    }
    // Stored as text, the value would make the application's next increment fail.
    let count = String::from_utf8_lossy(&text).trim().parse::<i64>();
    let why = || format!("the keyspace holds counters, and {} is none", quoted(&text));
    Ok(count.with_context(why)?.to_le_bytes().to_vec().into())
}

#[derive(Args)]
struct KeyArgs {
    /// The key, written as the keyspace's type: pear, -7, or alice,42 for a tuple
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    /// KEY is the key's stored bytes in hex
    #[arg(long)]
    hex: bool,
}

impl KeyArgs {
    fn read(&self, keys: &KeyFormat) -> Result<Vec<u8>> {
        keys.clone().or_hex(self.hex).read(&self.key)
    }
}

pub fn absent(key: &OsStr, place: &Place) -> Finding {
    let key = quoted(key.as_encoded_bytes());
    let keyspace = quoted(&place.keyspace);
    Finding::Absent(format!("there is no key {key} in keyspace {keyspace}"))
}

/// Store a value under a key, creating the database and keyspace if need be
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb put shop.db fruit pear green
  firndb put shop.db photos pear < pear.jpg
  firndb put shop.db sessions abc 'user 7' --ttl 30m
  firndb put shop.db floors -2 garage --key-type i32
  firndb put shop.db orders alice,42 paid --key-type string,u64
  firndb put shop.db flags -- --verbose on      (after --, nothing is an option)")]
pub struct Put {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    key: KeyArgs,
    /// The value. If it is - or left out, standard input is stored exactly
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// A new keyspace's key type: raw (the default), string, bytes, u8 to u128, i8 to i128, bool,
    /// uuid, uid64, uid62, uid32, code, or a tuple such as string,u64
    #[arg(long, value_name = "TYPE")]
    key_type: Option<KeyFormat>,
    /// Let the record expire after this long, such as 90s or 7d
    #[arg(long, value_name = "SPAN", value_parser = time::duration)]
    ttl: Option<Duration>,
}

impl Put {
    pub fn run(self) -> Result<()> {
        let text = input::value(self.value)?;
        let destination = Destination::find(self.place, self.key_type)?;
        let key = self.key.read(&destination.keys)?;
        let value = from_text(text.into(), &destination)?;
        let (db, keyspace) = destination.open()?;
        keyspace.put_expiring(key, value, self.ttl.map_or(Expiry::Never, Expiry::After))?;
        Ok(db.close()?)
    }
}

/// Print the value of a key
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb get shop.db fruit pear
  firndb get shop.db photos pear > pear.jpg
  firndb get shop.db sessions abc --json        (with its expiry)
  firndb get shop.db hashes 00ff17 --hex

It exits with 1 if the key is absent.")]
pub struct Get {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    key: KeyArgs,
}

impl Get {
    pub fn run(self, out: &mut Output) -> Result<()> {
        let db = database::read(&self.place.db)?;
        let Space { handle, info, keys } = Space::find(&db, &self.place.keyspace)?;
        let key = self.key.read(&keys)?;
        let moment = db.snapshot();
        let value = moment.get(&handle, &key)?.ok_or_else(|| absent(&self.key.key, &self.place))?;
        match out.wants_json {
            true => out.json(&to_json(&keys, (&key, &value), moment.expiry(&handle, &key)?)),
            false => out.value(&to_text(&value, &info, out)),
        }
    }
}

/// Store a value under a new time-ordered ID, and print the ID
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb append shop.db events 'signed up'
  uptime | firndb append shop.db events")]
pub struct Append {
    #[command(flatten)]
    place: Place,
    /// The value. If it is - or left out, standard input is stored exactly
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// The business ID to put in the new ID, 0 to 1023
    #[arg(long, value_name = "N", default_value_t)]
    business: BusinessId,
}

impl Append {
    pub fn run(self, out: &mut Output) -> Result<()> {
        let value = input::value(self.value)?;
        let (db, keyspace) = Destination::find(self.place, Some(KeyFormat::of(UID64)))?.open()?;
        let log = db.typed_keyspace::<Uid64>(keyspace.name())?.with_business(self.business);
        let id = log.append(value)?;
        db.close()?;
        out.either(id, &json!({ "key": id.to_string(), "time": time::show(log.time_of(id)) }))
    }
}
