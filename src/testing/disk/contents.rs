//! One simulated file: its bytes in the page cache, and its bytes on the drive.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::image::Luck;

/// The unit in which the page cache writes back.
pub const PAGE: usize = 4096;

#[derive(Clone, Default)]
pub(super) struct Contents {
    pub cached: Arc<Vec<u8>>,
    stored: Arc<Vec<u8>>,
    /// Each state of each page since it was last clean. The kernel may have written back any.
    dirty: BTreeMap<usize, Vec<Arc<[u8]>>>,
    /// Each length since the last sync.
    lengths: Vec<usize>,
    /// The bytes that it takes on the drive.
    pub space: usize,
}

impl Contents {
    pub fn synced(bytes: Vec<u8>) -> Self {
        let space = bytes.len();
        let bytes = Arc::new(bytes);
        Self { cached: bytes.clone(), stored: bytes, space, ..Self::default() }
    }

    pub fn grow(&mut self, len: usize) {
        if len > self.cached.len() {
            Arc::make_mut(&mut self.cached).resize(len, 0);
            self.lengths.push(len);
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let end = offset + bytes.len();
        self.grow(end);
        Arc::make_mut(&mut self.cached)[offset..end].copy_from_slice(bytes);
        for page in offset / PAGE..end.div_ceil(PAGE) {
            let state = &self.cached[page * PAGE..self.cached.len().min((page + 1) * PAGE)];
            self.dirty.entry(page).or_default().push(state.into());
        }
    }

    pub fn sync(&mut self) {
        let stored = Arc::make_mut(&mut self.stored);
        stored.resize(self.cached.len(), 0);
        for (page, states) in std::mem::take(&mut self.dirty) {
            let latest = &states[states.len() - 1];
            stored[page * PAGE..][..latest.len()].copy_from_slice(latest);
        }
        self.lengths.clear();
    }

    /// As on Linux, the pages count as clean and stay readable, so no later sync writes them.
    pub fn fail_to_sync(&mut self) {
        self.dirty.clear();
    }

    pub fn after_power_cut(&self, luck: &mut Luck) -> Self {
        let mut stored = self.stored.clone();
        if let Some(&len) = luck.survivor(&self.lengths) {
            Arc::make_mut(&mut stored).resize(len, 0);
        }
        for (page, states) in &self.dirty {
            let rest = Arc::make_mut(&mut stored).get_mut(page * PAGE..).unwrap_or_default();
            for (start, piece) in (0..PAGE).step_by(luck.grain).zip(rest.chunks_mut(luck.grain)) {
                let kept = luck.survivor(states).and_then(|state| state.get(start..));
                let kept = kept.unwrap_or_default();
                let len = kept.len().min(piece.len());
                piece[..len].copy_from_slice(&kept[..len]);
            }
        }
        Self { cached: stored.clone(), space: self.space, stored, ..Self::default() }
    }
}
