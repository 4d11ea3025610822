//! The workload on a simulated disk, which can be stopped at any I/O step and started again.

use std::sync::Arc;
use std::time::SystemTime;

use super::dice::Dice;
use super::disk::{Disk, Image};
use super::promise::{Ending, Promise};
use super::workload::Workload;
use crate::env::lock::Mutex;
use crate::{Clock, Db, Durability, ErrorKind, Options};

const DIR: &str = "/data/db";

/// The instant before an I/O step.
#[derive(Clone)]
pub struct Instant {
    image: Image,
    promise: Promise,
    now: SystemTime,
}

/// A workload and its disk.
pub struct Rig {
    /// The disk.
    pub disk: Disk,
    /// The workload.
    pub workload: Workload,
    instants: Arc<Mutex<Vec<Instant>>>,
}

impl Rig {
    /// An empty disk, and random options with a memory limit that keeps files small.
    pub fn new(dice: &mut Dice) -> Self {
        let options = Db::options()
            .durability(dice.pick(&[Durability::Deferred, Durability::Synced]))
            .memory_limit(dice.pick(&[64 << 10, 64 << 10, 128 << 10, 512 << 10]))
            .memory_map(dice.roll(4) < 3);
        let disk = Disk::default();
        disk.0.lock().sparse = dice.roll(4) == 3;
        Self::on(disk, options)
    }

    fn on(disk: Disk, options: Options) -> Self {
        let mut workload = Workload::new(disk.mount(options), DIR.into());
        workload.restless = true;
        Self { disk, workload, instants: Arc::default() }
    }

    /// From now on, records the instant before each change to the disk.
    pub fn watch(&self) {
        let instants = self.instants.clone();
        let promise = self.workload.promise.clone();
        let right_time = self.workload.right_time();
        self.disk.0.lock().watcher = Some(Box::new(move |image| {
            let image = image.clone();
            let promise = promise.lock().clone();
            instants.lock().push(Instant { image, promise, now: right_time() });
        }));
    }

    /// The instants that have been recorded since the last call.
    pub fn take_instants(&self) -> Vec<Instant> {
        std::mem::take(&mut self.instants.lock())
    }

    /// The present instant.
    pub fn instant(&self) -> Instant {
        let promise = self.workload.promise.lock().clone();
        let now = self.workload.right_time()();
        Instant { image: self.disk.image(), promise, now }
    }

    /// Another rig, with what this one would have left had it ended at `instant`. It is not open.
    pub fn ended_at(&self, instant: &Instant, ending: Ending, seed: u64) -> Self {
        let disk = Disk::holding(match ending {
            Ending::Exit => instant.image.clone(),
            Ending::PowerCut => instant.image.after_power_cut(seed),
        });
        {
            let old = self.disk.0.lock();
            let mut new = disk.0.lock();
            (new.sparse, new.ignored_sync) = (old.sparse, old.ignored_sync.clone());
        }
        let rig = Self::on(disk, self.workload.options.clone());
        rig.workload.clock.advance(instant.now.duration_since(rig.workload.clock.now()).unwrap());
        let mut promise = instant.promise.clone();
        promise.ending = promise.ending.max(ending);
        *rig.workload.promise.lock() = promise;
        rig
    }

    /// Does one operation, which may fail only if the disk has. Reads must then still be right.
    pub fn step(&mut self, dice: &mut Dice) {
        let Err(error) = self.workload.step(dice) else { return };
        let failures = self.disk.0.lock().failures;
        let explained = failures > 0 || self.disk.0.lock().capacity.is_some();
        assert!(explained && error.kind() == ErrorKind::Io, "{error:?}");
        if let Err(error) = self.workload.observe() {
            assert!(self.disk.0.lock().failures > failures, "reads have stopped: {error:?}");
            self.workload.let_go();
        }
    }
}
