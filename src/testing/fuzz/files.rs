//! The readers of logs, tables, blob files and manifests, on forgeries with good checksums.
//!
//! A forgery may make any answer or any error right. It must not cause a panic or a hang.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use crate::engine::open;
use crate::env::clock::Timestamp;
use crate::env::fs::{Footer, Magic, Name};
use crate::format::encoding::{CHECKSUM_LEN, Place};
use crate::format::entry::Entry;
use crate::format::number::{FileNumber, KeyspaceId, Seq};
use crate::format::ops::{HEADER_LEN, Ops};
use crate::key::order::KeyRange;
use crate::table::Store;
use crate::testing::dice::Dice;
use crate::testing::disk::{Disk, Image};
use crate::testing::sample::{self, DIR, Sample};
use crate::version::catalog::KeyspaceInfo;
use crate::version::manifest::Manifest;
use crate::wal::{Log, Stamp};
use crate::{Db, ErrorKind, Keyspace, Options, Result, maintenance};

/// Bytes of a file that end in their checksum.
struct Part {
    path: PathBuf,
    place: Place,
    range: Range<usize>,
}

impl Part {
    fn data(&self, image: &Image) -> Vec<u8> {
        image.files_in(DIR)[&self.path][self.range.start..self.range.end - CHECKSUM_LEN].to_vec()
    }

    fn replaced_by(&self, mut data: Vec<u8>, image: &Image) -> Image {
        let mut bytes = image.files_in(DIR)[&self.path].to_vec();
        self.place.seal(&mut data, 0);
        bytes.splice(self.range.clone(), data);
        image.with_file(&self.path, Some(bytes))
    }

    fn is_in(&self, extension: &str) -> bool {
        self.path.extension().is_some_and(|found| found == extension)
    }
}

static ORIGINAL: LazyLock<(Image, Vec<Part>)> = LazyLock::new(|| {
    let image = Sample::new().unwrap().closed;
    let (store, manifest) = manifest_of(&Disk::holding(image.clone())).unwrap();
    let contents = image.files_in(DIR);
    let mut parts = Vec::new();
    // The checksums in `within` count their offsets from `origin`.
    let mut add = |name: Name, file: FileNumber, origin: u64, within: Range<u64>| {
        let path = store.folder.path(name);
        let origin = origin as usize;
        let bytes = &contents[&path][origin..within.end as usize];
        for range in sealed_ranges(bytes, within.start as usize - origin, file) {
            let place = Place { file, offset: range.start as u64 };
            let range = origin + range.start..origin + range.end;
            parts.push(Part { path: path.clone(), place, range });
        }
    };
    for table in manifest.version.tables() {
        for file in [&table.file].into_iter().chain(table.blobs.iter().map(|blob| &**blob)) {
            add(file.stored.name, file.salt, file.start, file.start..file.start + file.len);
        }
    }
    for file in manifest.files() {
        let magic = match file.name {
            Name::Pack(_) => Magic::PACK,
            Name::Edits(_) => Magic::EDITS,
            _ => continue,
        };
        let (_, footer) = Footer::open(file.clone(), magic).unwrap();
        add(file.name, footer.salt, 0, footer.offset..file.len);
    }
    add(Name::Manifest, FileNumber(0), 0, 0..store.folder.open(Name::Manifest).unwrap().1);
    (image, parts)
});

/// Finds the parts by their checksums alone, so that this need not know the formats.
fn sealed_ranges(bytes: &[u8], mut start: usize, file: FileNumber) -> Vec<Range<usize>> {
    const ALIGNMENT: usize = 64;
    let mut ranges = Vec::new();
    while start < bytes.len() {
        let place = Place { file, offset: start as u64 };
        let end = (start..=bytes.len()).find(|&end| place.unseal(&bytes[start..end]).is_some());
        ranges.extend(end.map(|end| start..end));
        let next = end.unwrap_or((start + 1).next_multiple_of(ALIGNMENT));
        let skipped = &bytes[end.unwrap_or(start)..next];
        assert!(skipped.iter().all(|&byte| byte == 0), "only padding has no checksum");
        start = next;
    }
    ranges
}

fn manifest_of(disk: &Disk) -> Result<(Arc<Store>, Manifest)> {
    let config = disk.mount(sample::options()).config;
    let store = open::new_store(DIR.as_ref(), &config)?;
    Ok((store.clone(), Manifest::read(&store, &config.operators)?))
}

/// Makes the forgeries that `script` chooses, and does all that can be done with the result.
pub fn files(script: &[u8]) {
    let dice = &mut Dice::scripted(script);
    let (image, parts) = &*ORIGINAL;
    let disk = Disk::holding(image.clone());
    let plan = dice.roll(256);
    if plan & 3 == 0 {
        forge_log(&disk, dice).unwrap();
    }
    while dice.has_script() {
        let forged = forge_part(&disk.image(), &parts[dice.roll(parts.len())], dice);
        disk.0.lock().image = forged;
    }
    let options = disk.mount(sample::options()).memory_map(plan & 4 == 0);
    let dir = Path::new(DIR);
    let config = options.config.clone();
    tolerate(match plan >> 5 {
        0 => maintenance::verify(dir, config).map(drop),
        1 => maintenance::repair(dir, "/new".as_ref(), config).map(drop),
        2 => {
            let without = disk.image().with_file(&dir.join(Name::Manifest.to_string()), None);
            disk.0.lock().image = without;
            maintenance::repair(dir, "/new".as_ref(), config).map(drop)
        }
        _ => exercise(&options),
    });
}

