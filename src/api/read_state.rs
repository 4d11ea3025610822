//! One consistent state of the database, for one call or for the life of an iterator.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::Guard;
use bytes::Bytes;
use smallvec::SmallVec;

use crate::commit::Latest;
use crate::engine::Engine;
use crate::engine::background::Running;
use crate::env::clock::Timestamp;
use crate::env::lock::Mutex;
use crate::error::{Error, Result};
use crate::format::number::{KeyspaceId, Seq};
use crate::key::order::KeyRange;
use crate::key::{AsKey, KeyBuf};
use crate::memtable::Memtable;
use crate::read::{Found, Layer, OVERLAPPED_GETS, Stack, View};
use crate::value::{ValueType, undecodable};
use crate::version::Run;
use crate::version::catalog::Space;

/// A few gets that take longer than this have waited for the disk. The rest of their multi-get then asks
/// for its blocks together, which would cost more than it saves while they are cached.
const DISK_READ: Duration = Duration::from_micros(40);

/// A keyspace of an open database: what a handle is, without its key type.
pub(crate) struct Binding {
    pub running: Arc<Running>,
    /// That of `space`. Among thousands of keyspaces, looking there would be a cache miss.
    pub id: KeyspaceId,
    /// As it was when the handle was made. Reads and commits look up its current options by ID.
    pub space: Arc<Space>,
}

impl Binding {
    #[inline]
    pub fn engine(&self) -> &Engine {
        &self.running.engine
    }

    /// A stored value as reads return it. `own` copies bytes that are to be kept.
    #[inline(always)]
    pub fn decode<V: ValueType>(
        &self,
        key: &[u8],
        value: &[u8],
        own: impl FnOnce(&[u8]) -> Bytes,
    ) -> Result<V::Owned> {
        V::from_stored(value, own).map_err(|why| undecodable(&self.space.info.name, key, why))
    }

    #[inline(always)]
    pub fn value_of<V: ValueType>(&self, key: &[u8], found: &Found<'_>) -> Result<V::Owned> {
        found.with_shared_value(|value, shared| {
            let own =
                |value: &[u8]| shared.cloned().unwrap_or_else(|| Bytes::copy_from_slice(value));
            self.decode::<V>(key, value, own)
        })?
    }

    #[inline]
    pub fn check_belongs_to(&self, running: &Arc<Running>) -> Result<()> {
        if Arc::ptr_eq(&self.running, running) {
            return Ok(());
        }
        let name = &self.space.info.name;
        Err(Error::invalid(format!("the handle of keyspace {name:?} belongs to another database")))
    }
}

/// What a transaction has read, and so depends on.
#[derive(Default)]
pub(crate) struct Reads {
    pub ranges: Vec<(Arc<Binding>, KeyRange)>,
    /// How many gets, seeks and steps it has made.
    pub count: u64,
    /// Of the entries that those have found.
    pub first_expiry: Option<Timestamp>,
}

impl Reads {
    pub fn note(&mut self, expiry: Option<Timestamp>) {
        self.count += 1;
        self.first_expiry = self.first_expiry.into_iter().chain(expiry).min();
    }
}

pub(crate) enum ViewRef<'a> {
    Loaded(Guard<Arc<View>>),
    Lent(&'a View),
}

impl Deref for ViewRef<'_> {
    type Target = View;

    #[inline]
    fn deref(&self) -> &View {
        match self {
            Self::Loaded(view) => view,
            Self::Lent(view) => view,
        }
    }
}

pub(crate) struct ReadState<'a> {
    pub view: ViewRef<'a>,
    pub seq: Seq,
    /// The time by which expiry is judged.
    pub now: Timestamp,
    /// A transaction's own writes so far.
    pub own: Layer<'a>,
    pub reads: Option<&'a Arc<Mutex<Reads>>>,
}

/// The part of a [`ReadState`] that one keyspace needs. It keeps no other keyspace's files.
pub(crate) struct KeyspaceState {
    space: Arc<Space>,
    runs: Arc<[Arc<Run>]>,
    shared: (Arc<[Arc<Memtable>]>, Seq),
    own: (Vec<Arc<Memtable>>, Seq),
    pub now: Timestamp,
    pub reads: Option<Arc<Mutex<Reads>>>,
}

