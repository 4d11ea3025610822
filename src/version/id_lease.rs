//! What the manifest knows of the IDs that have been handed out.

use std::collections::BTreeSet;

use crate::format::encoding::{Decoder, Encode};
use crate::format::number::{KeyspaceId, Tick};

/// Ticks that may be in use. The first lease starts at 0 and serves every keyspace. Each further one
/// lies above the one before, where a wall clock that was in doubt has led some keyspaces.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct IdLease {
    pub start: Tick,
    /// Only ticks below this may be handed out.
    pub ceiling: Tick,
    /// The keyspaces that may have IDs from here, and so can have none from below.
    pub holders: BTreeSet<KeyspaceId>,
}

impl IdLease {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.start.0);
        out.varint(self.ceiling.0);
        out.list(self.holders.iter(), |space, out| out.varint(space.0.into()));
    }

    pub fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let start = input.tick()?;
        let ceiling = input.tick().filter(|&ceiling| ceiling >= start)?;
        Some(Self {
            start,
            ceiling,
            holders: input.list(Decoder::keyspace_id)?.into_iter().collect(),
        })
    }
}
