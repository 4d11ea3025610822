//! The alphanumeric ID and its generator.
//!
//! The text is `counter, actor, its length, server, its length, seconds, its length`, each number in
//! base 62 with its least significant digit first. The parser takes only what the printer writes.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use super::{Epoch, advance, at_most, exhausted};
use crate::env::clock::{Clock, SystemClock};
use crate::error::{Error, Result};

const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// Four numbers of up to six digits, and three lengths.
const MAX_TEXT_LEN: usize = 27;

/// An ID written in letters and digits alone, such as `1z1B22RlGj25`.
///
/// IDs and their keys sort by time, then counter, server and actor. Their texts do not.
///
/// ```
/// let id: firndb::Uid62 = "1z1B22RlGj25".parse()?;
/// assert_eq!((id.counter(), id.actor(), id.server(), id.seconds()), (1, 61, 135, 40_341_877));
/// # Ok::<(), firndb::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid62 {
    seconds: u32,
    counter: u32,
    server: u32,
    actor: u32,
}

impl Uid62 {
    /// The scheme's usual base time, Unix time 1514736000.
    pub const DEFAULT_EPOCH: Epoch = Epoch { unix_millis: 1_514_736_000_000 };
    /// The highest server or actor number.
    pub const MAX_ORIGIN: u32 = 999_999_999;

    /// Joins the fields, given in the order of the text. The counter starts at 1.
    #[inline]
    pub fn from_parts(counter: u32, actor: u32, server: u32, seconds: u32) -> Result<Self> {
        if counter == 0 {
            return Err(Error::invalid("the counter is 0, but it starts at 1"));
        }
        let actor = at_most("the actor", actor, Self::MAX_ORIGIN)?;
        let server = at_most("the server", server, Self::MAX_ORIGIN)?;
        Ok(Self { seconds, counter, server, actor })
    }

    /// The ID's number within its second, from 1.
    pub const fn counter(self) -> u32 {
        self.counter
    }

    /// The actor that the ID was made for.
    pub const fn actor(self) -> u32 {
        self.actor
    }

    /// The server that made the ID.
    pub const fn server(self) -> u32 {
        self.server
    }

    /// The seconds from the base time to the ID's time.
    pub const fn seconds(self) -> u32 {
        self.seconds
    }

    /// The ID's time, given the base time that it was made with.
    pub fn time(self, epoch: Epoch) -> SystemTime {
        SystemTime::from(epoch) + Duration::from_secs(self.seconds.into())
    }

    /// The fields as one number that sorts as the ID does.
    #[inline]
    pub(crate) fn to_bits(self) -> u128 {
        let fields = [self.seconds, self.counter, self.server, self.actor];
        fields.into_iter().fold(0, |bits, field| bits << 32 | u128::from(field))
    }

    #[inline]
    pub(crate) fn from_bits(bits: u128) -> Result<Self> {
        let [seconds, counter, server, actor] = [96, 64, 32, 0].map(|shift| (bits >> shift) as u32);
        Self::from_parts(counter, actor, server, seconds)
    }
}

impl Display for Uid62 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Text::new();
        push_number(&mut text, self.counter);
        for number in [self.actor, self.server, self.seconds] {
            let len = push_number(&mut text, number);
            text.push(DIGITS[len]);
        }
        f.pad(str::from_utf8(&text).expect("the digits are ASCII"))
    }
}

type Text = SmallVec<u8, MAX_TEXT_LEN>;

/// Returns the count of digits.
fn push_number(text: &mut Text, mut number: u32) -> usize {
    let start = text.len();
    loop {
        text.push(DIGITS[number as usize % 62]);
        number /= 62;
        if number == 0 {
            return text.len() - start;
        }
    }
}

impl FromStr for Uid62 {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).map_err(|why| Error::invalid(format_args!("not a Uid62: {why}")))
    }
}

fn parse(text: &str) -> Result<Uid62> {
    if let Some(stray) = text.chars().find(|c| !c.is_ascii_alphanumeric()) {
        return Err(Error::invalid(format_args!("{stray:?} is not an ASCII letter or digit")));
    }
    let mut rest = text.as_bytes();
    let seconds = pop_number(&mut rest, "time")?;
    let server = pop_number(&mut rest, "server")?;
    let actor = pop_number(&mut rest, "actor")?;
    Uid62::from_parts(read_number(rest, "counter")?, actor, server, seconds)
}

