//! The counters that IDs come from, one for each [`IdLease`]. There is no I/O here.
//!
//! A counter never passes its lease's ceiling, and after a crash it starts from there. Normally one
//! serves all keyspaces. IDs for a time that is in doubt come from another, so if the clock was
//! wrong, only the keyspaces that took such an ID have to stay ahead. When the right time reaches
//! the upper counter, the two become one.

use std::collections::HashMap;

use crate::env::clock::Timestamp;
use crate::env::timekeeper::PROBATION_MS;
use crate::format::number::{KeyspaceId, Tick};
use crate::uid::BusinessId;
use crate::version::IdLease;

/// A new ceiling is this far ahead of the clock, and so are the first IDs after a crash.
const CEILING_AHEAD_MS: u64 = 500;
const MAX_SURPLUS: u64 = 250 * Tick::PER_MILLISECOND;

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub space: KeyspaceId,
    pub business: BusinessId,
    pub now: Timestamp,
}

pub(super) struct Taken {
    pub tick: Tick,
    pub opens_millisecond: bool,
}

#[derive(Clone)]
struct Counter {
    lease: IdLease,
    next: Tick,
    /// Where to go on after a reopen, when `businesses` is forgotten.
    used_to: Tick,
    /// Each keyspace's highest business ID in the millisecond of the last tick, if it is above 0.
    businesses: HashMap<KeyspaceId, BusinessId>,
}

impl Counter {
    fn at_ceiling(lease: IdLease) -> Self {
        Self { next: lease.ceiling, used_to: lease.ceiling, lease, businesses: HashMap::new() }
    }

    /// The business ID lies between an ID's millisecond and its sequence. So a lower one than the
    /// keyspace's last has to wait for the next millisecond.
    #[inline]
    fn next_for(&self, request: Request) -> Tick {
        let descends = self.businesses.get(&request.space).is_some_and(|&it| it > request.business);
        let next = if descends { self.next.rounded_up() } else { self.next };
        next.max(Tick::first_of(request.now.0))
    }
}

#[derive(Clone)]
pub(super) struct Counters {
    /// In the order of their leases. There is always one.
    all: Vec<Counter>,
    /// How many more ticks than are needed the next lease takes. It starts small and grows with
    /// use, so that quick restarts do not push IDs ahead of the clock.
    surplus: u64,
    handed_out: u64,
}

impl Counters {
    pub fn new(leases: &[IdLease]) -> Self {
        let mut all = Vec::from_iter(leases.iter().cloned().map(Counter::at_ceiling));
        if all.is_empty() {
            all.push(Counter::at_ceiling(IdLease::default()));
        }
        Self { all, surplus: 64, handed_out: 0 }
    }

    pub fn handed_out(&self) -> u64 {
        self.handed_out
    }

    pub fn leases(&self) -> Vec<IdLease> {
        self.all.iter().map(|counter| counter.lease.clone()).collect()
    }

    pub fn used(&self) -> Vec<IdLease> {
        self.all.iter().map(|it| IdLease { ceiling: it.used_to, ..it.lease.clone() }).collect()
    }

    pub fn give_back_the_rest(&mut self) {
        for counter in &mut self.all {
            counter.next = counter.used_to;
            counter.lease.ceiling = counter.used_to;
        }
    }

    #[inline]
    fn position_for(&self, space: KeyspaceId) -> usize {
        self.all.iter().rposition(|counter| counter.lease.holders.contains(&space)).unwrap_or(0)
    }

    /// `None` if the request needs a new lease.
    #[inline]
    pub fn take(&mut self, request: Request) -> Option<Taken> {
        let at = self.position_for(request.space);
        let counter = &mut self.all[at];
        let tick = counter.next_for(request);
        let has_business = request.business != BusinessId::default();
        let used_to = if has_business { tick.plus(1).rounded_up() } else { tick.plus(1) };
        if used_to > counter.lease.ceiling {
            return None;
        }
        let opens_millisecond = tick >= counter.next.rounded_up();
        if opens_millisecond {
            counter.businesses.clear();
        }
        if has_business {
            counter.businesses.insert(request.space, request.business);
        }
        counter.next = tick.plus(1);
        counter.used_to = counter.used_to.max(used_to);
        self.handed_out += 1;
        Some(Taken { tick, opens_millisecond })
    }

