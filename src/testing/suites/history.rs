//! The workload with a consumer, a reader and a continuous backup beside it, through power cuts and
//! failed calls. The repository lies on the same simulated disk, so those strike it too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::io_errors::WAYS;
use crate::engine::Engine;
use crate::history::backup::Shipment;
use crate::testing::dice::Dice;
use crate::testing::disk::{Disk, Fault};
use crate::testing::model::Model;
use crate::testing::promise::Ending;
use crate::testing::rig::Rig;
use crate::{Clock, Db, ErrorKind, Keep, Position, Repository, RestoreTo, Result};

const CONSUMER: &str = "mirror";
const REPOSITORY: &str = "/backups";

/// What has been learnt from the database, and so outlives it.
#[derive(Clone, Default)]
struct Knowledge {
    /// The feed up to `followed`, replayed.
    mirror: Model,
    followed: Position,
    /// The model's state at some positions.
    states: BTreeMap<Position, Model>,
    /// The repository has said that it can restore these.
    restorable: Option<Range<Position>>,
    /// A delete that finds the disk full gives up history.
    may_lose_place: bool,
}

struct Scene {
    rig: Rig,
    known: Knowledge,
    shipment: Option<(Arc<Engine>, Shipment)>,
    reader: Option<Db>,
}

impl Scene {
    fn new(dice: &mut Dice) -> Self {
        let mut rig = Rig::new(dice);
        rig.workload.reopen().unwrap();
        let db = rig.workload.db.clone().unwrap();
        db.consumer(CONSUMER).unwrap();
        db.sync().unwrap();
        Self { rig, known: Knowledge::default(), shipment: None, reader: None }
    }

    fn repository(&self) -> Repository {
        Repository::in_folder(REPOSITORY.as_ref(), self.rig.workload.options.config.clone())
            .unwrap()
    }

    fn step(&mut self, dice: &mut Dice) {
        self.rig.step(dice);
        let Some(db) = self.rig.workload.db.clone() else { return };
        self.known.states.insert(db.position(), self.rig.workload.model());
        let outcome = match dice.roll(24) {
            0..3 => self.follow(&db),
            3..6 => self.ship(&db),
            6..10 => self.catch_up(),
            10 => db.back_up_to(&self.repository()).map(drop),
            11 if self.known.restorable.is_some() => self.prune(),
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            assert!(
                self.rig.disk.0.lock().failures > 0 && error.kind() == ErrorKind::Io,
                "{error:?}"
            );
        }
    }

    fn check(&self, found: &Model, expected: &Model, what: &str) {
        let now = self.rig.workload.clock.now();
        assert!(found.at(now) == expected.at(now), "{what} differs from the model");
    }

    fn follow(&mut self, db: &Db) -> Result<()> {
        match self.read_feed(db) {
            Err(error) if error.kind() == ErrorKind::Gone && self.known.may_lose_place => Ok(()),
            followed => followed,
        }
    }

    fn read_feed(&mut self, db: &Db) -> Result<()> {
        let mut feed = db.changes_after(self.known.followed)?;
        while let Some(commit) = feed.try_next()? {
            let mut mirror = self.known.mirror.clone();
            mirror.replay(&commit)?;
            assert!(commit.position() > self.known.followed);
            self.known.mirror = mirror;
            self.known.followed = commit.position();
        }
        // A keyspace shows before its commit is synced, and so it may if that sync has failed.
        if db.engine().health().check_sound().is_ok() {
            self.check(&self.known.mirror, &self.rig.workload.model(), "the feed");
        }
        self.known.followed = feed.position();
        db.consumer(CONSUMER)?.advance(feed.position())
    }

    fn catch_up(&mut self) -> Result<()> {
        let workload = &self.rig.workload;
        let reader = match &self.reader {
            Some(reader) => reader,
            None => {
                self.reader.insert(workload.options.clone().read_only(true).open(&workload.dir)?)
            }
        };
        reader.catch_up()?;
        let found = Model::read(reader)?;
        let now = workload.clock.now();
        let cached = workload.promise.lock().cached();
        assert!(
            cached.iter().any(|state| state.at(now) == found),
            "the reader differs from the model"
        );
        Ok(())
    }

