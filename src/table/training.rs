//! Chooses the symbols for some values.
//!
//! The library learns from 16 KiB of them and leaves codes unused. A few more rounds over the whole sample
//! make JSON and log lines a sixth shorter, and so that much quicker to encode and decode.

use std::cmp::Reverse;
use std::collections::HashMap;

use fsst::{Compressor, CompressorBuilder, ESCAPE_CODE, Symbol};

pub(super) const MAX_SYMBOLS: usize = 255;
pub(super) const SYMBOL_LEN: usize = 8;

const ROUNDS: usize = 4;
/// A pair that is rarer than this is chance.
const LEAST_PAIR_COUNT: u16 = 3;
/// An escape takes two bytes and stalls the decoder, so a symbol that spares one counts as this many.
const ESCAPE_COST: usize = 4;
/// What compressed values are made of: each code, and then each escaped byte.
const TOKENS: usize = 512;

/// A symbol's bytes, padded with zeros, and their number.
pub(super) type Piece = ([u8; SYMBOL_LEN], u8);

pub(super) fn train(values: &Vec<&[u8]>) -> Compressor {
    let first = assemble(pieces_of(&Compressor::train(values)));
    (0..ROUNDS).fold(first, |former, _| assemble(candidates(&former, values).into_iter()))
}

/// By code.
pub(super) fn pieces_of(compressor: &Compressor) -> impl Iterator<Item = Piece> {
    let words = compressor.symbol_table().iter().map(|symbol| symbol.to_u64().to_le_bytes());
    words.zip(compressor.symbol_lengths().iter().copied()).take(compressor.n_symbols())
}

/// Takes the first candidates that are safe to compress with, and that the library has room for.
pub(super) fn assemble(candidates: impl Iterator<Item = Piece>) -> Compressor {
    let mut builder = CompressorBuilder::new();
    let mut taken = Vec::new();
    for (bytes, len) in candidates {
        if taken.len() == MAX_SYMBOLS {
            break;
        }
        let symbol = Symbol::from_slice(&bytes);
        // The library pads a value's end with zeros, which a symbol that ends in 0 would match.
        let is_safe = len > 0 && symbol.len() == usize::from(len) && !taken.contains(&symbol);
        if is_safe && builder.insert(symbol, len.into()) {
            taken.push(symbol);
        }
    }
    builder.build()
}

/// The pieces that `compressor` cuts the values into, and pairs of them: first those that save most bytes.
fn candidates(compressor: &Compressor, values: &Vec<&[u8]>) -> Vec<Piece> {
    let mut pieces = Vec::from_iter(pieces_of(compressor));
    pieces.resize(TOKENS / 2, Piece::default());
    pieces.extend((0..=u8::MAX).map(|byte| (u64::from(byte).to_le_bytes(), 1)));

    let mut gains = HashMap::<Piece, usize>::new();
    let mut credit = |piece @ (_, len): Piece, count: usize| {
        let saved = if len == 1 { ESCAPE_COST } else { usize::from(len) - 1 };
        *gains.entry(piece).or_default() += count * saved;
    };
    let counts = Counts::of(compressor, values);
    for (token, &count) in counts.singles.iter().enumerate().filter(|&(_, &count)| count > 0) {
        credit(pieces[token], count);
        let followers = counts.pairs[token].iter().zip(&pieces);
        for (&count, &next) in followers.filter(|&(&count, _)| count >= LEAST_PAIR_COUNT) {
            joined(pieces[token], next).inspect(|&pair| credit(pair, count.into()));
        }
    }
    let mut ranked = Vec::from_iter(gains.into_iter().map(|(piece, gain)| (Reverse(gain), piece)));
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, piece)| piece).collect()
}

fn joined((mut bytes, len): Piece, (more, more_len): Piece) -> Option<Piece> {
    let end = len + more_len;
    bytes.get_mut(len.into()..end.into())?.copy_from_slice(&more[..more_len.into()]);
    Some((bytes, end))
}

/// How often each token occurs, and how often each other one follows it.
struct Counts {
    singles: Vec<usize>,
    pairs: Vec<[u16; TOKENS]>,
}

impl Counts {
    fn of(compressor: &Compressor, values: &Vec<&[u8]>) -> Self {
        let mut compressed = Vec::new();
        let mut ends = Vec::new();
        compressor.compress_bulk_into::<4>(values, &mut compressed, &mut ends);
        let mut counts = Self { singles: vec![0; TOKENS], pairs: vec![[0; TOKENS]; TOKENS] };
        let mut start = 0;
        for end in ends.into_iter().map(|end| end as usize) {
            counts.add(&compressed[start..end]);
            start = end;
        }
        counts
    }

    fn add(&mut self, codes: &[u8]) {
        let mut codes = codes.iter();
        let mut previous = None::<usize>;
        while let Some(&code) = codes.next() {
            let escaped = if code == ESCAPE_CODE { codes.next() } else { None };
            let token = escaped.map_or(code.into(), |&byte| TOKENS / 2 + usize::from(byte));
            self.singles[token] += 1;
            if let Some(previous) = previous.replace(token) {
                let count = &mut self.pairs[previous][token];
                *count = count.saturating_add(1);
            }
        }
    }
}

#[cfg(all(test, not(miri)))]
mod tests {
    use super::*;

    #[test]
    fn further_rounds_shrink_values_that_were_not_in_the_sample() {
        let mut rng = fastrand::Rng::with_seed(8);
        let mut event = |_| {
            let action = rng.choice(["view", "click", "search", "purchase"]).unwrap();
            let session = rng.u64(..1 << 48);
            let user = rng.u32(..10_000_000);
            let page = rng.choice(["products", "articles", "cart", "account"]).unwrap();
            format!(
                r#"{{"user":{user},"action":"{action}","page":"/{page}","session":"{session:x}"}}"#
            )
        };
        let events = Vec::from_iter((0..4000).map(&mut event));
        let (sample, others) = events.split_at(2000);
        let sample = Vec::from_iter(sample.iter().map(String::as_bytes));
        let len_under = |compressor: Compressor| -> usize {
            others.iter().map(|event| compressor.compress(event.as_bytes()).len()).sum()
        };
        let refined = len_under(train(&sample));
        let unrefined = len_under(Compressor::train(&sample));
        assert!(20 * refined < 19 * unrefined, "{refined} bytes against {unrefined}");
    }
}
