//! A power cut before every I/O step of the workload, and of recovery itself.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::testing::dice::Dice;
use crate::testing::disk::SyncSite;
use crate::testing::model::Model;
use crate::testing::promise::Ending;
use crate::testing::rig::{Instant, Rig};
use crate::{ErrorKind, maintenance};

/// The operations in a run, and in its sequel after a crash.
const STEPS: [usize; 2] = [100, 4];
/// One crash in this many gets a sequel, in which each I/O step is cut again.
const SEQUEL_ODDS: usize = 128;

#[derive(Debug, Default)]
struct Counts {
    power_cuts: usize,
    of_those_after_a_crash: usize,
    kills: usize,
}

#[derive(Default)]
struct Campaign {
    ignored_sync: Option<SyncSite>,
    sync_sites: BTreeSet<SyncSite>,
    counts: Counts,
}

impl Campaign {
    fn run(&mut self, seeds: Range<u64>) {
        for seed in seeds {
            let dice = &mut Dice::seeded(seed);
            let rig = Rig::new(dice);
            rig.disk.0.lock().ignored_sync = self.ignored_sync.clone();
            super::naming(seed, || self.cut_every_step(rig, dice, 0));
        }
    }

    fn cut_every_step(&mut self, mut rig: Rig, dice: &mut Dice, crashes: usize) {
        rig.watch();
        for _ in 0..STEPS[crashes] {
            rig.step(dice);
            // What has just been read and synced must last, even if a crash had left it unsynced.
            if crashes > 0 && dice.roll(4) == 0 {
                rig.workload.sync().unwrap();
            }
            let mut instants = rig.take_instants();
            instants.extend((crashes > 0).then(|| rig.instant()));
            for instant in instants {
                self.counts.power_cuts += 1;
                self.counts.of_those_after_a_crash += crashes;
                self.crash(&rig, &instant, Ending::PowerCut, dice, crashes);
                if crashes == 0 {
                    self.counts.kills += 1;
                    self.crash(&rig, &instant, Ending::Exit, dice, crashes);
                }
            }
        }
        self.sync_sites.append(&mut rig.disk.0.lock().sync_sites);
    }

    fn crash(&mut self, rig: &Rig, at: &Instant, ending: Ending, dice: &mut Dice, crashes: usize) {
        let mut rig = rig.ended_at(at, ending, dice.seed());
        if ending == Ending::PowerCut {
            rig.workload.check_duplicate().unwrap();
        }
        if crashes == 0 && dice.roll(SEQUEL_ODDS) == 0 {
            self.cut_every_step(rig, dice, crashes + 1);
        } else if dice.roll(32) == 0 {
            check_tools(&mut rig);
        } else {
            rig.workload.reopen().unwrap();
            // The close is not under test here, and would take as long as the open.
            rig.workload.db.as_ref().unwrap().engine().health().begin_closing();
        }
    }
}

/// A crash is not damage: a reader and a repair find what an open finds, and verify finds nothing.
fn check_tools(rig: &mut Rig) {
    let options = rig.workload.options.clone();
    let dir = rig.workload.dir.clone();
    let read = |dir| Model::read(&options.clone().read_only(true).open(dir)?);
    let seen = match read(&*dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Model::default(),
        seen => {
            let damage = maintenance::verify(&dir, options.config.clone()).unwrap();
            let report =
                maintenance::repair(&dir, "/new".as_ref(), options.config.clone()).unwrap();
            assert!(damage.is_empty() && report.damage.is_empty(), "{damage:?} {report:?}");
            assert!(report.suspect.is_empty(), "{report:?}");
            assert!(read("/new".as_ref()).unwrap() == *seen.as_ref().unwrap(), "repair differs");
            seen.unwrap()
        }
    };
    rig.workload.reopen().unwrap();
    assert!(Model::read(rig.workload.db.as_ref().unwrap()).unwrap() == seen, "the reader differs");
}

#[test]
fn lose_nothing_synced() {
    Campaign::default().run(0..3);
}

#[test]
#[ignore = "takes minutes"]
fn long() {
    let mut campaign = Campaign::default();
    let mut seeds = 0..;
    while let (..100_000, Some(seed)) = (campaign.counts.power_cuts, seeds.next()) {
        campaign.run(seed..seed + 1);
    }
    super::report(format_args!("{:?}", campaign.counts));
}

/// Checks the checker: with any one sync of the engine left out, a power cut must lose something.
#[test]
#[ignore = "takes a minute"]
fn long_without_each_sync() {
    let mut survey = Campaign::default();
    // These seeds pass with all syncs, so a failure below is due to the one that is left out.
    let seeds = 0..12;
    survey.run(seeds.clone());
    for site in &survey.sync_sites {
        let mut campaign = Campaign { ignored_sync: Some(site.clone()), ..Campaign::default() };
        let missed = catch_unwind(AssertUnwindSafe(|| campaign.run(seeds.clone()))).is_err();
        assert!(missed, "no test needs the sync at {site}");
        let cuts = campaign.counts.power_cuts;
        super::report(format_args!("without the sync at {site}, power cut {cuts} does harm"));
    }
}