    fn ship(&mut self, db: &Db) -> Result<()> {
        let engine = &db.running.engine;
        self.shipment.take_if(|(former, _)| !Arc::ptr_eq(former, engine));
        let repository = self.repository();
        let (_, shipment) = self
            .shipment
            .get_or_insert_with(|| (engine.clone(), Shipment::new(engine.clone(), repository)));
        let position = db.position();
        match shipment.round() {
            Err(error) if error.kind() == ErrorKind::Gone && self.known.may_lose_place => {
                shipment.round()?
            }
            shipped => shipped?,
        }
        if let Some(job) = shipment.due_point() {
            shipment.note_taken(&job, &job.run()?);
        }
        let shipped = Position::of(shipment.shipped().expect("it has a point"));
        assert!(shipped >= position);
        let spans = self.repository().spans()?;
        let span =
            spans.iter().find(|span| span.last.position >= shipped).expect("it says what it has");
        self.known.restorable = Some(span.first.position..shipped);
        Ok(())
    }

    fn prune(&mut self) -> Result<()> {
        self.known.restorable.iter_mut().for_each(|range| range.start = range.end);
        self.repository().prune(Keep::Last(2)).map(drop)
    }

    /// Restores to a disk of its own, which holds a copy of the repository.
    fn restored(&self, to: RestoreTo) -> Result<Model> {
        let options = Disk::holding(self.rig.disk.image()).mount(self.rig.workload.options.clone());
        let moment = Repository::in_folder(REPOSITORY.as_ref(), options.config.clone())?
            .restore("/new", to)?;
        let db = options.open("/new")?;
        assert_eq!(db.position(), moment.position);
        Model::read(&db)
    }

    fn check_restores(&self, dice: &mut Dice, most: usize) -> usize {
        let Some(range) = self.known.restorable.clone() else { return 0 };
        assert_eq!(self.repository().verify().unwrap().len(), 0);
        assert!(self.repository().spans().unwrap().last().unwrap().last.position >= range.end);
        let states =
            Vec::from_iter(self.known.states.range(range.start..range.end.max(range.start)));
        let count = states.len().min(most);
        for at in 0..count {
            let (&position, state) =
                states[if count == states.len() { at } else { dice.roll(states.len()) }];
            self.check(&self.restored(RestoreTo::Position(position)).unwrap(), state, "a restore");
        }
        count
    }

    /// On what a crash has left: the repository is sound, and the feed and the backup go on without a gap.
    fn check_after(rig: Rig, mut known: Knowledge, dice: &mut Dice) {
        let shipped = known.restorable.as_ref().map_or(Position::START, |range| range.end);
        known.states.retain(|&position, _| position <= shipped);
        let mut scene = Self { rig, known, shipment: None, reader: None };
        scene.check_restores(dice, 1);
        scene.rig.workload.reopen().unwrap();
        let db = scene.rig.workload.db.clone().unwrap();
        scene.follow(&db).unwrap();
        scene.ship(&db).unwrap();
        let latest = scene.restored(RestoreTo::Latest).unwrap();
        scene.check(&latest, &scene.rig.workload.model(), "the latest backup");
    }
}

/// Returns how many states were restored.
fn run_calmly(seed: u64, steps: usize, most_restores: usize) -> usize {
    let dice = &mut Dice::seeded(seed);
    let mut scene = Scene::new(dice);
    scene.rig.workload.restless = seed.is_multiple_of(2);
    let mut restores = 0;
    for step in 1..=steps {
        scene.step(dice);
        restores +=
            if step.is_multiple_of(50) { scene.check_restores(dice, most_restores) } else { 0 };
    }
    restores
}

