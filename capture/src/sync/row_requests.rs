//! Sending the rows that a destination knows it lacks.

use std::collections::BTreeSet;

use redoferry_common::{ApplyReport, ChunkPurpose, Key, KeyRange, Result, TableId};
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use super::sender::SnapshotSender;

/// The same rows are sent again only after this long, since what kept them from being applied is likely to last.
const REPEAT_AFTER_MILLIS: i64 = 60_000;

/// The last list of rows that a destination asked for and was sent.
#[derive(Serialize, Deserialize)]
pub(super) struct AnsweredRequest {
    rows: Vec<(TableId, Key)>,
    last_entry: u64,
    at_unix_millis: i64,
}

impl AnsweredRequest {
    pub(super) fn is_due(last: Option<&Self>, delivery: &Delivery, now_unix_millis: i64) -> bool {
        let wanted = &delivery.receipt.report.wanted;
        !wanted.is_empty()
            && last.is_none_or(|last| {
                let is_recent = (0..REPEAT_AFTER_MILLIS).contains(&(now_unix_millis - last.at_unix_millis));
                delivery.applied() >= last.last_entry && !(is_recent && last.rows == *wanted)
            })
    }

    pub(super) fn send(delivery: &Delivery, at_unix_millis: i64, sender: &mut SnapshotSender) -> Result<Self> {
        let rows = delivery.receipt.report.wanted.clone();
        send_rows(&rows[..rows.len().min(ApplyReport::WANTED_MAX)], &delivery.destination, sender)?;
        Ok(Self { rows, last_entry: sender.writer.newest_entry(), at_unix_millis })
    }
}

/// Sends rows to one destination as repairs. A table that can't be cut into key ranges goes whole.
pub(crate) fn send_rows(rows: &[(TableId, Key)], to: &str, sender: &mut SnapshotSender) -> Result<()> {
    let mut sent_whole = BTreeSet::new();
    for (table, key) in rows {
        let Some(view) = sender.views.get(table) else { continue };
        let range = match view.schema.is_ranged() {
            true if key.0.len() == view.schema.key.len() => KeyRange::only(key.clone()),
            false if view.operations.delete && sent_whole.insert(*table) => KeyRange::default(),
            _ => continue,
        };
        sender.send_chunk(view, &range, ChunkPurpose::Repair, Some(to), None)?;
    }
    Ok(())
}
