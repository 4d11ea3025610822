//! Room to encode a key without allocating.
//!
//! Not a `SmallVec`, whose appends are out of line and make a tuple key three times slower.

use std::fmt::{self, Debug};
use std::ops::Deref;

const INLINE_BYTES: usize = 128;

/// The buffer that a key is encoded into. It holds up to 128 bytes without allocating.
#[derive(Clone)]
pub struct KeyBuf {
    len: usize,
    inline: [u8; INLINE_BYTES],
    /// All the bytes, once `len` is past the inline room.
    spilled: Vec<u8>,
}

impl KeyBuf {
    /// An empty buffer.
    #[inline]
    pub fn new() -> Self {
        Self { len: 0, inline: [0; INLINE_BYTES], spilled: Vec::new() }
    }

    /// Appends `bytes` as they are.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        match self.inline.get_mut(self.len..end) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.spill(bytes),
        }
        self.len = end;
    }

    #[cold]
    fn spill(&mut self, bytes: &[u8]) {
        if let Some(so_far) = self.inline.get(..self.len) {
            self.spilled.extend_from_slice(so_far);
        }
        self.spilled.extend_from_slice(bytes);
    }

    /// Lends `f` the bytes that `fill` writes.
    #[inline]
    pub(super) fn lend<R>(fill: impl FnOnce(&mut Self), f: impl FnOnce(&[u8]) -> R) -> R {
        let mut out = Self::new();
        fill(&mut out);
        f(&out)
    }
}

impl Default for KeyBuf {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for KeyBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.inline.get(..self.len).unwrap_or(&self.spilled)
    }
}

impl Debug for KeyBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyBuf").field(&&**self).finish()
    }
}
