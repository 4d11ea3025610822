//! Lines in which transactions that have conflicted take turns, first come, first served.
//!
//! A turn only keeps rivals from wasting their attempts: validation alone decides what commits. So a
//! turn that lasts too long can be taken away, and a closure that waits for a rival cannot deadlock.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::env::lock::Mutex;
use crate::env::pool::Alarms;
use crate::env::process::Origin;
use crate::format::number::KeyspaceId;
use crate::key::hash::KeyHash;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LineId {
    /// For a transaction that keeps losing to those of other lines. In its turn, all of them yield.
    Database,
    /// Two keys that share a hash only wait for each other needlessly.
    Key(KeyspaceId, u64),
}

impl LineId {
    pub fn of(space: KeyspaceId, key: &[u8]) -> Self {
        Self::Key(space, KeyHash::of(key).0)
    }
}

/// Ascends along each line.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket(u64);

pub(crate) struct Lines {
    /// In a forked child the lock may be held for good.
    origin: Origin,
    alarms: Arc<Alarms>,
    /// Spares most transactions the lock.
    any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lines: BTreeMap<LineId, Line>,
    last_ticket: Ticket,
    /// The WAL syncer is awake, and ends turns that last too long.
    is_watched: bool,
    /// The database takes no more commits, so nobody waits.
    is_dissolved: bool,
}

/// It is never empty, and its first has the turn.
struct Line {
    waiters: VecDeque<Waiter>,
    turn_began: Instant,
}

struct Waiter {
    ticket: Ticket,
    /// How long its turn may last. `None` if it only waits for those before it, and then leaves.
    patience: Option<Duration>,
    waker: Option<Waker>,
}

/// A place in a line, until it drops.
pub(crate) struct Place {
    lines: Arc<Lines>,
    pub line: LineId,
    ticket: Ticket,
}

impl Lines {
    pub fn new(alarms: Arc<Alarms>) -> Arc<Self> {
        let any = AtomicBool::new(false);
        Arc::new(Self { origin: Origin::here(), alarms, any, state: Mutex::default() })
    }

    /// The line that a commit would overtake: the database's, or else one of `keys`.
    pub fn overtaken(&self, keys: impl Iterator<Item = LineId>) -> Option<LineId> {
        let state = self.any.load(Relaxed).then(|| self.state.lock())?;
        let is_in_use =
            |id: &LineId| state.lines.get(id).is_some_and(|it| it.waiters[0].patience.is_some());
        [LineId::Database].into_iter().chain(keys).find(is_in_use)
    }

    pub fn join(self: &Arc<Self>, line: LineId, patience: Duration) -> Place {
        self.enter(line, Some(patience))
    }

    /// Waits for those who are in a line now.
    pub async fn let_pass(self: &Arc<Self>, line: LineId) {
        self.enter(line, None).turn().await;
    }

    fn enter(self: &Arc<Self>, line: LineId, patience: Option<Duration>) -> Place {
        let mut place = Place { lines: self.clone(), line, ticket: Ticket::default() };
        let state = (!self.origin.is_forked()).then(|| self.state.lock());
        let Some(mut state) = state.filter(|state| !state.is_dissolved) else { return place };
        state.last_ticket.0 += 1;
        place.ticket = state.last_ticket;
        let new = || Line { waiters: VecDeque::new(), turn_began: Instant::now() };
        let waiters = &mut state.lines.entry(line).or_insert_with(new).waiters;
        waiters.push_back(Waiter { ticket: place.ticket, patience, waker: None });
        self.any.store(true, Relaxed);
        if !std::mem::replace(&mut state.is_watched, true) {
            self.alarms.log.ring();
        }
        place
    }

    /// Takes away the turns that have lasted too long, where somebody waits.
    pub fn end_overdue_turns(&self) {
        let state = self.state.lock();
        let overdue = state.lines.iter().filter(|(_, line)| line.is_overdue());
        let overdue = Vec::from_iter(overdue.map(|(&id, line)| (id, line.waiters[0].ticket)));
        drop(state);
        overdue.into_iter().for_each(|(line, ticket)| self.leave(line, ticket));
    }

    /// Returns whether there is no line. The next to join one then rings the WAL syncer's alarm.
    pub fn stop_watching(&self) -> bool {
        let mut state = self.state.lock();
        state.is_watched = !state.lines.is_empty();
        !state.is_watched
    }

    /// Gives everybody the turn, from now on.
    pub fn dissolve(&self) {
        let mut state = self.state.lock();
        state.is_dissolved = true;
        let lines = std::mem::take(&mut state.lines);
        drop(state);
        let waiters = lines.into_values().flat_map(|line| line.waiters);
        waiters.filter_map(|waiter| waiter.waker).for_each(Waker::wake);
    }

    fn leave(&self, id: LineId, ticket: Ticket) {
        let mut state = self.state.lock();
        let Some(line) = state.lines.get_mut(&id) else { return };
        let Some(at) = line.position(ticket) else { return };
        let left = line.waiters.remove(at);
        let mut next = None;
        match line.waiters.front_mut() {
            None => drop(state.lines.remove(&id)),
            Some(first) if at == 0 => {
                next = first.waker.take();
                line.turn_began = Instant::now();
            }
            Some(_) => {}
        }
        self.any.store(!state.lines.is_empty(), Relaxed);
        // Waking a task, or dropping its waker, may drop its place.
        drop(state);
        drop(left);
        next.into_iter().for_each(Waker::wake);
    }

    /// Calls `with` for a place that is still in its line, and with its position there.
    fn find<T>(&self, place: &Place, with: impl FnOnce(&mut Line, usize) -> T) -> Option<T> {
        let mut state = (!self.origin.is_forked()).then(|| self.state.lock())?;
        let line = state.lines.get_mut(&place.line)?;
        let at = line.position(place.ticket)?;
        Some(with(line, at))
    }
}

impl Line {
    fn position(&self, ticket: Ticket) -> Option<usize> {
        self.waiters.binary_search_by_key(&ticket, |waiter| waiter.ticket).ok()
    }

    fn is_overdue(&self) -> bool {
        self.waiters.len() > 1
            && self.turn_began.elapsed() > self.waiters[0].patience.unwrap_or_default()
    }
}

impl Place {
    /// Waits until it has the turn, or has had it.
    pub async fn turn(&self) {
        poll_fn(|context| {
            let poll = |line: &mut Line, at| {
                if at == 0 {
                    return Poll::Ready(());
                }
                line.waiters[at].waker = Some(context.waker().clone());
                Poll::Pending
            };
            self.lines.find(self, poll).unwrap_or(Poll::Ready(()))
        })
        .await
    }

    /// False once its turn has been taken away.
    pub fn is_in_line(&self) -> bool {
        self.lines.find(self, |_, _| ()).is_some()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if !self.lines.origin.is_forked() {
            self.lines.leave(self.line, self.ticket);
        }
    }
}
