//! What tells a database from all others, its own copies included.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use crate::format::encoding::Decoder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity(pub u128);

impl Identity {
    pub fn random() -> Self {
        // A forked child has its parent's keys for hashing.
        let occasion = (std::process::id(), SystemTime::now());
        let half = || u128::from(RandomState::new().hash_one(occasion));
        Self(half() << 64 | half())
    }

    /// None is stored as 0.
    pub fn encode(identity: Option<Self>, out: &mut Vec<u8>) {
        out.extend_from_slice(&identity.map_or(0, |it| it.0).to_le_bytes());
    }

    pub fn decode(input: &mut Decoder<'_>) -> Option<Option<Self>> {
        let number = u128::from_le_bytes(input.array()?);
        Some((number != 0).then_some(Self(number)))
    }
}