/// Crashes at one in `odds` of the I/O steps. Returns how often.
fn crash_often(seed: u64, steps: usize, odds: usize) -> usize {
    let dice = &mut Dice::seeded(seed);
    let mut scene = Scene::new(dice);
    scene.rig.watch();
    let mut crashes = 0;
    for _ in 0..steps {
        let mut known = scene.known.clone();
        scene.step(dice);
        // The consumer may have advanced on the disk, and a prune may have begun.
        let before_following = std::mem::replace(&mut known.mirror, scene.known.mirror.clone());
        let followed_before = std::mem::replace(&mut known.followed, scene.known.followed);
        if let (Some(former), Some(now)) = (&mut known.restorable, &scene.known.restorable) {
            former.start = former.start.max(now.start);
        }
        for instant in scene.rig.take_instants() {
            if dice.roll(odds) > 0 {
                continue;
            }
            crashes += 1;
            let ending = dice.pick(&[Ending::PowerCut, Ending::PowerCut, Ending::Exit]);
            let rig = scene.rig.ended_at(&instant, ending, dice.seed());
            let mut known = known.clone();
            if !has_advanced_to(&rig, known.followed) {
                known.mirror = before_following.clone();
                known.followed = followed_before;
            }
            Scene::check_after(rig, known, dice);
        }
    }
    crashes
}

fn has_advanced_to(rig: &Rig, position: Position) -> bool {
    let reader = rig.workload.options.clone().read_only(true).open(&rig.workload.dir).unwrap();
    reader.consumer(CONSUMER).unwrap().position().unwrap() >= Some(position)
}

/// Fails one in `stride` of a run's calls, each in a run of its own. Returns how many.
fn fail_calls(seed: u64, steps: usize, way: Fault, stride: usize) -> usize {
    let strikes = |fault| {
        let dice = &mut Dice::seeded(seed);
        let mut scene = Scene::new(dice);
        scene.rig.disk.0.lock().fault = Some(fault);
        scene.known.may_lose_place = fault.error == std::io::ErrorKind::StorageFull;
        let is_struck = (0..steps).any(|_| {
            scene.step(dice);
            scene.rig.disk.0.lock().failures > 0
        });
        (0..6).for_each(|_| scene.step(dice));
        let ending = dice.pick(&[Ending::PowerCut, Ending::Exit]);
        let rig = scene.rig.ended_at(&scene.rig.instant(), ending, dice.seed());
        Scene::check_after(rig, scene.known.clone(), dice);
        is_struck
    };
    let faults = (0..).step_by(stride).map(|after| Fault { after, ..way });
    faults.take_while(|&fault| super::naming((seed, fault), || strikes(fault))).count()
}

#[test]
fn the_feed_readers_and_restores_follow_the_model() {
    let restores: usize = (0..4).map(|seed| super::naming(seed, || run_calmly(seed, 300, 3))).sum();
    assert!(restores > 20, "{restores}");
    // This one flushes a resumed log that has no new commit, along with an older one.
    run_calmly(109, 600, 50);
}

#[test]
fn they_go_on_after_a_crash() {
    let crashes: usize = (0..2).map(|seed| super::naming(seed, || crash_often(seed, 80, 16))).sum();
    assert!(crashes > 40, "{crashes}");
    // One of these tears a mark, and spares the commit after it.
    crash_often(101, 100, 1);
}

#[test]
fn they_go_on_after_a_failed_call() {
    for (seed, way) in (0..).zip(WAYS) {
        assert!(fail_calls(seed, 30, way, 53) > 2);
    }
}

#[test]
#[ignore = "takes minutes"]
fn long_with_restores() {
    let run = |seed| super::naming(seed, || run_calmly(seed, 600, 50));
    super::report(format_args!("{} restores", (100..140).map(run).sum::<usize>()));
}

#[test]
#[ignore = "takes minutes"]
fn long_with_crashes() {
    let run = |seed| super::naming(seed, || crash_often(seed, 100, 1));
    super::report(format_args!("{} crashes", (100..112).map(run).sum::<usize>()));
}

#[test]
#[ignore = "takes minutes"]
fn long_with_failed_calls() {
    let run = |(seed, way)| fail_calls(seed, 40, way, 1);
    let failures: usize = (100..110).zip(WAYS.into_iter().cycle()).map(run).sum();
    super::report(format_args!("{failures} failed calls"));
}
