//! Each file of a small database is flipped, cut short and deleted. Every read then gives the right
//! answer or names the file, verify lists it, and repair saves all that it does not call suspect.

use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use crate::format::ops::HEADER_LEN;
use crate::maintenance::{repair, verify};
use crate::testing::disk::{Disk, Image};
use crate::testing::model::{Entries, Model};
use crate::testing::sample::{self, DIR, NAMES, Sample};
use crate::{Bytes, Db, Error, ErrorKind, Options, RepairReport, Result, SuspectRange};

#[derive(Clone, Copy, Debug)]
enum Harm {
    Flip(usize),
    Truncate(usize),
    Delete,
}

impl Harm {
    fn done_to(self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = bytes.to_vec();
        match self {
            Self::Flip(at) => bytes[at] ^= 1 << (at % 8),
            Self::Truncate(len) => bytes.truncate(len),
            Self::Delete => return None,
        }
        Some(bytes)
    }
}

/// Judges what is read from a database in which only `path` is damaged.
struct Judge<'a> {
    path: &'a Path,
    errors: usize,
}

impl Judge<'_> {
    fn blames_the_file(&self, error: &Error) {
        assert_eq!(error.kind(), ErrorKind::Corruption, "{error}");
        // A loss that outlives its file is stored with that file's name alone.
        assert!(self.path.ends_with(error.location().unwrap().0), "{error}");
    }

    fn unless_damaged<T>(&mut self, result: Result<T>) -> Option<T> {
        self.errors += usize::from(result.is_err());
        result.inspect_err(|error| self.blames_the_file(error)).ok()
    }

    fn scan<'e>(
        &mut self,
        mut found: impl Iterator<Item = Result<(Bytes, Bytes)>>,
        expected: impl Iterator<Item = (&'e Bytes, &'e Bytes)>,
    ) {
        for expected in expected.map(Some).chain([None]) {
            let Some(entry) = self.unless_damaged(found.next().transpose()) else { return };
            assert_eq!(entry.as_ref().map(|(key, value)| (key, value)), expected);
        }
    }

    fn read_all(&mut self, db: &Db, model: &Model) {
        assert_eq!(db.keyspaces().unwrap().len(), NAMES.len());
        for (name, expected) in &model.0 {
            let space = db.raw_view(name).unwrap();
            let entries = || expected.iter().map(|(key, (value, _))| (key, value));
            let value_of = |key: &String| expected.get(key.as_bytes()).map(|entry| entry.0.clone());
            for key in sample::keys() {
                self.unless_damaged(space.get(&key))
                    .inspect(|got| assert_eq!(*got, value_of(&key)));
            }
            if let Some(values) = self.unless_damaged(space.get_many(sample::keys())) {
                assert!(sample::keys().map(|key| value_of(&key)).eq(values));
            }
            self.scan(space.iter(), entries());
            self.scan(space.iter().rev(), entries().rev());
        }
    }

    /// Compaction must not turn damage into wrong answers under fresh checksums.
    fn read_compact_and_read(&mut self, db: &Db, model: &Model) {
        self.read_all(db, model);
        self.unless_damaged(db.compact());
        self.read_all(db, model);
    }
}

fn check_repair(repaired: &Model, report: &RepairReport, model: &Model) {
    for (name, expected) in &model.0 {
        let trusted = |entries: &Entries| {
            let holds = |range: &SuspectRange, key: &Bytes| {
                let before_end = range.end.as_ref().is_none_or(|end| key < end);
                range.keyspace == *name && range.start <= key && before_end
            };
            let mut entries = entries.clone();
            entries.retain(|key, _| !report.suspect.iter().any(|range| holds(range, key)));
            entries
        };
        assert!(trusted(&repaired.0[name]) == trusted(expected), "{name} differs: {report:?}");
    }
}

/// Returns whether the harm was noticed.
fn check(sample: &Sample, image: Image, path: &Path, map: bool) -> bool {
    let disk = Disk::holding(image.clone());
    let mut judge = Judge { path, errors: 0 };
    let options = disk.mount(sample::options().memory_map(map));
    let listed = verify(DIR.as_ref(), options.config.clone()).unwrap();
    let report = repair(DIR.as_ref(), "/new".as_ref(), options.config.clone()).unwrap();
    listed.iter().chain(&report.damage).for_each(|error| judge.blames_the_file(error));
    assert!(disk.image().files_in(DIR) == image.files_in(DIR), "the original has changed");
    assert!(verify("/new".as_ref(), options.config.clone()).unwrap().is_empty());
    let repaired = Model::read(&options.open("/new").unwrap()).unwrap();

    let model = &sample.model;
    check_repair(&repaired, &report, model);
    assert!(report.suspect.is_empty() || !listed.is_empty());
    match path.extension().unwrap().to_str().unwrap() {
        "manifest" | "edits" => assert!(repaired == *model, "the manifest alone holds no data"),
        "wal" | "pack" => {}
        _ => assert!(report.suspect.is_sorted_by(|a, b| a.keyspace == b.keyspace), "{report:?}"),
    }

    match judge.unless_damaged(options.open(DIR)) {
        Some(db) => judge.read_compact_and_read(&db, model),
        None => assert!(disk.image().files_in(DIR) == image.files_in(DIR), "a failed open wrote"),
    }
    assert!(judge.errors == 0 || !listed.is_empty(), "verify missed what a read met");
    !listed.is_empty()
}

