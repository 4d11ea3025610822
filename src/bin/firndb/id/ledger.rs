//! The file that lists the times whose IDs have been printed, in case the clock returns to one.
//!
//! All users share it, under the machine's lock, so it is not trusted: it can only make a run wait
//! or fail, and nothing is written but a plain file of one name that is empty or a ledger already.
//!
//! ```text
//! ledger = MAGIC { start end }
//! ```
//!
//! The numbers are Unix nanoseconds as little-endian `u64`s. A span has its end but not its start.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

const MAGIC: &[u8] = b"firndb id times\n";
const MAX_SPANS: usize = 64;
const SPAN_BYTES: usize = 16;

type Span = Range<Duration>;

/// The same for every user, and kept across restarts.
pub fn path() -> PathBuf {
    let folder = match cfg!(unix) {
        true => "/var/tmp".into(),
        false => std::env::var_os("ProgramData").map_or_else(std::env::temp_dir, PathBuf::from),
    };
    folder.join("firndb-ids")
}

/// The default one is empty and has no file.
#[derive(Default)]
pub struct Ledger {
    file: Option<File>,
    spans: Vec<Span>,
}

impl Ledger {
    pub fn open(path: &Path) -> Result<Self> {
        let file = match create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open_plain(path)?,
            created => created?,
        };
        let mut bytes = Vec::new();
        (&file).take((MAGIC.len() + MAX_SPANS * SPAN_BYTES) as u64).read_to_end(&mut bytes)?;
        let body = match bytes.is_empty() {
            true => &[],
            false => bytes.strip_prefix(MAGIC).context("it is some other file")?,
        };
        let instant = |bytes| Duration::from_nanos(u64::from_le_bytes(bytes));
        let (numbers, _) = body.as_chunks::<8>();
        let (pairs, _) = numbers.as_chunks::<2>();
        let spans = pairs.iter().map(|&[start, end]| instant(start)..instant(end)).collect();
        Ok(Self { file: Some(file), spans })
    }

    /// The end of a used span that overlaps `wanted`.
    pub fn conflict(&self, wanted: Span) -> Option<Duration> {
        let overlaps = |used: &&Span| used.start < wanted.end && wanted.start < used.end;
        self.spans.iter().find(overlaps).map(|used| used.end)
    }

    pub fn record(&mut self, span: Span) -> Result<()> {
        self.spans.push(span);
        self.spans.sort_by_key(|span| span.start);
        if self.spans.len() > MAX_SPANS {
            self.join_closest();
        }
        let Some(file) = &mut self.file else { return Ok(()) };
        let mut bytes = MAGIC.to_vec();
        for instant in self.spans.iter().flat_map(|span| [span.start, span.end]) {
            bytes.extend(u64::try_from(instant.as_nanos())?.to_le_bytes());
        }
        // The list never gets shorter, so this replaces all of it.
        file.rewind()?;
        Ok(file.write_all(&bytes)?)
    }

    /// Counts the shortest pause between two spans as used.
    fn join_closest(&mut self) {
        let pause_before =
            |&at: &usize| self.spans[at].start.saturating_sub(self.spans[at - 1].end);
        if let Some(at) = (1..self.spans.len()).min_by_key(pause_before) {
            let later = self.spans.remove(at);
            let earlier = &mut self.spans[at - 1];
            earlier.end = earlier.end.max(later.end);
        }
    }
}

fn create(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    #[cfg(unix)]
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))?;
    Ok(file)
}

/// Opens the file that has this name and no other, never one that a link leads to.
fn open_plain(path: &Path) -> Result<File> {
    let named = fs::symlink_metadata(path)?;
    ensure!(named.is_file(), "it is not a plain file");
    let mut options = File::options();
    #[cfg(target_os = "linux")]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        libc::O_NOFOLLOW | libc::O_NONBLOCK,
    );
    let file = options.read(true).write(true).open(path)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let opened = file.metadata()?;
        let is_same = opened.dev() == named.dev() && opened.ino() == named.ino();
        ensure!(is_same && opened.is_file() && opened.nlink() == 1, "it is a link");
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ledger_forgets_no_time_and_keeps_long_pauses_free() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Ledger::open(&dir.path().join("ledger")).unwrap();
        let second = |at| Duration::from_secs(at)..Duration::from_secs(at + 1);
        let used = Vec::from_iter([1_000_000].into_iter().chain((0..600).step_by(3)));
        for &at in &used {
            open().record(second(at)).unwrap();
        }
        assert!(used.iter().all(|&at| open().conflict(second(at)).is_some()));
        assert_eq!(open().conflict(second(600)), None);
    }

    #[cfg(unix)]
    #[test]
    fn only_a_ledger_is_opened_and_every_user_may_write_it() {
        use std::os::unix::fs::{PermissionsExt, symlink};

        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        fs::write(path("notes"), "somebody's").unwrap();
        fs::write(path("empty"), "").unwrap();
        symlink(path("empty"), path("soft")).unwrap();
        symlink(path("missing"), path("dangling")).unwrap();
        fs::hard_link(path("empty"), path("hard")).unwrap();
        fs::create_dir(path("folder")).unwrap();
        for name in ["notes", "soft", "dangling", "hard", "folder"] {
            assert!(Ledger::open(&path(name)).is_err(), "{name}");
        }
        assert!(!path("missing").exists());

        Ledger::open(&path("new")).unwrap();
        assert_eq!(path("new").metadata().unwrap().permissions().mode() & 0o777, 0o666);
    }
}
