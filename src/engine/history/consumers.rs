//! The commits that change who wants history, and how much is kept.

use crate::commit::Durability;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::ops::Ops;
use crate::format::policy::Amendment;

impl Engine {
    pub fn amend_policy(
        &self,
        consumer: &str,
        amendment: Amendment,
        durability: Durability,
    ) -> Result<()> {
        let mut ops = Ops::default();
        ops.amend_policy(consumer, amendment)?;
        self.commit(&mut ops, durability)
    }

    /// Makes a consumer at the latest commit, unless it exists. No flush can have passed that commit.
    pub fn register_consumer(&self, name: &str, durability: Durability) -> Result<()> {
        self.commit_if(&mut Ops::default(), durability, |latest, ops| {
            ops.clear();
            match latest.view().catalog.policy.consumer(name) {
                Ok(_) => Ok(()),
                Err(_) => ops.amend_policy(name, Amendment::Register(latest.seq)),
            }
        })
    }

    /// Returns whether the consumer existed.
    pub fn release_consumer(&self, name: &str) -> Result<bool> {
        let mut ops = Ops::default();
        ops.amend_policy(name, Amendment::Release)?;
        self.commit_if(&mut ops, self.config.durability, |latest, ops| {
            ops.clear();
            match latest.view().catalog.policy.consumer(name) {
                Ok(_) => ops.amend_policy(name, Amendment::Release).map(|()| true),
                Err(_) => Ok(false),
            }
        })
    }

    /// Makes all commits so far durable, or for a reader, learns how far the writer has.
    pub fn settle(&self) -> Result<()> {
        if self.config.read_only {
            return self.catch_up();
        }
        match self.commits().durable() >= self.published().visible() {
            true => self.health().check_open(),
            false => self.commit(&mut Ops::default(), Durability::Synced),
        }
    }
}