fn scribble(bytes: &mut [u8], dice: &mut Dice) {
    let at = dice.roll_wide(bytes.len());
    bytes[at..].iter_mut().take(dice.pick(&[1, 1, 2, 9])).for_each(|b| *b = dice.roll(256) as u8);
}

fn forge_part(image: &Image, part: &Part, dice: &mut Dice) -> Image {
    if !part.is_in("manifest") {
        let mut data = part.data(image);
        scribble(&mut data, dice);
        return part.replaced_by(data, image);
    }
    // The manifest is one part, which may have any length.
    let range = 0..image.files_in(DIR)[&part.path].len();
    let whole = Part { path: part.path.clone(), range, ..*part };
    let mut data = whole.data(image);
    let at = dice.roll_wide(data.len());
    let len = dice.pick(&[1, 1, 2, 9]);
    data.splice(at..=at, (0..len).map(|_| dice.roll(256) as u8));
    whole.replaced_by(data, image)
}

/// Adds a log whose operations and sequence numbers need make no sense.
fn forge_log(disk: &Disk, dice: &mut Dice) -> Result<()> {
    let (store, mut manifest) = manifest_of(disk)?;
    let mut log = Log::create(&store.folder, Log::len_for(0))?;
    let mut last = manifest.sealed.take().expect("the sample was closed");
    for _ in 0..=dice.roll(8) {
        let mut ops = Ops::default();
        (0..=dice.roll(4)).try_for_each(|_| forge_op(&mut ops, dice))?;
        let first = dice.pick(&[last.plus(1), last.plus(1), last, last.plus(2), Seq(1), Seq::MAX]);
        let durable = Seq(first.0.saturating_sub(dice.roll(4) as u64));
        if !ops.is_empty() && log.has_room(ops.record().len()) {
            (0..dice.roll(3)).for_each(|_| scribble(&mut ops.record()[HEADER_LEN..], dice));
            log.append(
                &store.folder,
                &mut ops,
                Stamp { first, durable, time: Timestamp(dice.seed()) },
                true,
            )?;
            last = last.plus(ops.footprint.count);
        }
    }
    manifest.logs.push(log.file.number);
    manifest.write(&store.folder)
}

fn forge_op(ops: &mut Ops, dice: &mut Dice) -> Result<()> {
    let space = KeyspaceId(dice.pick(&[0, 1, 2, 3, 200, u32::MAX - 1]));
    let key = dice.key();
    match dice.roll(6) {
        0 => ops.write(space, &key, Entry::put(&dice.value())),
        1 => ops.write(space, &key, Entry::TOMBSTONE),
        2 => ops.write(space, &key, Entry::operand(b"operand", Timestamp(dice.seed()))),
        3 => ops.delete_range(space, &KeyRange { start: key.into(), end: dice.key().into() }),
        4 => ops.define(space, &KeyspaceInfo::new(dice.pick(&["fast", "new"]), "uid64")),
        _ => ops.drop_keyspace(space),
    }
}

fn tolerate<T>(result: Result<T>) {
    if let Err(error) = result {
        assert_ne!(error.kind(), ErrorKind::Panicked, "{error}");
    }
}

fn exercise(options: &Options) -> Result<()> {
    let db = options.open(DIR)?;
    each_keyspace(&db, |space| {
        tolerate(space.get_many(sample::keys().step_by(3)));
        tolerate(space.iter().try_for_each(|entry| entry.map(drop)));
        tolerate(space.iter().rev().try_for_each(|entry| entry.map(drop)));
        tolerate(space.pop_first());
        tolerate(space.put("key-40", "new"));
    })?;
    tolerate(db.keyspace("another"));
    tolerate(db.stats());
    tolerate(db.flush());
    tolerate(db.engine().compact_step(crate::compaction::Effort::Idle));
    tolerate(db.compact());
    each_keyspace(&db, |space| tolerate(space.last()))?;
    db.close()
}

fn each_keyspace(db: &Db, visit: impl Fn(Keyspace)) -> Result<()> {
    db.keyspaces()?.iter().try_for_each(|info| db.raw_view(&info.name).map(&visit))
}

#[test]
fn keys_out_of_order_end_a_scan_and_a_compaction() {
    let (image, parts) = &*ORIGINAL;
    let mut refusals = 0;
    // Each digit of each plain key is moved in turn, into deleted ranges among other places.
    for part in parts.iter().filter(|part| part.is_in("table") || part.is_in("pack")) {
        let original = part.data(image);
        let digits = (0..original.len().min(200)).filter(|&at| original[at].is_ascii_digit());
        for (at, digit) in digits.take(12).flat_map(|at| [(at, b'0'), (at, b'6')]) {
            let mut data = original.clone();
            data[at] = digit;
            let disk = Disk::holding(part.replaced_by(data, image));
            let db = disk.mount(sample::options()).open(DIR).unwrap();
            let outcomes = [crate::testing::model::Model::read(&db).map(drop), db.compact()];
            let errors = outcomes.into_iter().filter_map(Result::err);
            refusals += errors.filter(|error| error.to_string().contains("out of order")).count();
        }
    }
    assert!(refusals > 0);
}
