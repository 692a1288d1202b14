//! Reading batches for a bundle: small ones are merged and large ones cut.

use std::cell::{Cell, RefCell};

use redoferry_common::codec::BATCH_WEIGHT_USUAL;
use redoferry_common::{Batch, Error, Receipt, Result};
use redoferry_queue::OutStream;

use crate::supply::Supply;

/// Keeps one haul short.
const BATCHES_MAX: usize = 4096;
/// What a batch takes in a bundle besides its payload, at most.
const PLACE_BYTES: usize = 48;
/// Larger batches gain too little from merging.
const MERGED_BYTES_MAX: usize = 32 << 10;

/// The first and the last entry.
pub type Span = (u64, u64);

/// The parts of `within` that neither the receipt nor `others` cover, in order.
pub fn gaps(within: Span, receipt: &Receipt, others: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut covered: Vec<_> = receipt.stored_beyond.iter().copied().chain(others).collect();
    covered.sort_unstable();
    let (mut next, mut gaps) = (within.0.max(receipt.stored.entry.saturating_add(1)), Vec::new());
    for (first, last) in covered {
        if first > next && next <= within.1 {
            gaps.push((next, within.1.min(first - 1)));
        }
        next = next.max(last.saturating_add(1));
    }
    gaps.extend((next <= within.1).then_some((next, within.1)));
    gaps
}

pub struct Haul {
    pub(crate) batches: Vec<Batch>,
    pub(crate) bytes: usize,
    /// Entries up to here are in `batches` or were passed over.
    pub through: u64,
}

#[derive(Default)]
pub(super) struct Hauler {
    /// Of the batch that was cut last, so that it isn't cut again for each of them.
    pieces: RefCell<Vec<Batch>>,
    /// Whose they are: two lanes of one stream differ in their placeholders.
    stream: Cell<i64>,
}

impl Hauler {
    /// Stays within `bytes_max`, unless the first entry alone is larger.
    pub(super) fn haul(
        &self,
        supply: Supply,
        stream: &OutStream,
        (first, last): Span,
        bytes_max: usize,
        admits: impl Fn(&Batch) -> bool,
    ) -> Result<Haul> {
        let (mut batches, mut bytes, mut through) = (Vec::new(), 0, first.saturating_sub(1));
        for _ in 0..BATCHES_MAX {
            if through >= last {
                break;
            }
            let entry = through + 1;
            let mut batch = match self.piece_holding(stream, entry) {
                Some(piece) => piece,
                None => match supply.batch_holding(stream, entry)? {
                    Some(batch) if admits(&batch) => batch,
                    Some(other) => {
                        through = other.end().entry;
                        continue;
                    }
                    None => {
                        through = purged_through(supply, stream, entry)?;
                        continue;
                    }
                },
            };
            if batches.is_empty() {
                batch = self.fitted(batch, entry, bytes_max.saturating_sub(PLACE_BYTES), stream)?;
            } else if bytes + batch.payload().len() + PLACE_BYTES > bytes_max {
                break;
            }
            bytes += batch.payload().len() + PLACE_BYTES;
            through = batch.end().entry;
            batches.push(batch);
        }
        let batches = merged(batches);
        let bytes = batches.iter().map(|batch| batch.payload().len() + PLACE_BYTES).sum();
        Ok(Haul { batches, bytes, through })
    }

    fn piece_holding(&self, stream: &OutStream, entry: u64) -> Option<Batch> {
        let is_wanted = |piece: &&Batch| piece.after.identity == stream.head.identity && holds(piece, entry);
        self.pieces.borrow().iter().find(is_wanted).filter(|_| self.stream.get() == stream.id).cloned()
    }

    /// The piece of `batch` that holds `entry` and fits, or else that entry alone.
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

/// The clean-up may have run since `stream` was read.
fn purged_through(supply: Supply, stream: &OutStream, entry: u64) -> Result<u64> {
    supply.again(stream)?.map(|now| now.purged).filter(|purged| *purged >= entry).ok_or_else(|| {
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
