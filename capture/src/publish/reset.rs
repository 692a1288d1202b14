//! Ordering a destination to jump ahead in a stream, past whatever holds it.

use redoferry_common::{Instruction, Result};
use redoferry_queue::{Delivery, OutStream};

use super::stream::Stream;
use crate::source::Store;

/// Stands in the sync log where an operator's name would.
pub(super) const INITIAL_SYNC: &str = "initial_sync";

/// Whether the entries that follow would not, by themselves, leave the destination equal to the source.
pub(super) fn is_stuck(stream: &Stream, delivery: &Delivery, queued: &OutStream) -> bool {
    let report = &delivery.receipt.report;
    report.failure.as_ref().is_some_and(|failure| failure.entry > 0)
        || report.is_detached
        || report.is_mending
        || stream.sync.is_mending(&delivery.destination)
        || stream.sync.has_aborted_load_ahead(delivery)
        || delivery.obstacle(queued).is_some()
}

/// Orders a destination to jump to the next entry.
pub(super) fn reset(
    stream: &mut Stream,
    delivery: &Delivery,
    queued: &OutStream,
    given_by: &str,
    store: &mut Store,
) -> Result<()> {
    let reset = Instruction::Reset { to: stream.writer.end_batch(store)?, is_over_fork: delivery.is_fork };
    store.pass.order(queued.id, &delivery.destination, reset, given_by);
    stream.sync.note_reset(&delivery.destination);
    Ok(())
}

/// Resets the destinations that are stuck, ahead of a reload of every table. Returns a note on each.
pub(super) fn reset_stuck(
    stream: &mut Stream,
    audience: Option<&str>,
    given_by: &str,
    store: &mut Store,
) -> Result<Vec<String>> {
    let (subscribers, mut notes) = (stream.subscribers(&store.outbox)?, Vec::new());
    for delivery in subscribers.deliveries.iter().filter(|it| audience.is_none_or(|only| only == it.destination)) {
        let (to, policy) = (&delivery.destination, &subscribers.stream.policy);
        if delivery.is_detached() && audience.is_none() {
            notes.push(format!("{to} stays detached from {policy}; name it with --to to bring it back"));
        } else if is_stuck(stream, delivery, &subscribers.stream) {
            reset(stream, delivery, &subscribers.stream, given_by, store)?;
            notes.push(format!("{to} jumps to the start of this reload of {policy}"));
        }
    }
    Ok(notes)
}
