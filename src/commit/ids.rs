//! Hands out Uid64s that never repeat in the life of a database.
//!
//! One counter serves all keyspaces. It never passes a ceiling that the manifest holds, and after a
//! crash it starts from that ceiling. A clean close lowers the ceiling to the counter.

use std::ops::Range;
use std::time::Duration;

use super::Halt;
use super::room::Obstacle;
use crate::engine::{Durability, Engine};
use crate::env::clock::Timestamp;
use crate::error::{Error, Result};
use crate::format::number::{KeyspaceId, Tick};
use crate::format::ops::Ops;
use crate::uid::{BusinessId, Epoch, Uid64};
use crate::version::manifest::Manifest;

const TICKS_PER_MS: u64 = 4096;
/// A new ceiling is this far ahead of the clock, and so are the first IDs after a crash.
const CEILING_AHEAD_MS: u64 = 500;
const MAX_LEASE: u64 = 250 * TICKS_PER_MS;
/// Further ahead of the clock than this, IDs are handed out no faster than time passes.
const MAX_AHEAD_MS: u64 = 600;

fn first_tick(time: Timestamp, later_ms: u64) -> Tick {
    Tick((time.0 + later_ms) * TICKS_PER_MS)
}

fn to_id(tick: Tick, epoch: Epoch, business: BusinessId) -> Result<Uid64> {
    let millis = (tick.0 / TICKS_PER_MS).checked_sub(epoch.unix_millis());
    let millis =
        millis.ok_or_else(|| Error::invalid("the clock is before the keyspace's epoch"))?;
    Uid64::from_parts(millis, business, (tick.0 % TICKS_PER_MS) as u16)
}

impl Engine {
    /// Commits `ops`, giving each of its writes a new ID as its key. With no `ops`, it mints one ID
    /// and writes nothing. `minted` is told each ID with its position, perhaps more than once.
    #[inline]
    pub fn commit_with_ids(
        &self,
        ops: &mut Ops,
        (space, business): (KeyspaceId, BusinessId),
        mut minted: impl FnMut(usize, Uid64),
    ) -> Result<()> {
        let count = ops.footprint.count.max(1) as u64;
        let durability = if ops.is_empty() { Durability::Deferred } else { self.config.durability };
        let (mut attempted, mut ran_short_at) = (None::<Range<Tick>>, None);
        let pause_ms = self.commit_when_able(ops, durability, |ops, writer| {
            let (view, now) = (self.published.view(), self.clock.now());
            let (stack, ids) = (view.stack(space, writer.last)?, &mut writer.ids);
            // A clock that is out of the IDs' range must not move the counter, which is stored.
            to_id(first_tick(now, 0), stack.space.info.epoch, business)?;
            if let Some(unused) = attempted.take().filter(|unused| unused.end == ids.next) {
                // Nobody has seen the IDs of an attempt that had to wait for room.
                ids.next = unused.start;
            }
            // If raising the ceiling took so long that the clock has passed it again, the IDs
            // get the time at which they were asked for. Chasing the clock might never end.
            let is_covered = |&tick: &Tick| tick.0 + count <= ids.ceiling.0;
            let Some(wanted) =
                ran_short_at.into_iter().chain([first_tick(now, 0)]).rfind(is_covered)
            else {
                ran_short_at = Some(first_tick(now, 0));
                return Err(Halt::Obstacle(Obstacle::Ids(count)));
            };
            ids.next = ids.next.max(wanted);
            let (first, mut position) = (ids.next, 0);
            let mut mint = |key: &mut [u8]| loop {
                let id = to_id(ids.next, stack.space.info.epoch, business)?;
                if ids.next >= ids.ceiling {
                    return Err(Halt::Obstacle(Obstacle::Ids(count)));
                }
                ids.next.0 += 1;
                key.copy_from_slice(&u64::from(id).to_be_bytes());
                if stack.get(key)?.is_none_or(|taken| taken.entry().is_dead(|| now)) {
                    minted(position, id);
                    position += 1;
                    return Ok(());
                }
            };
            if ops.is_empty() { mint(&mut [0; 8]) } else { ops.patch_writes(|key, _| mint(key)) }?;
            attempted = Some(first..ids.next);
            let spanned_ms = ids.next.0 / TICKS_PER_MS - first.0 / TICKS_PER_MS;
            Ok(if ids.next > first_tick(now, MAX_AHEAD_MS) { spanned_ms } else { 0 })
        })?;
        if pause_ms > 0 {
            self.stall(|| std::thread::sleep(Duration::from_millis(pause_ms)));
        }
        Ok(())
    }

    /// Makes sure that `count` more IDs can be handed out, now and for a while.
    pub fn raise_id_ceiling(&self, count: u64) -> Result<()> {
        let mut files = self.files.lock();
        self.check_writable()?;
        let (mut writer, now) = (self.writer.0.lock(), self.clock.now());
        let ids = &mut writer.ids;
        let needed = Tick(ids.next.max(first_tick(now, 0)).0 + count);
        if ids.ceiling >= needed.max(first_tick(now, CEILING_AHEAD_MS / 2)) {
            return Ok(());
        }
        let id_ceiling = Tick(needed.0 + ids.lease).max(first_tick(now, CEILING_AHEAD_MS));
        ids.lease = (4 * ids.lease).min(MAX_LEASE);
        drop(writer);
        let next = Manifest { id_ceiling, ..files.manifest.clone() };
        self.amend(&mut files, next)?;
        self.writer.0.lock().ids.ceiling = id_ceiling;
        Ok(())
    }
}
