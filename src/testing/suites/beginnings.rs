//! Every pair of faults within the first steps of a database's life, and of an upgrade.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::io_errors::WAYS;
use crate::env::lock::Mutex;
use crate::testing::disk::{Disk, Fault, Image};
use crate::testing::model::{Model, concatenate};
use crate::{Db, ManualClock, Options, Result};

const DIR: &str = "/db";
const LIVES: &str = "lives";

/// What some lives have left on a disk.
#[derive(Clone, Default)]
struct Remains {
    image: Image,
    /// The keys whose synced puts have returned.
    acknowledged: Vec<&'static str>,
}

/// Those that the fixtures of format 1 were written with.
fn options() -> Options {
    let clock = ManualClock::new(UNIX_EPOCH + Duration::from_secs(1_700_000_000));
    let concat = |value, operand: &[u8]| Ok(concatenate(value, operand));
    Db::options().clock(clock).merge_operator("concat", concat)
}

impl Remains {
    fn of_format_1(ending: &str) -> Self {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(ending);
        Self { image: Image::of_folder(&fixture, DIR.as_ref()), ..Self::default() }
    }

    /// Opens the database, puts `key` and closes. Returns what there was before each change to the
    /// disk and at the end, and whether `fault` struck.
    fn live(&self, key: &'static str, fault: Option<Fault>) -> (Vec<Self>, bool) {
        let disk = Disk::holding(self.image.clone());
        let acknowledged = Arc::new(Mutex::new(self.acknowledged.clone()));
        let steps = Arc::new(Mutex::new(Vec::new()));
        let record = {
            let acknowledged = acknowledged.clone();
            let steps = steps.clone();
            move |image: &Image| {
                let acknowledged = acknowledged.lock().clone();
                steps.lock().push(Self { image: image.clone(), acknowledged });
            }
        };
        disk.0.lock().fault = fault;
        disk.0.lock().watcher = Some(Box::new(record.clone()));
        let life = || -> Result<()> {
            let db = disk.mount(options()).open(DIR)?;
            db.keyspace(LIVES)?.put(key, "")?;
            acknowledged.lock().push(key);
            db.close()
        };
        let outcome = life();
        let has_struck = disk.0.lock().failures > 0;
        assert!(has_struck || outcome.is_ok(), "{outcome:?}");
        record(&disk.image());
        (std::mem::take(&mut steps.lock()), has_struck)
    }

    /// Every `stride`th way in which a kill, a power cut or an I/O error can end one more life.
    fn endings(&self, key: &'static str, stride: usize, phase: usize) -> Vec<Self> {
        let mut endings = Vec::new();
        let steps = self.live(key, None).0.into_iter().enumerate();
        for (at, killed) in steps.skip(phase % stride).step_by(stride) {
            endings.extend([0, 1].map(|seed| killed.after_power_cut((2 * at + seed) as u64)));
            endings.push(killed);
        }
        for after in (phase % stride..).step_by(stride) {
            let way = WAYS[(after + phase) % WAYS.len()];
            match self.live(key, Some(Fault { after, ..way })) {
                (mut steps, true) => endings.extend(steps.pop()),
                (_, false) => break,
            }
        }
        endings
    }

    fn after_power_cut(&self, seed: u64) -> Self {
        Self { image: self.image.after_power_cut(seed), ..self.clone() }
    }

    /// Checks the acknowledged keys, and returns all else.
    fn read(&self) -> Model {
        let db = Disk::holding(self.image.clone()).mount(options()).open(DIR).unwrap();
        let mut model = Model::read(&db).unwrap();
        db.engine().health().begin_closing();
        let lives = model.0.remove(LIVES).unwrap_or_default();
        assert!(self.acknowledged.iter().all(|key| lives.contains_key(key.as_bytes())));
        model
    }
}

/// Returns the number of pairs.
fn try_pairs(start: &Remains, stride: usize) -> usize {
    let original = start.read();
    let mut pairs = 0;
    for (phase, first) in start.endings("first", stride, 0).iter().enumerate() {
        for second in first.endings("second", stride, phase) {
            pairs += 1;
            super::naming(pairs, || {
                assert!(second.after_power_cut(pairs as u64).read() == original)
            });
        }
    }
    pairs
}

#[test]
fn a_creation_survives_two_faults() {
    assert!(try_pairs(&Remains::default(), 4) > 500);
}

#[test]
fn an_upgrade_survives_two_faults() {
    assert!(try_pairs(&Remains::of_format_1("closed"), 7) > 100);
    assert!(try_pairs(&Remains::of_format_1("killed"), 41) > 30);
}

#[test]
#[ignore = "takes minutes"]
fn long() {
    let creation = try_pairs(&Remains::default(), 1);
    let closed = try_pairs(&Remains::of_format_1("closed"), 1);
    let killed = try_pairs(&Remains::of_format_1("killed"), 3);
    super::report(format_args!(
        "{creation} pairs in a creation, {closed} and {killed} in upgrades"
    ));
}
