//! What each destination has confirmed, and the orders that it has yet to confirm.

use redoferry_common::codec::frame;
use redoferry_common::{Error, Instruction, Order, Receipt, ReceiptVersion, route_command, unix_seconds};
use rusqlite::{Connection, Row, params};

use super::attachment::{self, Attachment};
use super::streams::{OutStream, is_own_position, stream_by_id};
use crate::sql::{SqlResult, one, record, run, scalar};
use crate::{checksum, progress};

/// How a receipt arrived. A session brings the newest receipt, but a bundle may be of any age.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    Session,
    Bundle,
}

/// How far one destination has come in one stream, according to its last receipt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    pub destination: String,
    pub receipt: Receipt,
    /// The destination holds entries that this outbox never wrote.
    pub is_fork: bool,
    pub heard_at_unix_seconds: Option<i64>,
    pub attachment: Attachment,
}

impl Delivery {
    /// The last entry of this outbox's history that the destination has applied.
    pub fn applied(&self) -> u64 {
        if self.is_fork { 0 } else { self.receipt.report.applied.entry }
    }

    /// The version of the last receipt, if any has arrived.
    pub fn receipt_version(&self) -> Option<ReceiptVersion> {
        self.heard_at_unix_seconds.map(|_| self.receipt.version())
    }

    /// Whether a receipt from a bundle, which may be of any age, is at least as new as this one.
    ///
    /// `follows` is the version that the destination last knew this node to hold. A receipt from another inbox counts
    /// only if this node still holds that version, which proves that the receipt was written later.
    pub(crate) fn is_superseded_by(&self, receipt: &Receipt, follows: Option<ReceiptVersion>) -> bool {
        self.receipt_version().is_none_or(|held| {
            if held.inbox == receipt.inbox { !receipt.version().precedes(held) } else { follows == Some(held) }
        })
    }

    pub fn is_detached(&self) -> bool {
        matches!(self.attachment, Attachment::Detached { .. })
    }

    /// The last entry that the outbox need not keep for this destination, which has come as far as `reached`.
    pub fn not_needed_through(&self, stream: &OutStream, reached: u64) -> u64 {
        match self.attachment {
            Attachment::Attached => reached,
            Attachment::Detached { .. } => stream.head.entry,
            Attachment::Resetting { to } => to.max(reached),
        }
    }

    /// Why nothing can be sent to this destination, however good the link.
    pub fn obstacle(&self, stream: &OutStream) -> Option<Error> {
        let stored = self.receipt.stored.entry;
        let [mend, reload] = ["mend", "reload"].map(|action| route_command(action, &stream.policy, &self.destination));
        let fix = |section| {
            format!(
                "run `{mend}` at the origin, or `{reload}` to send every row; see \"{section}\" in docs/guides/runbook.md"
            )
        };
        let (message, fix) = match &self.attachment {
            Attachment::Detached { by } => (format!("it was detached by {by}, and gets nothing"), fix("Detaching")),
            _ if !self.is_fork && stored >= stream.purged => return None,
            Attachment::Resetting { to } => (
                format!("it is to jump to entry {}, and has not confirmed that yet", to + 1),
                format!(
                    "it does so once its link is up and its apply runs; if both are so, run `{mend}` at the origin"
                ),
            ),
            Attachment::Attached if self.is_fork => (
                format!("its history up to entry {stored} is not this outbox's, which was rebuilt or restored"),
                fix("A fork"),
            ),
            Attachment::Attached => (
                format!("it needs entries {} to {}, which are already cleaned up", stored + 1, stream.purged),
                fix("A destination that is too far behind"),
            ),
        };
        Some(Error::failed(message).fix(fix))
    }
}

pub(super) fn insert_order(
    sql: &Connection,
    stream: i64,
    destination: &str,
    instruction: Instruction,
    given_by: &str,
) -> SqlResult<()> {
    attachment::follow_order(sql, stream, destination, &instruction, given_by)?;
    // An id is never used twice. The receipt alone can't ensure that, because a relay that lost its inbox forgets the ids.
    let newest = scalar(sql, "SELECT seq FROM sqlite_sequence WHERE name = 'orders'", [])? as u64;
    let id = newest.max(read(sql, stream, destination)?.receipt.last_order) + 1;
    let order =
        Order { id, identity: stream_by_id(sql, stream)?.head.identity, instruction, given_by: given_by.to_owned() };
    let checksum = checksum::of(&(stream, destination));
    let values = params![id as i64, stream, destination, checksum, frame::encode_record(&order)];
    run(sql, "INSERT INTO orders VALUES (?, ?, ?, ?, ?)", values).map(drop)
}

pub(super) fn read(sql: &Connection, stream: i64, destination: &str) -> SqlResult<Delivery> {
    let query = "SELECT receipt, is_fork, heard_at FROM deliveries WHERE stream = ? AND destination = ?";
    let columns = |row: &Row| Ok((record(row, 0)?, row.get(1)?, row.get(2)?));
    let (receipt, is_fork, heard_at_unix_seconds) =
        one(sql, query, params![stream, destination], columns)?.unwrap_or_default();
    let attachment = attachment::read(sql, stream, destination)?;
    Ok(Delivery { destination: destination.to_owned(), receipt, is_fork, heard_at_unix_seconds, attachment })
}

pub(super) fn replace_receipt(
    sql: &Connection,
    stream: i64,
    destination: &str,
    receipt: &Receipt,
    via: Via,
) -> SqlResult<Delivery> {
    let own = stream_by_id(sql, stream)?;
    let is_fork = !is_own_position(sql, &own, receipt.stored)? || !is_own_position(sql, &own, receipt.report.applied)?;
    let values =
        params![stream, destination, frame::encode_record(receipt), is_fork, unix_seconds(), via == Via::Bundle];
    run(sql, "INSERT OR REPLACE INTO deliveries VALUES (?, ?, ?, ?, ?, ?)", values)?;
    let delivered = params![stream, destination, receipt.last_order as i64];
    run(sql, "DELETE FROM orders WHERE stream = ? AND destination = ? AND id <= ?", delivered)?;
    if !is_fork {
        attachment::note_applied(sql, stream, destination, receipt.report.applied.entry)?;
        progress::note(sql, stream, destination, receipt.stored.entry, receipt.report.applied.entry)?;
    }
    read(sql, stream, destination)
}
