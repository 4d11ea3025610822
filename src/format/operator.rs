//! Merge operators, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::filter::Filter;

/// The name of the built-in merge operator, which adds 8-byte little-endian `i64`s and wraps.
pub const COUNTER: &str = "counter";

/// Applies an operand (the second argument) to a key's value, or says why it cannot.
pub(crate) type Operator =
    Arc<dyn Fn(Option<Vec<u8>>, &[u8]) -> Result<Vec<u8>, String> + Send + Sync>;

/// The functions that users have registered.
#[derive(Clone, Default)]
pub(crate) struct Operators {
    pub mergers: BTreeMap<String, Operator>,
    pub filters: BTreeMap<String, Filter>,
}

impl Operators {
    pub fn get(&self, name: &str) -> Option<Operator> {
        if name == COUNTER { Some(Arc::new(add)) } else { self.mergers.get(name).cloned() }
    }
}

fn add(value: Option<Vec<u8>>, operand: &[u8]) -> Result<Vec<u8>, String> {
    let mut value = value.unwrap_or_else(|| vec![0; 8]);
    let sum = count(&value)?.wrapping_add(count(operand)?);
    value.copy_from_slice(&sum.to_le_bytes());
    Ok(value)
}

pub(crate) fn count(bytes: &[u8]) -> Result<i64, String> {
    let len = bytes.len();
    bytes
        .try_into()
        .map(i64::from_le_bytes)
        .map_err(|_| format!("a counter has 8 bytes, not {len}"))
}
