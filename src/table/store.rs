//! What all the tables of one database share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use fsst::Compressor;

use super::symbols::Symbols;
use crate::env::fs::Folder;
use crate::env::lock::Mutex;
use crate::env::memory::{Account, Item};
use crate::env::meters::Meters;
use crate::env::sizes::Sizes;

const TRAININGS_ON_CREDIT: u64 = 16;

pub(crate) struct Store {
    pub folder: Arc<Folder>,
    pub sizes: Sizes,
    pub memory: Arc<Account>,
    pub meters: Meters,
    /// The bytes of values that are yet to be compressed, to pay for the symbols trained so far.
    training_debt: AtomicU64,
    symbols: Mutex<Vec<Weak<Symbols>>>,
    /// The symbols that were last compressed with. Keyspaces often hold like values, and building a
    /// compressor takes longer than writing a small table.
    latest: Mutex<Option<(Arc<Symbols>, Arc<Compressor>)>>,
}

impl Store {
    pub fn new(folder: Arc<Folder>, sizes: Sizes, memory: Arc<Account>) -> Arc<Self> {
        Arc::new(Self {
            folder,
            sizes,
            memory,
            meters: Meters::default(),
            training_debt: AtomicU64::new(0),
            symbols: Mutex::default(),
            latest: Mutex::default(),
        })
    }

    /// A store for another folder, or another handle on this one. It counts towards the same limit.
    pub fn beside(&self, folder: Arc<Folder>) -> Arc<Self> {
        Self::new(folder, self.sizes, self.memory.clone())
    }

    /// The heap that live tables take for their summaries, indexes and symbols.
    pub fn heap_bytes(&self) -> usize {
        let tables = self.memory.own(Item::Tables) + self.memory.own(Item::Indexes);
        tables as usize + self.symbols.lock().len() * size_of::<Symbols>()
    }

    /// Gives the parts of one set of symbols one home. That saves memory, and lets a compaction
    /// see at a glance that it can copy compressed values as they are.
    pub(super) fn intern(&self, symbols: Symbols) -> Arc<Symbols> {
        let mut known = self.symbols.lock();
        known.retain(|weak| weak.strong_count() > 0);
        let mut others = known.iter().rev().filter_map(Weak::upgrade);
        let symbols = match others.find_map(|other| Some((other.union(&symbols)?, other))) {
            Some((union, other)) if union == *other => return other,
            Some((union, _)) => Arc::new(union),
            None => Arc::new(symbols),
        };
        known.push(Arc::downgrade(&symbols));
        symbols
    }

    /// Learns symbols from `values`, unless that has been done too often of late. It takes milliseconds
    /// and 3 MiB, which thousands of small tables could not each afford.
    pub(super) fn train(&self, values: &Vec<&[u8]>) -> Option<Symbols> {
        let price = self.sizes.table / 16;
        let borrow = |debt| (debt < TRAININGS_ON_CREDIT * price).then_some(debt + price);
        self.training_debt.try_update(Relaxed, Relaxed, borrow).ok()?;
        self.memory.with_scratch(|| Symbols::train(values))
    }

    /// Says that values of this length have gone into a table.
    pub(super) fn pay_for_training(&self, bytes: usize) {
        self.training_debt.update(Relaxed, Relaxed, |debt| debt.saturating_sub(bytes as u64));
    }

    pub(super) fn latest_symbols(&self) -> Option<Arc<Symbols>> {
        self.latest.lock().as_ref().map(|(symbols, _)| symbols.clone())
    }

    pub(super) fn compressor(&self, symbols: &Arc<Symbols>) -> Option<Arc<Compressor>> {
        let mut latest = self.latest.lock();
        if latest.as_ref().is_none_or(|(latest, _)| !Arc::ptr_eq(latest, symbols)) {
            *latest = Some((symbols.clone(), Arc::new(symbols.compressor()?)));
        }
        latest.as_ref().map(|(_, compressor)| compressor.clone())
    }
}