    /// Counters that can serve `request` `count` times, once the manifest has their leases.
    pub fn extended(&self, request: Request, count: u64, vouched: Timestamp) -> Self {
        let mut next = self.clone();
        while next.all.get(1).is_some_and(|upper| upper.lease.start.unix_millis() <= vouched.0) {
            next.absorb_the_one_above(0);
        }
        let at = next.counter_for(request, vouched);
        if at > 0 {
            next.all[at].lease.holders.insert(request.space);
        }
        loop {
            let mut needed = next.all[at].next_for(request).plus(count + next.surplus);
            if request.business != BusinessId::default() {
                needed = needed.rounded_up();
            }
            let ceiling = needed.max(Tick::first_of(request.now.0 + CEILING_AHEAD_MS));
            if next.all.get(at + 1).is_none_or(|upper| ceiling <= upper.lease.start) {
                let lease = &mut next.all[at].lease;
                lease.ceiling = lease.ceiling.max(ceiling);
                break;
            }
            next.absorb_the_one_above(at);
        }
        next.surplus = (4 * next.surplus).min(MAX_SURPLUS);
        next
    }

    /// The position of the counter whose lease is to be raised for `request`. It may be a new one.
    fn counter_for(&mut self, request: Request, vouched: Timestamp) -> usize {
        let wanted = self.all[self.position_for(request.space)].next_for(request);
        let at = self.all.iter().rposition(|counter| counter.lease.start <= wanted).unwrap_or(0);
        let is_in_doubt = request.now.0 > vouched.0 + CEILING_AHEAD_MS;
        // A pause between appends during one doubt is no further step.
        let slack_ms = if at == 0 { 0 } else { PROBATION_MS };
        let is_beyond = request.now.0 > self.all[at].lease.ceiling.unix_millis() + slack_ms;
        if !is_in_doubt || !is_beyond {
            return at;
        }
        let lease = IdLease { start: wanted, ceiling: wanted, ..IdLease::default() };
        self.all.insert(at + 1, Counter::at_ceiling(lease));
        at + 1
    }

    fn absorb_the_one_above(&mut self, at: usize) {
        let mut upper = self.all.remove(at + 1);
        let lower = &mut self.all[at].lease;
        upper.lease.start = lower.start;
        upper.lease.holders.append(&mut lower.holders);
        if at == 0 {
            upper.lease.holders.clear();
        }
        self.all[at] = upper;
    }

    /// Leases in which the one that the clock is in lasts a while longer, if it is about to end.
    pub fn renewal(&self, now: Timestamp) -> Option<Vec<IdLease>> {
        let tick = Tick::first_of(now.0);
        let at =
            self.all.iter().position(|it| (it.lease.start..it.lease.ceiling).contains(&tick))?;
        let Counter { lease, next, .. } = &self.all[at];
        let ceiling = next.plus(self.surplus).max(Tick::first_of(now.0 + CEILING_AHEAD_MS));
        let is_due = lease.ceiling < Tick::first_of(now.0 + CEILING_AHEAD_MS / 2);
        let fits = self.all.get(at + 1).is_none_or(|upper| ceiling <= upper.lease.start);
        (is_due && fits).then(|| {
            let mut leases = self.leases();
            leases[at].ceiling = ceiling;
            leases
        })
    }

    /// Takes over the result of [`Self::renewal`].
    pub fn raise_ceilings(&mut self, leases: &[IdLease]) {
        debug_assert_eq!(leases.len(), self.all.len());
        for (counter, lease) in self.all.iter_mut().zip(leases) {
            counter.lease.ceiling = lease.ceiling;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    /// The wall clock slips by all sizes, in among crashes and closes.
    #[test]
    fn ticks_never_repeat_and_ids_ascend_in_each_keyspace() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut counters = Counters::new(&[]);
            let mut right_time = Timestamp(1 << 40);
            let mut lead = 0;
            let mut ticks = BTreeSet::new();
            let mut last_ids = BTreeMap::new();
            for _ in 0..300 {
                match rng.u8(..16) {
                    0 => lead = rng.choice([0, 0, 1, 700, 5000, 700_000, 1 << 35]).unwrap(),
                    1 => right_time.0 += rng.choice([1, 300, 4000, 690_000]).unwrap(),
                    2 => counters = Counters::new(&counters.leases()),
                    3 => counters = Counters::new(&counters.used()),
                    4 => {
                        let renewal = counters.renewal(right_time.plus(lead));
                        renewal.inspect(|leases| counters.raise_ceilings(leases));
                    }
                    _ => {}
                }
                let space = KeyspaceId(rng.u32(..4));
                let business = BusinessId::new(rng.choice([0, 0, 1, 9]).unwrap()).unwrap();
                let request = Request { space, business, now: right_time.plus(lead) };
                let taken = counters.take(request).or_else(|| {
                    counters = counters.extended(request, 1, right_time);
                    counters.take(request)
                });
                let tick = taken.expect("a new lease serves the request").tick;
                let id = Some((tick.unix_millis(), business, tick));
                assert!(ticks.insert(tick), "seed {seed}");
                assert!(last_ids.insert(space, id).flatten() < id, "seed {seed}");
                assert!(tick.unix_millis() >= request.now.0, "seed {seed}");
                assert!(counters.leases().is_sorted_by(|a, b| a.ceiling <= b.start), "seed {seed}");
            }
        }
    }
}
