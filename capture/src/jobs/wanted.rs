//! Sending the rows that a destination knows it lacks.

use std::collections::BTreeSet;

use redoferry_common::{ApplyReport, ChunkPurpose, Key, KeyRange, Result, TableId};
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use super::{Jobs, Snapshot};

/// Rows that are asked for again couldn't be applied, and won't be a moment later.
const REPEAT_AFTER_MILLIS: i64 = 60_000;

/// The last list that a destination was sent.
#[derive(Serialize, Deserialize)]
pub(super) struct Served {
    rows: Vec<(TableId, Key)>,
    last_entry: u64,
    at_unix_millis: i64,
}

impl Served {
    pub(super) fn is_due(last: Option<&Self>, delivery: &Delivery, now_unix_millis: i64) -> bool {
        let wanted = &delivery.receipt.report.wanted;
        !wanted.is_empty()
            && last.is_none_or(|last| {
                let is_recent = (0..REPEAT_AFTER_MILLIS).contains(&(now_unix_millis - last.at_unix_millis));
                delivery.applied() >= last.last_entry && !(is_recent && last.rows == *wanted)
            })
    }

    pub(super) fn send(delivery: &Delivery, at_unix_millis: i64, snapshot: &mut Snapshot) -> Result<Self> {
        let rows = delivery.receipt.report.wanted.clone();
        send_rows(&rows[..rows.len().min(ApplyReport::WANTED_MAX)], &delivery.destination, snapshot)?;
        Ok(Self { rows, last_entry: snapshot.writer.newest_entry(), at_unix_millis })
    }
}

impl Jobs {
    /// Sends rows to one destination unasked, as repairs.
    pub(crate) fn send_rows(&mut self, rows: &[(TableId, Key)], to: &str, snapshot: &mut Snapshot) -> Result<()> {
        self.unsettle(snapshot.scn);
        self.is_changed = true;
        send_rows(rows, to, snapshot)
    }
}

/// A table that can't be cut into key ranges goes whole.
fn send_rows(rows: &[(TableId, Key)], to: &str, snapshot: &mut Snapshot) -> Result<()> {
    let mut sent_whole = BTreeSet::new();
    for (table, key) in rows {
        let Some(view) = snapshot.views.get(table) else { continue };
        let range = match view.schema.is_ranged() {
            true if key.0.len() == view.schema.key.len() => KeyRange::only(key.clone()),
            false if view.operations.delete && sent_whole.insert(*table) => KeyRange::default(),
            _ => continue,
        };
        snapshot.send_chunk(view, &range, ChunkPurpose::Repair, Some(to), None)?;
    }
    Ok(())
}
