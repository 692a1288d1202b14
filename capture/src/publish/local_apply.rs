//! What capture and this node's apply tell each other, through the inbox, about tables that several nodes write.

use std::collections::BTreeSet;

use redoferry_common::config::Config;
use redoferry_common::{Instruction, Order, Result, StreamName};
use redoferry_queue::Inbox;

use super::Publisher;
use crate::source::Store;

/// Has a destination compared whenever apply here has passed over its changes, or removed its rows.
///
/// Returns whether there is anything to save.
pub(crate) fn look_for_lost_handovers(publisher: &mut Publisher, store: &mut Store) -> Result<bool> {
    if !publisher.apply_writes_here {
        return Ok(false);
    }
    let (removals, mut is_changed) = (removals(&publisher.config), false);
    for stream in &mut publisher.streams {
        let subscribers = stream.subscribers(&store.outbox)?;
        is_changed |= stream.lost_handovers.look(&removals, &subscribers, &stream.views, &mut stream.sync);
    }
    Ok(is_changed)
}

/// For each inbound stream, how often apply has passed over its changes or removed its rows.
fn removals(config: &Config) -> Vec<(StreamName, u16)> {
    let read = || -> Result<_> {
        let (inbox, mut removals) = (Inbox::open(&config.state_folder)?, Vec::new());
        for (_, stream) in inbox.streams()? {
            removals.extend(inbox.receipt(&stream)?.report.removals().map(|count| (stream, count)));
        }
        Ok(removals)
    };
    // Apply reports a damaged inbox, and capture must not fall behind the log over it.
    read().inspect_err(|error| tracing::debug!("cannot read the inbox: {error}")).unwrap_or_default()
}

/// Tells apply that an application has changed rows which another node owns.
///
/// This comes before the pass's commit, since an order that is given twice does no harm.
pub(crate) fn report_foreign_writes(publisher: &mut Publisher) -> Result<()> {
    let writes = publisher.streams.iter_mut().flat_map(|stream| std::mem::take(&mut stream.handovers.foreign_writes));
    let writes = BTreeSet::from_iter(writes);
    if writes.is_empty() || !publisher.apply_writes_here {
        return Ok(());
    }
    let inbox = Inbox::open(&publisher.config.state_folder)?;
    for (stream, table) in writes {
        let instruction = Instruction::Suspect { table };
        let order = Order { id: 0, identity: 0, instruction, given_by: "capture".to_owned() };
        if inbox.orders(&stream)?.iter().all(|(_, waiting)| *waiting != order) {
            inbox.add_local_order(&stream, &order)?;
        }
    }
    Ok(())
}