impl KeyspaceState {
    #[inline]
    pub fn stack(&self) -> Stack<'_> {
        let stack = Stack::of_runs(&self.space, &self.runs).under(&self.shared.0, self.shared.1);
        Stack { own: (&self.own.0, self.own.1), ..stack }
    }
}

impl ReadState<'_> {
    #[inline]
    pub fn latest(engine: &Engine) -> Self {
        Self::of(engine, engine.published().load())
    }

    /// For a commit's decision.
    pub fn under_lock(engine: &Engine, latest: Latest<'_>) -> Self {
        Self::of(engine, (latest.seq, latest.view()))
    }

    #[inline]
    fn of(engine: &Engine, (seq, view): (Seq, Guard<Arc<View>>)) -> Self {
        // Read after the view, the time is no earlier than any by which its tables were purged.
        let now = engine.clock().now();
        Self { view: ViewRef::Loaded(view), seq, now, own: Default::default(), reads: None }
    }

    #[inline]
    pub fn stack<'a>(&'a self, binding: &'a Binding) -> Result<Stack<'a>> {
        binding.engine().health().check_open()?;
        let stack = match binding.id < self.view.catalog.next_id {
            true => self.view.stack(binding.id, self.seq)?,
            // The keyspace was created later, so at this moment it is empty.
            false => Stack::of_runs(&binding.space, &[]),
        };
        Ok(Stack { own: self.own, ..stack })
    }

    pub fn narrowed_to(&self, binding: &Binding) -> Result<KeyspaceState> {
        self.stack(binding)?;
        let id = binding.id;
        let tree = self.view.version.tree(id);
        Ok(KeyspaceState {
            space: self.view.catalog.shared(id).unwrap_or(&binding.space).clone(),
            runs: tree.map_or_else(Arc::default, |tree| tree.runs.clone()),
            shared: (self.view.memtables.clone(), self.seq),
            own: (self.own.0.to_vec(), self.own.1),
            now: self.now,
            reads: self.reads.cloned(),
        })
    }

    #[inline]
    pub fn get_in<'a>(
        &self,
        stack: &Stack<'a>,
        binding: &Arc<Binding>,
        key: &[u8],
    ) -> Result<Option<Found<'a>>> {
        binding.engine().store().meters.count_read();
        let found = stack.get_live(key, || self.now)?;
        if let Some(reads) = &self.reads {
            let mut reads = reads.lock();
            reads.ranges.push((binding.clone(), KeyRange::inclusive(key, key)));
            reads.note(found.as_ref().and_then(|found| found.entry().time));
        }
        Ok(found)
    }

    pub fn get_many<K, V: ValueType>(
        &self,
        binding: &Arc<Binding>,
        keys: impl IntoIterator<Item: AsKey<K>>,
    ) -> Result<Vec<Option<V::Owned>>> {
        let stack = self.stack(binding)?;
        let mut keys = keys.into_iter().fuse();
        let mut is_on_disk = false;
        let mut values = Vec::with_capacity(keys.size_hint().0);
        loop {
            let mut group = SmallVec::<KeyBuf, OVERLAPPED_GETS>::new();
            for key in keys.by_ref().take(OVERLAPPED_GETS) {
                let mut encoded = KeyBuf::new();
                key.with_encoded(|key| encoded.extend_from_slice(key));
                group.push(encoded);
            }
            if group.is_empty() {
                return Ok(values);
            }
            let stacks = stack.for_each_of(group.iter().map(|key| &key[..]));
            let began = Instant::now();
            let mut has_asked_the_disk = false;
            for (at, (key, stack)) in group.iter().zip(&stacks).enumerate() {
                is_on_disk |= at.is_power_of_two() && began.elapsed() > DISK_READ;
                if is_on_disk && !std::mem::replace(&mut has_asked_the_disk, true) {
                    group.iter().zip(&stacks).skip(at).for_each(|(key, it)| it.read_ahead(key));
                }
                let found = self.get_in(stack, binding, key)?;
                values.push(found.map(|found| binding.value_of::<V>(key, &found)).transpose()?);
            }
        }
    }
}
