//! With `REDOFERRY_TRACE`: each entry as it is written, and each change in what the origin knows of a destination.

use std::collections::BTreeMap;

use redoferry_common::{Entry, StreamPosition};

use crate::simulator::NODES;
use crate::topology::Topology;

#[derive(Default)]
pub(crate) struct Tracer {
    heads: BTreeMap<usize, StreamPosition>,
    deliveries: BTreeMap<usize, String>,
}

impl Tracer {
    pub(crate) fn follow(&mut self, topology: &Topology) {
        for (index, route) in topology.routes.iter().enumerate() {
            let policy = &topology.policies[route.policy];
            // Opening the outbox would create it, and so change the run.
            if !topology.state(policy.origin).join("outbox.db-wal").exists() {
                continue;
            }
            let outbox = topology.outbox(policy.origin);
            let Some(stream) = outbox.stream(policy.name).unwrap() else { continue };
            let known = self.heads.insert(route.policy, stream.head).unwrap_or_default();
            for number in known.entry + 1..=stream.head.entry {
                let Some(batch) = outbox.batch_holding(stream.id, number).unwrap() else { continue };
                let entry = &batch.decode().unwrap()[(number - batch.after.entry - 1) as usize];
                println!("         {} entry {number}: {:.200}", policy.stream(), describe(entry));
            }
            let delivery = outbox.delivery(stream.id, NODES[route.to]).unwrap();
            let (report, attachment) = (&delivery.receipt.report, &delivery.attachment);
            let state = format!(
                "{attachment:?}, purged {}, stored {}, applied {}, loading {}, mending {}",
                stream.purged, delivery.receipt.stored.entry, report.applied.entry, report.loading, report.is_mending
            );
            if self.deliveries.insert(index, state.clone()).as_ref() != Some(&state) {
                println!("         {}: {state}", topology.describe(route));
            }
        }
    }
}

fn describe(entry: &Entry) -> String {
    let changes = entry.changes().len();
    match entry {
        Entry::Transaction(transaction) => {
            format!("{changes} changes at SCN {} {:?}", transaction.commit.position, transaction.doubts)
        }
        Entry::Chunk(chunk) => {
            let (table, purpose, scn, range) = (chunk.table, chunk.purpose, chunk.as_of, &chunk.range);
            format!("{changes} rows of {table} for {:?}, {purpose:?} at SCN {scn}, {range:?}", entry.audience())
        }
        Entry::ControlEvent(event) => format!("for {:?}, {event:?}", entry.audience()),
    }
}
