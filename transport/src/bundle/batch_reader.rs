//! Reading batches for a bundle: small ones are merged and large ones cut.

use std::cell::{Cell, RefCell};

use redoferry_common::codec::BATCH_WEIGHT_USUAL;
use redoferry_common::{Batch, Error, Result};
use redoferry_queue::OutStream;

use super::Span;
use crate::PeerQueues;
use crate::session::SessionStore;

/// Limits the time that one read takes.
const BATCHES_MAX: usize = 4096;
/// The most bytes that a batch needs in a bundle besides its payload.
const POSITION_BYTES: usize = 48;
/// Larger batches gain too little from merging.
const MERGED_BYTES_MAX: usize = 32 << 10;

pub struct ReadBatches {
    pub(crate) batches: Vec<Batch>,
    pub(crate) bytes: usize,
    /// Entries up to here are in `batches`, or were skipped.
    pub through: u64,
}

#[derive(Default)]
pub(super) struct BatchReader {
    /// The pieces of the batch that was cut last, so that the batch is not cut again for each piece.
    pieces: RefCell<Vec<Batch>>,
    /// The stream that the pieces belong to. Two lanes of one stream differ in their placeholders.
    stream: Cell<i64>,
}

impl BatchReader {
    /// Reads the batches that `admits` accepts, within `bytes_max` unless the first entry alone is larger.
    pub(super) fn read_batches(
        &self,
        queues: PeerQueues,
        stream: &OutStream,
        (first, last): Span,
        bytes_max: usize,
        admits: impl Fn(&Batch) -> bool,
    ) -> Result<ReadBatches> {
        let (mut batches, mut bytes, mut through) = (Vec::new(), 0, first.saturating_sub(1));
        for _ in 0..BATCHES_MAX {
            if through >= last {
                break;
            }
            let entry = through + 1;
            let mut batch = match self.piece_holding(stream, entry) {
                Some(piece) => piece,
                None => match queues.batch_holding(stream, entry)? {
                    Some(batch) if admits(&batch) => batch,
                    Some(other) => {
                        through = other.end().entry;
                        continue;
                    }
                    None => {
                        through = purged_through(queues, stream, entry)?;
                        continue;
                    }
                },
            };
            if batches.is_empty() {
                batch = self.fitted(batch, entry, bytes_max.saturating_sub(POSITION_BYTES), stream)?;
            } else if bytes + batch.payload().len() + POSITION_BYTES > bytes_max {
                break;
            }
            bytes += batch.payload().len() + POSITION_BYTES;
            through = batch.end().entry;
            batches.push(batch);
        }
        let batches = merged(batches);
        let bytes = batches.iter().map(|batch| batch.payload().len() + POSITION_BYTES).sum();
        Ok(ReadBatches { batches, bytes, through })
    }

    fn piece_holding(&self, stream: &OutStream, entry: u64) -> Option<Batch> {
        let is_wanted = |piece: &&Batch| piece.after.identity == stream.head.identity && holds(piece, entry);
        self.pieces.borrow().iter().find(is_wanted).filter(|_| self.stream.get() == stream.id).cloned()
    }

    /// Returns the piece of `batch` that holds `entry` and fits, or else that entry alone.
    fn fitted(&self, mut batch: Batch, entry: u64, bytes_max: usize, stream: &OutStream) -> Result<Batch> {
        let mut weight = batch.summary().weight_kib * 1024;
        while batch.payload().len() > bytes_max && batch.summary().entries > 1 {
            weight = weight * bytes_max as u64 / batch.payload().len() as u64 * 3 / 4;
            let pieces = batch.cut(weight as usize)?;
            let Some(piece) = pieces.iter().find(|piece| holds(piece, entry)).cloned() else { break };
            batch = piece;
            self.pieces.replace(pieces);
            self.stream.set(stream.id);
        }
        Ok(batch)
    }
}

fn holds(batch: &Batch, entry: u64) -> bool {
    batch.after.entry < entry && entry <= batch.end().entry
}

/// Explains a missing entry by a purge since `stream` was read, or else reports a damaged queue.
fn purged_through(queues: PeerQueues, stream: &OutStream, entry: u64) -> Result<u64> {
    queues.refreshed(stream)?.map(|now| now.purged).filter(|purged| *purged >= entry).ok_or_else(|| {
        Error::failed(format!("entry {entry} of {} is missing from the outbox", stream.policy))
            .fix("see \"A damaged queue\" in docs/guides/runbook.md")
    })
}

fn merged(batches: Vec<Batch>) -> Vec<Batch> {
    let bytes = |batches: &[Batch]| batches.iter().map(|batch| batch.payload().len()).sum::<usize>();
    let mut weight_kib = 0;
    let joins = |before: &Batch, next: &Batch| {
        weight_kib += before.summary().weight_kib;
        let joins = next.after == before.end()
            && next.run == before.run
            && bytes(std::slice::from_ref(next)).max(before.payload().len()) <= MERGED_BYTES_MAX
            && weight_kib + next.summary().weight_kib <= BATCH_WEIGHT_USUAL as u64 / 1024;
        if !joins {
            weight_kib = 0;
        }
        joins
    };
    let merge = |group: &[Batch]| match Batch::merge(group) {
        Ok(one) if one.payload().len() <= bytes(group) => vec![one],
        // Merging only saves bytes. A batch that can't be decoded is for apply to report.
        _ => group.to_vec(),
    };
    batches.chunk_by(joins).flat_map(merge).collect()
}
