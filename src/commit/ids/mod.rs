//! Hands out Uid64s that never repeat in the life of a database, and ascend in each keyspace.
//!
//! A commit that appends holds the *turn* from its first ID until it has its place in the order.
//! So IDs become visible in the order that they were handed out, and a follower misses none.

mod counters;

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use counters::{Counters, Request};

use super::Latest;
use crate::env::clock::Timestamp;
use crate::env::lock::Mutex;
use crate::env::timekeeper::Timekeeper;
use crate::error::{Error, Result};
use crate::format::number::{KeyspaceId, Seq, Tick};
use crate::read::View;
use crate::uid::{BusinessId, Epoch, Uid64};
use crate::version::catalog::Space;
use crate::version::{Edit, IdLease, VersionSet};

/// Further ahead of the clock than this, IDs are handed out no faster than time passes.
const MAX_AHEAD_MS: u64 = 600;

pub(crate) struct IdAllocator {
    clock: Arc<Timekeeper>,
    versions: Arc<VersionSet>,
    /// Holds the instant until which appends have used up their time.
    turn: Mutex<Instant>,
    /// Held while leases are written to the manifest.
    leasing: Mutex<()>,
    counters: Mutex<Counters>,
}

/// Gives one commit its IDs, during its turn.
pub(crate) struct Minter<'a> {
    allocator: &'a IdAllocator,
    /// One time serves the whole commit. Chasing the clock past each new lease might never end.
    now: Timestamp,
    /// How many IDs the commit takes.
    count: u64,
    /// The milliseconds by which it has run further ahead of the clock than it may.
    overdrawn_ms: u64,
    minted: SmallVec<(KeyspaceId, Uid64), 2>,
    /// Once an ID has turned out to be occupied: a recent state, in which each is looked up first.
    recent: Option<(Arc<View>, Seq)>,
}

thread_local!(static IS_APPENDING: Cell<bool> = const { Cell::new(false) });

/// Marks a thread that has a turn. A user's closure runs meanwhile, and must not wait for another.
struct Appending;

impl Appending {
    #[inline]
    fn begin() -> Result<Self> {
        if IS_APPENDING.replace(true) {
            return Err(Error::invalid("the closure of `append_with` cannot append"));
        }
        Ok(Self)
    }
}

impl Drop for Appending {
    #[inline]
    fn drop(&mut self) {
        IS_APPENDING.set(false);
    }
}

impl IdAllocator {
    pub fn new(clock: Arc<Timekeeper>, versions: Arc<VersionSet>) -> Self {
        let counters = Mutex::new(Counters::new(&versions.manifest().id_leases));
        let turn = Mutex::new(Instant::now());
        Self { clock, versions, turn, leasing: Mutex::new(()), counters }
    }

    /// Gives `commit` the turn, to take about `count` IDs and its place in the order. Also returns
    /// the instant, if any, until which its thread should then pause.
    #[inline]
    pub fn in_turn<T>(
        &self,
        count: usize,
        commit: impl FnOnce(&mut Minter<'_>) -> Result<T>,
    ) -> Result<(T, Option<Instant>)> {
        let _appending = Appending::begin()?;
        let mut used_until = self.turn.lock();
        let mut minter = Minter {
            allocator: self,
            now: self.clock.now(),
            count: count as u64,
            overdrawn_ms: 0,
            minted: SmallVec::new(),
            recent: None,
        };
        let outcome = commit(&mut minter)?;
        let pause = (minter.overdrawn_ms > 0).then(|| {
            *used_until =
                Instant::now().max(*used_until) + Duration::from_millis(minter.overdrawn_ms);
            *used_until
        });
        Ok((outcome, pause))
    }

    /// How many IDs have been handed out since the open.
    pub fn handed_out(&self) -> u64 {
        self.counters.lock().handed_out()
    }

    /// Keeps the lease that is in use ahead of the clock, so that appends need not wait for it.
    pub fn renew(&self) -> Result<()> {
        let _leasing = self.leasing.lock();
        self.versions.check_writable()?;
        let Some(leases) = self.counters.lock().renewal(self.clock.now()) else { return Ok(()) };
        self.store(leases.clone())?;
        self.counters.lock().raise_ceilings(&leases);
        Ok(())
    }

    /// Leases for just what has been handed out so far.
    pub fn used(&self) -> Vec<IdLease> {
        self.counters.lock().used()
    }

    /// Like [`Self::used`], and nothing more is handed out. New calls must already be refused.
    pub fn close(&self) -> Vec<IdLease> {
        let _leasing = self.leasing.lock();
        let mut counters = self.counters.lock();
        counters.give_back_the_rest();
        counters.used()
    }

    /// The caller has the turn, so the counters stand still meanwhile.
    #[cold]
    fn lease(&self, request: Request, count: u64) -> Result<()> {
        let _leasing = self.leasing.lock();
        self.versions.check_writable()?;
        let extended = self.counters.lock().extended(request, count, self.clock.reading().vouched);
        self.store(extended.leases())?;
        *self.counters.lock() = extended;
        Ok(())
    }

    fn store(&self, leases: Vec<IdLease>) -> Result<()> {
        self.versions.apply(Edit { id_leases: Some(leases), ..Edit::default() }).map(drop)
    }
}

impl Minter<'_> {
    /// The next ID of a keyspace.
    #[inline]
    pub fn mint(&mut self, space: &Space, business: BusinessId) -> Result<Uid64> {
        loop {
            let id = self.next_id(space, business)?;
            if self
                .recent
                .as_ref()
                .map_or(Ok(true), |(view, seq)| self.is_free(view, *seq, space.id, id))?
            {
                self.minted.push((space.id, id));
                return Ok(id);
            }
        }
    }

    /// Whether no `put` has taken any of the commit's IDs.
    #[inline]
    pub fn are_all_free(&self, latest: Latest<'_>) -> Result<bool> {
        let view = latest.view();
        for &(space, id) in &self.minted {
            if !self.is_free(&view, latest.seq, space, id)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Forgets the IDs so far, and from now on passes over those that are taken as of `seq`.
    pub fn start_again(&mut self, view: Arc<View>, seq: Seq) {
        self.minted.clear();
        self.recent = Some((view, seq));
    }

    #[inline]
    fn is_free(&self, view: &View, seq: Seq, space: KeyspaceId, id: Uid64) -> Result<bool> {
        let found = view.stack(space, seq)?.get(&u64::from(id).to_be_bytes())?;
        Ok(found.is_none_or(|found| found.entry().is_dead(|| self.now)))
    }

    #[inline]
    fn next_id(&mut self, space: &Space, business: BusinessId) -> Result<Uid64> {
        let epoch = space.info.epoch;
        // A clock that is out of the IDs' range must not move the counter, which is stored.
        to_id(Tick::first_of(self.now.0), epoch, business)?;
        let request = Request { space: space.id, business, now: self.now };
        let taken = loop {
            if let Some(taken) = self.allocator.counters.lock().take(request) {
                break taken;
            }
            self.allocator.lease(request, self.count)?;
        };
        if taken.opens_millisecond && taken.tick.unix_millis() > self.now.0 + MAX_AHEAD_MS {
            self.overdrawn_ms += 1;
        }
        to_id(taken.tick, epoch, business)
    }
}

fn to_id(tick: Tick, epoch: Epoch, business: BusinessId) -> Result<Uid64> {
    let millis = tick.unix_millis().checked_sub(epoch.unix_millis());
    let millis =
        millis.ok_or_else(|| Error::invalid("the clock is before the keyspace's epoch"))?;
    Uid64::from_parts(millis, business, (tick.0 % Tick::PER_MILLISECOND) as u16)
}
