//! FSST symbol tables, which compress each short value by itself.
//!
//! The library compresses. It trusts what it is given, so symbols from a file are checked
//! before it sees them, and decompression, whose input always comes from a file, is done here.
//!
//! Symbols are pieces of users' values, and pass from table to table in memory. A table stores only
//! those that its own values use, and blanks for the rest, so that no piece outlives its values.

use fsst::{Compressor, ESCAPE_CODE, Symbol};

use super::training::{self, MAX_SYMBOLS, Piece, SYMBOL_LEN};
use crate::format::encoding::{Decoder, Encode};
use crate::key::order::head;

/// What eight codes may write to.
const WINDOW: usize = 8 * SYMBOL_LEN;

/// A symbol's length. As a type of its own, it lets the compiler drop the bounds checks.
#[derive(Clone, Copy, PartialEq)]
#[repr(usize)]
#[rustfmt::skip]
enum Len { L0, L1, L2, L3, L4, L5, L6, L7, L8 }

#[derive(Clone, PartialEq)]
pub(crate) struct Symbols {
    /// By code. For a blank, after the last symbol, and for the escape code, the length is 0.
    symbols: [Symbol; 256],
    lens: [Len; 256],
    /// The size, in thousandths, to which they shrank the values that they were made for.
    pub trained_ratio: u16,
}

impl Symbols {
    /// `None` if nothing can be learnt from `values`.
    pub fn train(values: &Vec<&[u8]>) -> Option<Self> {
        Self::of(&training::train(values), 0)
    }

    /// Keeps the symbols that are safe to compress with, in the order that the library needs.
    fn new(candidates: impl Iterator<Item = Piece>, trained_ratio: u16) -> Option<Self> {
        Self::of(&training::assemble(candidates), trained_ratio)
    }

    fn of(compressor: &Compressor, trained_ratio: u16) -> Option<Self> {
        let symbols =
            training::pieces_of(compressor).map(|(word, len)| word[..len.into()].to_vec());
        Self::from_bytes(&Vec::from_iter(symbols), trained_ratio)
    }

    fn from_bytes(list: &[impl AsRef<[u8]>], trained_ratio: u16) -> Option<Self> {
        use Len::*;
        let (mut symbols, mut lens) = ([Symbol::ZERO; 256], [L0; 256]);
        for (code, bytes) in list.iter().map(AsRef::as_ref).enumerate().take(MAX_SYMBOLS) {
            lens[code] = *[L0, L1, L2, L3, L4, L5, L6, L7, L8].get(bytes.len())?;
            symbols[code] = Symbol::from_slice(&head(bytes).to_be_bytes());
        }
        (1..=MAX_SYMBOLS).contains(&list.len()).then_some(Self { symbols, lens, trained_ratio })
    }

    /// By code, up to the last that is no blank.
    fn iter(&self) -> impl Iterator<Item = Piece> {
        let count = self.lens.iter().rposition(|&len| len != Len::L0).map_or(0, |last| last + 1);
        let words = self.symbols.iter().map(|symbol| symbol.to_u64().to_le_bytes());
        words.zip(self.lens.iter().map(|&len| len as u8)).take(count)
    }

    /// The symbols of both, if they are parts of one set. That decodes whatever either does.
    pub fn union(&self, other: &Self) -> Option<Self> {
        if self.trained_ratio != other.trained_ratio {
            return None;
        }
        let mut union = self.clone();
        for code in (0..MAX_SYMBOLS).filter(|&code| other.lens[code] != Len::L0) {
            let is_same =
                self.lens[code] == other.lens[code] && self.symbols[code] == other.symbols[code];
            if self.lens[code] != Len::L0 && !is_same {
                return None;
            }
            union.symbols[code] = other.symbols[code];
            union.lens[code] = other.lens[code];
        }
        Some(union)
    }

    /// If there are blanks, which no compressor can have, the other symbols under new codes.
    pub fn without_blanks(&self) -> Option<Self> {
        self.iter().find(|&(_, len)| len == 0)?;
        Self::new(self.iter().filter(|&(_, len)| len > 0), self.trained_ratio)
    }

    /// `None` for symbols that [`Self::train`] could not have made, on which the library may panic.
    pub fn compressor(&self) -> Option<Compressor> {
        let lens: Vec<u8> = self.iter().map(|(_, len)| len).collect();
        let sorted = |mut symbols: Vec<_>| {
            symbols.sort_unstable();
            symbols
        };
        let accepted = sorted(Self::new(self.iter(), 0)?.iter().collect());
        let in_order = lens.is_sorted_by_key(|&len| len.wrapping_sub(2));
        (in_order && accepted == sorted(self.iter().collect()))
            .then(|| Compressor::rebuild_from(&self.symbols[..lens.len()], &lens))
    }

    /// The room that [`Self::decompress`] needs for `codes`.
    #[inline]
    pub fn room_for(codes: &[u8]) -> usize {
        SYMBOL_LEN * codes.len() + WINDOW
    }

