//! Runs a transaction until it commits.
//!
//! After a conflict it takes a place in the line for that key. In its turn it reads even the commits
//! that are not yet synced, and it gives up the turn before its own sync. So commits on one key follow
//! each other closely, and share their syncs.
//!
//! One that reads several busy keys, or scans them, can lose to a different line each time. It then
//! joins the line of the whole database, to whose turn all others yield.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Transaction;
use super::commit::{Commit, Outcome};
use crate::api::snapshot::Snapshot;
use crate::commit::{LineId, Lines, Place};
use crate::engine::background::Running;
use crate::engine::{Engine, Wait};
use crate::error::Error;

/// Only writes from outside `transact`, which stand in no line, can cause this many.
const MAX_CONFLICTS: u32 = 1000;
/// After this many conflicts, or twice as many attempts, it joins the line of the whole database.
const CONFLICTS_IN_KEY_LINES: u32 = 3;
/// How long a turn may last for each attempt so far, beyond twice the time that the first took.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Blocking,
    Async,
}

pub(crate) async fn retry<T, E: From<Error>>(
    running: &Arc<Running>,
    mode: Mode,
    mut work: impl FnMut(&mut Transaction) -> Result<T, E>,
) -> Result<T, E> {
    let lines = running.engine.lines();
    let mut place = None::<Place>;
    let mut conflicts = 0;
    let mut patience = Duration::ZERO;
    for attempt in 1.. {
        let snapshot = match &place {
            None => Snapshot::brief(running.clone()),
            Some(place) => {
                place.turn().await;
                Snapshot::ahead(running.clone())
            }
        };
        let began = Instant::now();
        let mut transaction = Transaction::on(snapshot);
        let result = match work(&mut transaction) {
            Err(error) if place.is_none() => return Err(error),
            result => result.inspect_err(|_| transaction.forget_writes()),
        };
        let durability = running.engine.config().durability;
        let mut commit = Commit::in_line(transaction, durability, place);
        let write = move |engine: &Engine, wait: Wait<'_>| commit.write(engine, wait);
        let outcome = match mode {
            Mode::Blocking => running.engine.commit_by(write),
            Mode::Async => running.courier.commit_by(write).await,
        };
        let line;
        (line, place) = match outcome? {
            Outcome::Committed(ids) => {
                ids.announce();
                return result;
            }
            Outcome::Conflict(conflict, _) if conflicts + 1 == MAX_CONFLICTS => {
                return Err(conflict.error().into());
            }
            Outcome::Conflict(conflict, place) => {
                conflicts += 1;
                (conflict.line, place)
            }
            Outcome::Yielded(line, place) => (line, place),
        };
        patience += PATIENCE + if attempt == 1 { 2 * began.elapsed() } else { Duration::ZERO };
        if conflicts >= CONFLICTS_IN_KEY_LINES || attempt >= 2 * CONFLICTS_IN_KEY_LINES {
            place = Some(stand_in(lines, LineId::Database, place, patience));
        } else if line == LineId::Database {
            lines.let_pass(line).await;
        } else {
            place = Some(stand_in(lines, line, place, patience));
        }
    }
    unreachable!("the last conflict returns")
}

/// Keeps `place` if it is in that line.
fn stand_in(lines: &Arc<Lines>, line: LineId, place: Option<Place>, patience: Duration) -> Place {
    let kept = place.filter(|place| place.line == line && place.is_in_line());
    kept.unwrap_or_else(|| lines.join(line, patience))
}
