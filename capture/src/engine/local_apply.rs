//! What capture and this node's apply tell each other, through the inbox, about tables that several nodes write.

use std::collections::BTreeSet;

use redoferry_common::config::Config;
use redoferry_common::{Instruction, Order, Result, StreamName, TableName};
use redoferry_queue::Inbox;

/// For each inbound stream, how often apply has passed over its changes or removed its rows.
pub(super) fn removals(config: &Config) -> Vec<(StreamName, u16)> {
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
pub(super) fn report_foreign_writes(writes: BTreeSet<(StreamName, TableName)>, config: &Config) -> Result<()> {
    let inbox = Inbox::open(&config.state_folder)?;
    for (stream, table) in writes {
        let instruction = Instruction::Suspect { table };
        let order = Order { id: 0, identity: 0, instruction, given_by: "capture".to_owned() };
        if inbox.orders(&stream)?.iter().all(|(_, waiting)| *waiting != order) {
            inbox.add_local_order(&stream, &order)?;
        }
    }
    Ok(())
}