    /// Writes the value that `codes` stand for and returns its length. `None` if they are malformed.
    #[inline(never)]
    pub fn decompress(&self, mut codes: &[u8], out: &mut [u8]) -> Option<usize> {
        let last_eight = match codes.last_chunk() {
            Some(eight) => u64::from_le_bytes(*eight),
            None => head(codes).swap_bytes().unbounded_shl(64 - 8 * codes.len() as u32),
        };
        let mut len = 0;
        loop {
            let word = loop {
                let Some((eight, rest @ [_, ..])) = codes.split_first_chunk() else {
                    // Past the end, codes read as escapes, which stand for no bytes.
                    break !(!last_eight).unbounded_shr(64 - 8 * codes.len() as u32);
                };
                let word = u64::from_le_bytes(*eight);
                if escapes(word) != 0 {
                    break word;
                }
                len += self.expand(word, out.get_mut(len..len + WINDOW)?.first_chunk_mut()?);
                codes = rest;
            };
            let plain = escapes(word).trailing_zeros() / 8;
            let word = word | u64::MAX.unbounded_shl(8 * plain);
            len += self.expand(word, out.get_mut(len..len + WINDOW)?.first_chunk_mut()?);
            match *codes.get(plain as usize..)? {
                [] => return Some(len),
                [_] => return None,
                [_, literal, ref rest @ ..] => (*out.get_mut(len)?, codes) = (literal, rest),
            }
            len += 1;
        }
    }

    /// Writes the symbols of eight codes, each as a whole word over the tail of the one before.
    #[inline(always)]
    fn expand(&self, codes: u64, out: &mut [u8; WINDOW]) -> usize {
        let mut len = 0;
        for code in codes.to_le_bytes().map(usize::from) {
            out[len..][..SYMBOL_LEN].copy_from_slice(&self.symbols[code].to_u64().to_le_bytes());
            len += self.lens[code] as usize;
        }
        len
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.trained_ratio.into());
        out.varint(self.iter().count() as u64);
        self.iter().for_each(|(bytes, len)| out.sized(&bytes[..len.into()]));
    }

    pub fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let trained_ratio = input.varint()?;
        Self::from_bytes(&input.list(Decoder::sized)?, trained_ratio)
    }
}

/// Which codes the values of one table use.
pub(super) struct Usage {
    used: [bool; 256],
    values: usize,
    /// Every symbol that might be left out is in use, so further values change nothing.
    is_complete: bool,
}

impl Usage {
    pub fn new() -> Self {
        Self { used: [false; _], values: 0, is_complete: false }
    }

    #[inline]
    pub fn note(&mut self, codes: &[u8], symbols: &Symbols) {
        if self.is_complete {
            return;
        }
        let mut codes = codes.iter();
        while let Some(&code) = codes.next() {
            self.used[usize::from(code)] = true;
            if code == ESCAPE_CODE {
                codes.next();
            }
        }
        self.values += 1;
        if self.values.is_multiple_of(256) {
            self.is_complete = self.unused(symbols).count() == 0;
        }
    }

    /// A single byte is no piece of anything, so it always stays.
    fn unused(&self, symbols: &Symbols) -> impl Iterator<Item = usize> {
        (0..MAX_SYMBOLS).filter(|&code| !self.used[code] && symbols.lens[code] as usize > 1)
    }

    /// What the table must store of `symbols`, if anything.
    pub fn used_of(&self, symbols: &Symbols) -> Option<Symbols> {
        let mut kept = (self.values > 0).then(|| symbols.clone())?;
        for code in self.unused(symbols) {
            kept.symbols[code] = Symbol::ZERO;
            kept.lens[code] = Len::L0;
        }
        Some(kept)
    }
}

/// The lowest bit that is set here lies in the first of eight codes that is an escape.
#[inline(always)]
fn escapes(codes: u64) -> u64 {
    (!codes).wrapping_sub(0x0101_0101_0101_0101) & codes & 0x8080_8080_8080_8080
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_full_of_zeros_and_escapes_survive_the_round_trip() {
        let mut rng = fastrand::Rng::with_seed(4);
        for alphabet in
            [&b"\0a"[..], b"\0\0\0\0ab\xFF", b"\xFF\xFE", b"abcdefghijklmnopqrstuvwxyz\0"]
        {
            let mut value =
                |max| (0..rng.usize(..max)).map(|_| *rng.choice(alphabet).unwrap()).collect();
            let mut values: Vec<Vec<u8>> = (0..2000).map(|_| value(40)).collect();
            let trained = Symbols::train(&values.iter().map(Vec::as_slice).collect()).unwrap();
            let mut stored = Vec::new();
            trained.encode(&mut stored);
            let symbols = Symbols::decode(&mut Decoder(&stored)).unwrap();
            let compressor = symbols.compressor().unwrap();
            values.push((0..=255).collect());
            for value in values {
                let codes = compressor.compress(&value);
                let mut decoded = vec![0; Symbols::room_for(&codes)];
                let len = symbols.decompress(&codes, &mut decoded).unwrap();
                assert_eq!(decoded[..len], value);
            }
        }
    }
}
