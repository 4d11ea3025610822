//! Writes a bulk load's ascending entries as tables, on two threads if there are many.
//!
//! The caller's thread takes turns: it compresses one share of the entries itself, and only copies the next
//! to a buffer, from which a helper writes its own tables. So the threads meet once for each share.

use std::sync::Arc;

use super::Output;
use crate::env::health::Health;
use crate::env::memory::{Charge, Item};
use crate::env::parallel::{self, Helper};
use crate::error::Result;
use crate::format::encoding::{Decoder, Encode};
use crate::format::entry::Entry;
use crate::table::{Draft, Store};

/// The most that the lengths of a key and a payload take in a buffer.
const LENGTHS_LEN: usize = 8;

pub(crate) struct SortedLoad {
    store: Arc<Store>,
    health: Arc<Health>,
    output: Output,
    /// The bytes of entries that `output` has taken in this turn.
    own_bytes: usize,
    /// While it is the turn of the helper's share.
    filling: Option<Buffer>,
    helper: Option<Helper<Result<Share>>>,
    drafts: Vec<Draft>,
}

/// The tables that a helper has written, and its emptied buffer.
type Share = (Vec<Draft>, Buffer);

/// Sized keys, each followed by its sized payload.
struct Buffer {
    bytes: Vec<u8>,
    _charge: Charge,
}

impl SortedLoad {
    pub fn new(store: Arc<Store>, health: Arc<Health>, output: Output) -> Self {
        Self {
            store,
            health,
            output,
            own_bytes: 0,
            filling: None,
            helper: None,
            drafts: Vec::new(),
        }
    }

    /// `key` is above all keys before it.
    #[inline]
    pub fn add(&mut self, key: &[u8], entry: Entry<'_>) -> Result<()> {
        let len = key.len() + entry.encoded_len() + LENGTHS_LEN;
        let share = self.store.sizes.load_share();
        if self.own_bytes >= share {
            self.begin_filling()?;
        }
        if let Some(Buffer { bytes, .. }) = &mut self.filling {
            if bytes.len() + len <= share {
                bytes.sized(key);
                bytes.varint(entry.encoded_len() as u64);
                entry.encode(bytes);
                return Ok(());
            }
            self.hand_over();
        }
        self.own_bytes += len;
        self.output.builder_for(key)?.add(key, entry)
    }

    /// The tables, in their order.
    pub fn finish(mut self) -> Result<Vec<Draft>> {
        self.hand_over();
        self.end_turn()?;
        Ok(self.drafts)
    }

    /// One load under a memory limit has a buffer. In any other, this thread goes on with its table.
    #[cold]
    fn begin_filling(&mut self) -> Result<()> {
        self.own_bytes = 0;
        if self.helper.is_none() && !self.can_afford_a_helper() {
            return Ok(());
        }
        let used = self.end_turn()?;
        self.filling = Some(used.unwrap_or_else(|| self.new_buffer()));
        Ok(())
    }

    fn can_afford_a_helper(&self) -> bool {
        let Store { sizes, memory, .. } = &*self.store;
        let has_memory = memory.total(Item::LoadBuffers) == 0;
        has_memory && sizes.table_writers.min(parallel::cores()) > 1
    }

    fn new_buffer(&self) -> Buffer {
        let share = self.store.sizes.load_share();
        let _charge = self.store.memory.charge(Item::LoadBuffers, share as u64);
        Buffer { bytes: Vec::with_capacity(share), _charge }
    }

    /// Collects the tables of the helper and then of this thread. Returns the helper's buffer.
    fn end_turn(&mut self) -> Result<Option<Buffer>> {
        let own = self.output.finish()?;
        let (helped, buffer) = self.helper.take().map(Helper::join).transpose()?.unzip();
        self.drafts.extend(helped.into_iter().flatten().chain(own));
        Ok(buffer)
    }

    #[cold]
    fn hand_over(&mut self) {
        let Some(buffer) = self.filling.take() else { return };
        let output = self.output.successor();
        let health = self.health.clone();
        self.helper = Some(Helper::start(move || buffer.write_to(output, &health)));
    }
}

impl Buffer {
    fn write_to(mut self, mut output: Output, health: &Health) -> Result<Share> {
        let mut input = Decoder(&self.bytes);
        while let Some((key, payload)) = input.sized().zip(input.sized()) {
            health.check_open()?;
            output.builder_for(key)?.add(key, Entry::decode(payload))?;
        }
        self.bytes.clear();
        Ok((output.finish()?, self))
    }
}
