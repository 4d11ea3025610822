//! Maps of immutable files.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

use super::limits::MapPermit;
use crate::env::fs::Map;

/// Linux cuts each request to read ahead down to a limit of the device, which is rarely less.
#[cfg(unix)]
const ADVICE_LEN: usize = 128 << 10;

struct SharedMap {
    map: Arc<Mmap>,
    _permit: MapPermit,
}

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}

pub fn for_reading(file: &File) -> io::Result<Map> {
    let permit = MapPermit::new(file.metadata()?.len())?;
    // SAFETY: the engine never changes or truncates a file that it maps for reading. If
    // something else does, reads see wrong bytes, which checksums catch, or raise SIGBUS.
    let map = Arc::new(unsafe { Mmap::map(file)? });
    #[cfg(unix)]
    let _ = map.advise(memmap2::Advice::Random);
    let bytes = Bytes::from_owner(SharedMap { map: map.clone(), _permit: permit });
    Ok(Map { bytes, read_ahead: Box::new(move |part| read_ahead(&map, part)) })
}

#[cfg(unix)]
fn read_ahead(map: &Mmap, part: Range<usize>) {
    for start in part.clone().step_by(ADVICE_LEN) {
        let len = ADVICE_LEN.min(part.end - start);
        let _ = map.advise_range(memmap2::Advice::WillNeed, start, len);
    }
}

#[cfg(not(unix))]
fn read_ahead(_map: &Mmap, _part: Range<usize>) {}
