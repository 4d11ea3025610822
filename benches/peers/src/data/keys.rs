//! Key shapes. No two records share a key, and no absent key is any record's key.

use serde::{Deserialize, Serialize};

/// What keys look like, and in which order they arrive.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Shape {
    /// Ascending Uid64s, in bursts, with uneven gaps and six business IDs
    Uid,
    /// 16 random bytes
    Random,
    /// 30 to 45 bytes of text with shared prefixes, in random order
    Text,
    /// Random UUIDs as text
    Uuid,
    /// Paths of 100 bytes or so with long shared prefixes, in random order
    Path,
    /// Uid64s, newest first
    Descending,
    /// Ascending Uid64s, of which one in a hundred arrives up to 50,000 records late
    Late,
    /// Consecutive 64-bit numbers
    Sequence,
}

const TABLES: [&str; 6] = [
    "users/",
    "orders/",
    "invoices/",
    "subscriptions/",
    "audit/sign-ins/",
    "notification-history/",
];

impl Shape {
    /// Appends a record's key, or if not `stored`, an absent key of the same shape.
    pub(super) fn write(self, record: u64, stored: bool, out: &mut Vec<u8>) {
        let unique = scramble(record * 2 + u64::from(!stored));
        let noise = scramble(unique);
        let table = TABLES[(noise >> 32) as usize % TABLES.len()].as_bytes();
        match self {
            Self::Uid => out.extend(uid(record, stored).to_be_bytes()),
            Self::Descending => out.extend(uid(u64::from(u32::MAX) - record, stored).to_be_bytes()),
            Self::Late if record % 100 == 99 => {
                // The business ID keeps apart late records that pick the same moment.
                let moment = uid(record.saturating_sub(scramble(record) % 50_000), stored);
                let business = 512 + record / 100 % 512;
                out.extend((moment & !(1023 << 12) | business << 12).to_be_bytes());
            }
            Self::Late => Self::Uid.write(record, stored, out),
            Self::Sequence => {
                out.extend(record.to_be_bytes());
                // There is no number between two neighbours, but there is a longer key.
                out.extend((!stored).then_some(0));
            }
            Self::Random => {
                out.extend((u128::from(unique) << 64 | u128::from(noise)).to_be_bytes())
            }
            Self::Text => {
                field(out, b"org/", noise % 200, 3);
                out.push(b'/');
                field(out, table, unique, 16);
            }
            Self::Uuid => {
                field(out, b"", unique >> 32, 8);
                field(out, b"-", noise, 4);
                field(out, b"-4", noise >> 16, 3);
                field(out, b"-", 0x8000 | (noise >> 28) & 0x3fff, 4);
                field(out, b"-", noise >> 48, 4);
                field(out, b"", unique, 8);
            }
            Self::Path => {
                field(out, b"/srv/storage/production/eu-west/customers/account-", noise % 12, 4);
                field(out, b"/exports/2026/part-", (noise >> 16) % 64, 2);
                out.push(b'/');
                field(out, table, unique, 16);
                out.extend(b".json");
            }
        }
    }
}

/// Each run of 256 records has its own burst length. A burst shares a millisecond and a business
/// ID, and its absent keys carry on its sequence.
fn uid(record: u64, stored: bool) -> u64 {
    const FIRST_MILLISECOND: u64 = 820_000_000_000;
    let run = record / 256;
    let place = record % 256;
    let burst_length = 1 + scramble(run) % 96;
    let burst = run * 256 + place / burst_length;
    let noise = scramble(burst);
    let millisecond = FIRST_MILLISECOND + burst * 16 + noise % 16;
    let business = 1 + (noise >> 32) % 6;
    let sequence = place % burst_length + if stored { 0 } else { burst_length };
    millisecond << 22 | business << 12 | sequence
}

/// Appends a label and the low hex digits of a number. `write!` would take several times as long.
fn field(out: &mut Vec<u8>, label: &[u8], number: u64, digits: u32) {
    out.extend_from_slice(label);
    out.extend((0..digits).rev().map(|i| b"0123456789abcdef"[(number >> (4 * i)) as usize & 15]));
}

/// SplitMix64's output function: it looks random, and no two inputs give the same output.
pub(super) fn scramble(number: u64) -> u64 {
    let mut x = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use clap::ValueEnum;

    use super::*;

    fn keys(shape: Shape, stored: bool) -> impl Iterator<Item = Vec<u8>> {
        (0..60_000).map(move |record| {
            let mut key = Vec::new();
            shape.write(record, stored, &mut key);
            key
        })
    }

    #[test]
    fn keys_are_distinct_and_absent_keys_are_absent() {
        for &shape in Shape::value_variants() {
            let stored: HashSet<_> = keys(shape, true).collect();
            assert_eq!(stored.len(), 60_000, "{shape}");
            assert!(keys(shape, false).all(|key| !stored.contains(&key)), "{shape}");
        }
    }

    #[test]
    fn shapes_are_as_described() {
        assert!(keys(Shape::Uid, true).is_sorted());
        assert!(keys(Shape::Descending, true).is_sorted_by(|a, b| a > b));
        assert!(!keys(Shape::Late, true).is_sorted());
        assert!(keys(Shape::Text, true).all(|key| (30..=45).contains(&key.len())));
        assert!(keys(Shape::Uuid, true).all(|key| key.len() == 36));
    }
}