/// Takes a number and its length off the end of `text`.
fn pop_number(text: &mut &[u8], field: &str) -> Result<u32> {
    let digits = text
        .split_off_last()
        .and_then(|&len| text.len().checked_sub(digit_value(len).into()))
        .and_then(|start| text.split_off(start..))
        .ok_or_else(|| Error::invalid(format_args!("the text is too short for its {field}")))?;
    read_number(digits, field)
}

fn read_number(digits: &[u8], field: &str) -> Result<u32> {
    let number = match digits {
        [] => Err("has no digits"),
        [_, .., b'0'] => Err("is padded with a zero"),
        _ => digits
            .iter()
            .try_rfold(0u32, |n, &digit| n.checked_mul(62)?.checked_add(digit_value(digit).into()))
            .ok_or("does not fit 32 bits"),
    };
    number.map_err(|why| Error::invalid(format_args!("the {field} {why}")))
}

/// The value of an ASCII letter or digit.
fn digit_value(digit: u8) -> u8 {
    match digit {
        b'a'.. => digit - b'a' + 36,
        b'A'.. => digit - b'A' + 10,
        _ => digit - b'0',
    }
}

/// A lock-free source of one server's [`Uid62`]s, which threads share by reference.
///
/// Its IDs ascend. When the clock steps back it keeps counting in the latest second that it saw.
/// A new generator counts from 1 again, so use [`after`](Self::after) where a restart may fall in a
/// second that has been used.
///
/// ```
/// use firndb::{Uid62, Uid62Generator};
///
/// let ids = Uid62Generator::new(Uid62::DEFAULT_EPOCH, 135)?;
/// let id = ids.generate(61)?;
/// assert_eq!((id.server(), id.actor(), id.counter()), (135, 61, 1));
/// # Ok::<(), firndb::Error>(())
/// ```
#[derive(Debug)]
pub struct Uid62Generator<C = SystemClock> {
    epoch: Epoch,
    server: u32,
    clock: C,
    /// `seconds << 32 | counter` of the latest ID, or 0.
    last: AtomicU64,
}

impl Uid62Generator {
    /// A generator on the system clock, with `epoch` as its base time.
    pub fn new(epoch: Epoch, server: u32) -> Result<Self> {
        Self::with_clock(epoch, server, SystemClock)
    }
}

impl<C: Clock> Uid62Generator<C> {
    /// A generator on `clock`, with `epoch` as its base time.
    pub fn with_clock(epoch: Epoch, server: u32, clock: C) -> Result<Self> {
        let server = at_most("the server", server, Uid62::MAX_ORIGIN)?;
        Ok(Self { epoch, server, clock, last: AtomicU64::new(0) })
    }

    /// Carries on after `last`, the latest ID of an earlier run, whatever the clock says.
    #[must_use]
    pub fn after(mut self, last: Uid62) -> Self {
        let state = self.last.get_mut();
        *state = (u64::from(last.seconds) << 32 | u64::from(last.counter)).max(*state);
        self
    }

    /// The next ID, for `actor`. All actors share one counter.
    ///
    /// It fails if the clock is before the base time at the first ID, or over 136 years past it.
    pub fn generate(&self, actor: u32) -> Result<Uid62> {
        at_most("the actor", actor, Uid62::MAX_ORIGIN)?;
        let now = self.epoch.until(self.clock.now());
        let seconds = u32::try_from(now.unwrap_or_default().as_secs())
            .map_err(|_| exhausted("a Uid62 cannot hold a time over 136 years past its base"))?;
        let state = advance(&self.last, |last| match u64::from(seconds) << 32 {
            _ if now.is_none() && last == 0 => {
                Err(Error::invalid("the clock is before the generator's base time"))
            }
            second if second > last => Ok(second + 1),
            _ if last as u32 == u32::MAX => Err(exhausted("this second's Uid62s are used up")),
            _ => Ok(last + 1),
        })?;
        Uid62::from_parts(state as u32, actor, self.server, (state >> 32) as u32)
    }
}
