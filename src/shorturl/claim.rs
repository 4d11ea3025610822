//! What is kept for good about a code: whose it is, and how it was issued.
//!
//! A claim is stored as a SHA-256 and one byte for its origin. Release 0.1 stored the hash alone.

use sha2::{Digest, Sha256};

use super::{Code, invalid};
use crate::Result;

/// Not an MD5, whose collisions can be made at will and would let one URL take over another's code.
pub type Fingerprint = [u8; 32];

const COMPUTED: u8 = 1;
const CHOSEN: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// From the hash of a URL, which it leads to for good.
    Computed,
    /// An alias.
    Chosen,
    /// Either, by release 0.1.
    Unrecorded,
}

#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub fingerprint: Fingerprint,
    pub origin: Origin,
}

impl Claim {
    /// A claim for `subject`: a URL, with its owner if it has one.
    pub fn new(subject: &str, origin: Origin) -> Self {
        Self { fingerprint: Sha256::digest(subject).into(), origin }
    }

    /// Whether the code with this claim may be issued again to one who asks with `wanted`.
    pub fn admits(&self, wanted: &Self) -> bool {
        // An alias can be pointed elsewhere, so it must not be handed out as the code of a URL.
        let is_unsafe = self.origin == Origin::Chosen && wanted.origin == Origin::Computed;
        self.fingerprint == wanted.fingerprint && !is_unsafe
    }

    pub fn encode(&self) -> Vec<u8> {
        let origin: &[u8] = match self.origin {
            Origin::Computed => &[COMPUTED],
            Origin::Chosen => &[CHOSEN],
            Origin::Unrecorded => &[],
        };
        [&self.fingerprint, origin].concat()
    }

    pub fn decode(code: Code, bytes: &[u8]) -> Result<Self> {
        let (&fingerprint, origin) = match bytes.split_first_chunk() {
            Some((fingerprint, [COMPUTED])) => (fingerprint, Origin::Computed),
            Some((fingerprint, [CHOSEN])) => (fingerprint, Origin::Chosen),
            Some((fingerprint, [])) => (fingerprint, Origin::Unrecorded),
            _ => return Err(invalid(format_args!("the claim stored for {code} is malformed"))),
        };
        Ok(Self { fingerprint, origin })
    }
}
