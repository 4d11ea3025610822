//! Decides which keyspaces are compacted next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::plan::Plan;
use crate::compaction::{self, Effort, Job, Site, heal, reclaim};
use crate::format::number::{Generation, KeyspaceId};

/// How long a keyspace is left alone after its compaction failed, so that the others get theirs.
const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Schedule {
    /// When each keyspace whose compaction failed may be tried again.
    retry_at: BTreeMap<KeyspaceId, Instant>,
    unhealed: FruitlessSearches,
    unreclaimed: FruitlessSearches,
}

/// The state of each keyspace in which a costly search has found no job.
#[derive(Default)]
struct FruitlessSearches(BTreeMap<KeyspaceId, Generation>);

impl FruitlessSearches {
    /// `search` is told whether the keyspace has changed since it last found nothing.
    fn search(&mut self, site: Site<'_>, search: impl FnOnce(bool) -> Option<Job>) -> Option<Job> {
        let has_news = self.0.remove(&site.space.id) != Some(site.generation);
        let job = search(has_news);
        if job.is_none() {
            self.0.insert(site.space.id, site.generation);
        }
        job
    }
}

impl Schedule {
    pub fn is_backing_off(&self) -> bool {
        !self.retry_at.is_empty()
    }

    pub fn back_off(&mut self, failed: impl Iterator<Item = KeyspaceId>) {
        let retry_at = Instant::now() + RETRY_AFTER;
        self.retry_at.extend(failed.map(|space| (space, retry_at)));
    }

    /// At most one job for each keyspace, the most urgent first, until they add up to a step.
    pub fn choose(&mut self, plan: &Plan<'_>) -> Vec<(KeyspaceId, Job)> {
        let can_wait = matches!(plan.effort, Effort::Busy | Effort::Idle);
        self.retry_at.retain(|_, retry_at| Instant::now() < *retry_at);
        let mut jobs = Vec::new();
        for site in plan.sites() {
            if can_wait && self.retry_at.contains_key(&site.space.id) {
                continue;
            }
            let job = match plan.effort {
                Effort::Reclaim => compaction::pick(site).or_else(|| self.reclaim(site)),
                _ => self.heal(site).or_else(|| compaction::pick(site)),
            };
            jobs.extend(job.map(|job| (site.space.id, job)));
        }
        jobs.sort_by(|a, b| b.1.urgency.total_cmp(&a.1.urgency));
        let mut bytes = 0;
        jobs.retain(|(_, job)| {
            let has_room = bytes < plan.sizes().table;
            bytes += job.input_bytes();
            has_room
        });
        jobs
    }

    pub fn heal(&mut self, site: Site<'_>) -> Option<Job> {
        match site.has_quarantine() {
            true => self.unhealed.search(site, |has_news| heal::pick(site, has_news)),
            false => heal::pick(site, true),
        }
    }

    /// Has the next [`Self::heal`] look at the keyspace's quarantine afresh.
    pub fn forget_quarantine(&mut self, space: KeyspaceId) {
        self.unhealed.0.remove(&space);
    }

    fn reclaim(&mut self, site: Site<'_>) -> Option<Job> {
        // What cannot be read is left to the other efforts.
        self.unreclaimed.search(site, |has_news| reclaim::pick(site, has_news).ok()?)
    }
}