fn is_in_a_mark(log: &[u8], at: usize) -> bool {
    let len_at = |start: usize| u32::from_le_bytes(log[start + 16..][..4].try_into().unwrap());
    let mut start = HEADER_LEN;
    while start + HEADER_LEN + len_at(start) as usize <= at {
        start += HEADER_LEN + len_at(start) as usize;
    }
    start <= at && len_at(start) == 0
}

/// Harms each file at every `stride`th byte, and returns the number of cases.
fn harm_each_file(stride: usize) -> usize {
    let sample = Sample::new().unwrap();
    let mut cases = 0;
    for (image, unsealed) in [(&sample.closed, false), (&sample.killed, true)] {
        for (path, bytes) in image.files_in(DIR) {
            let kind = path.extension().unwrap();
            if kind == "lock" || kind == "reserve" || unsealed && kind != "wal" {
                continue;
            }
            let used = bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1;
            let flips = (0..used).step_by(stride).chain([bytes.len() - 1]).map(Harm::Flip);
            let cuts = (0..used).step_by(16 * stride).chain([bytes.len() - 1]).map(Harm::Truncate);
            for harm in flips.chain(cuts).chain([Harm::Delete]) {
                cases += 1;
                let image = image.with_file(&path, harm.done_to(&bytes));
                super::naming((&path, unsealed, harm), || {
                    let noticed = check(&sample, image, &path, cases % 2 == 0);
                    let is_padding = matches!(harm, Harm::Flip(at) if bytes[at] == 0);
                    // A mark holds no data, and nothing vouches for the last one.
                    let is_mark = || matches!(harm, Harm::Flip(at) if kind == "wal" && is_in_a_mark(&bytes, at));
                    assert!(noticed || is_padding || is_mark(), "verify found nothing");
                });
            }
        }
    }
    cases
}

#[test]
fn is_reported_and_never_returned() {
    let files = Sample::new().unwrap().closed.files_in(DIR);
    for kind in ["table", "pack", "blob", "edits", "wal"] {
        assert!(files.keys().any(|path| path.extension().unwrap() == kind), "no {kind}");
    }
    assert!(harm_each_file(47) > 200);
}

#[test]
#[ignore = "takes a minute"]
fn long() {
    super::report(format_args!("{} damaged databases", harm_each_file(1)));
}

/// On the real file system, where a write shows through the maps of an open database.
fn rot_under_a_reader(
    sample: &Sample,
    options: &Options,
) -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let mut files = Vec::new();
    for (path, bytes) in sample.closed.files_in(DIR) {
        let path = dir.path().join(path.file_name().unwrap());
        fs::write(&path, &*bytes)?;
        files.push((path, bytes));
    }
    files.retain(|(path, _)| {
        matches!(path.extension().unwrap().to_str(), Some("table" | "pack" | "blob"))
    });
    let db = options.open(&dir)?;
    let set_byte = |path: &Path, at: usize, byte: u8| {
        let mut file = fs::File::options().write(true).open(path)?;
        file.seek(SeekFrom::Start(at as u64))?;
        file.write_all(&[byte])
    };
    assert!(Model::read(&db)? == sample.model);
    for (path, bytes) in &files {
        let mut judge = Judge { path, errors: 0 };
        for at in (0..bytes.len()).step_by(83) {
            set_byte(path, at, !bytes[at])?;
            judge.read_all(&db, &sample.model);
            set_byte(path, at, bytes[at])?;
        }
        assert!(judge.errors > 0, "no read noticed the rot in {path:?}");
    }
    let (path, bytes) = files.iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    set_byte(path, bytes.len() / 2, !bytes[bytes.len() / 2])?;
    let mut judge = Judge { path, errors: 0 };
    judge.read_compact_and_read(&db, &sample.model);
    judge.blames_the_file(&db.compact().unwrap_err());
    Ok(())
}

#[test]
fn is_reported_in_bytes_that_were_good_when_first_read() {
    let sample = Sample::new().unwrap();
    for map in [true, false] {
        let mut options = sample::options().memory_map(map);
        options.config.threads = false;
        rot_under_a_reader(&sample, &options).unwrap();
    }
}
