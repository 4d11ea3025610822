//! Puts commits together from their pieces, and applies them to a database that is being restored.

use std::ops::ControlFlow;

use super::segment::{Piece, Segment};
use super::{Moment, RestoreTo};
use crate::compaction::{Output, newest_table};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::encoding::Decoder;
use crate::format::entry::Entry;
use crate::format::number::{KeyspaceId, Seq};
use crate::format::ops::{Code, Op};
use crate::version::IdLease;
use crate::wal::Record;

pub(super) struct Replay<'a> {
    engine: &'a Engine,
    /// The state that the database is in.
    pub reached: Moment,
    /// Those of the last segment.
    pub id_leases: Option<Vec<IdLease>>,
    /// The commit whose last piece is yet to come.
    partial: Option<Partial>,
}

#[derive(Default)]
struct Partial {
    /// How many of its bytes have come.
    len: u64,
    /// Those of them that have not gone into `load`.
    bytes: Vec<u8>,
    load: Option<(KeyspaceId, Output)>,
}

impl<'a> Replay<'a> {
    pub fn new(engine: &'a Engine, reached: Moment) -> Self {
        Self { engine, reached, id_leases: None, partial: None }
    }

    /// Breaks at the first commit that is past `target`.
    pub fn apply(
        &mut self,
        segment: &Segment,
        target: RestoreTo,
        malformed: impl Fn() -> Error,
    ) -> Result<ControlFlow<()>> {
        if segment.header.after > self.reached.position.seq() {
            return Err(malformed());
        }
        // One that has nothing new may be older than the point, and so may its leases.
        if segment.header.through > self.reached.position.seq() {
            self.id_leases = Some(segment.header.id_leases.clone());
        }
        for piece in segment.pieces() {
            let piece = piece.ok_or_else(&malformed)?;
            if piece.first <= self.reached.position.seq() {
                continue;
            }
            if !target.admits(Moment::new(piece.first, piece.time))
                || self.add(piece, target, &malformed)?.is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn add(
        &mut self,
        piece: Piece<'_>,
        target: RestoreTo,
        malformed: &impl Fn() -> Error,
    ) -> Result<ControlFlow<()>> {
        // A backup that was cut short within a commit starts that again.
        let mut partial = self.partial.take().filter(|_| piece.offset > 0).unwrap_or_default();
        if partial.len != piece.offset {
            return Err(malformed());
        }
        if piece.offset == 0 && piece.is_last && !piece.is_load {
            return self.commit(piece, target, malformed);
        }
        partial.len += piece.bytes.len() as u64;
        partial.bytes.extend_from_slice(piece.bytes);
        if piece.is_load {
            self.load(&mut partial, malformed)?;
        }
        if !piece.is_last {
            self.partial = Some(partial);
            return Ok(ControlFlow::Continue(()));
        }
        if !piece.is_load {
            return self.commit(Piece { bytes: &partial.bytes, ..piece }, target, malformed);
        }
        let (space, mut output) =
            partial.load.filter(|_| partial.bytes.is_empty()).ok_or_else(malformed)?;
        self.go_to_start_of(piece)?;
        self.engine.ingest(space, output.finish()?)?;
        self.reached = Moment::new(piece.first, piece.time);
        Ok(ControlFlow::Continue(()))
    }

    #[inline]
    fn commit(
        &mut self,
        whole: Piece<'_>,
        target: RestoreTo,
        malformed: &impl Fn() -> Error,
    ) -> Result<ControlFlow<()>> {
        let record = Record::of(whole.first, whole.time, whole.bytes).ok_or_else(malformed)?;
        let after = Moment::new(record.last(), whole.time);
        if !target.admits(after) {
            return Ok(ControlFlow::Break(()));
        }
        self.go_to_start_of(whole)?;
        self.engine.restore_commit(&record)?;
        self.reached = after;
        Ok(ControlFlow::Continue(()))
    }

    #[inline]
    fn go_to_start_of(&self, piece: Piece<'_>) -> Result<()> {
        let before: Seq = piece.first.previous();
        if before > self.reached.position.seq() { self.engine.restore_gap(before) } else { Ok(()) }
    }

    /// Writes the whole operations that a bulk load has so far. Its first names the keyspace.
    fn load(&self, partial: &mut Partial, malformed: &impl Fn() -> Error) -> Result<()> {
        let mut rest = Decoder(&partial.bytes);
        let mut used = 0;
        while let Some(op) = Op::decode(&mut rest) {
            used = partial.bytes.len() - rest.0.len();
            match (&mut partial.load, op.code) {
                (None, Code::Define) => partial.load = Some((op.space, self.output(op.space)?)),
                (Some((_, output)), Code::Write) => {
                    output.builder_for(op.key)?.add(op.key, Entry::decode(op.body))?
                }
                _ => return Err(malformed()),
            }
        }
        partial.bytes.drain(..used);
        Ok(())
    }

    fn output(&self, space: KeyspaceId) -> Result<Output> {
        let seq = self.reached.position.seq();
        let view = self.engine.published().view();
        let stack = view.stack(space, seq)?;
        Ok(Output::new(self.engine.store(), stack.space, seq, newest_table(stack.runs)))
    }
}
