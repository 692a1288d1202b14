//! Transport's side of the outbox: what each destination has confirmed, orders to it, and clean-up.

use std::time::Duration;

use redoferry_common::codec::frame;
use redoferry_common::{Error, Instruction, Order, Receipt, ReceiptVersion, Result, route_command, unix_seconds};
use rusqlite::{Connection, Row, params};

use crate::file::{Outcome, all, number, one, record, run};
use crate::outbox::{is_own_position, save_stream, stream_by_id};
use crate::{OutStream, Outbox, Standing, checksum, erase, pace, standing};

/// `confirmations` notes when every destination had applied up to an entry, which starts its grace period.
pub(crate) const SCHEMA: &str = "
    CREATE TABLE deliveries (
        stream INTEGER NOT NULL, destination TEXT NOT NULL, receipt BLOB NOT NULL, is_fork INTEGER NOT NULL,
        heard_at INTEGER NOT NULL, is_carried INTEGER NOT NULL, PRIMARY KEY (stream, destination));
    CREATE TABLE confirmations (stream INTEGER NOT NULL, entry INTEGER NOT NULL, at INTEGER NOT NULL, PRIMARY KEY (stream, entry));
    CREATE TABLE orders (
        id INTEGER PRIMARY KEY AUTOINCREMENT, stream INTEGER NOT NULL, destination TEXT NOT NULL,
        checksum INTEGER NOT NULL, content BLOB NOT NULL);";

/// Keeps one clean-up transaction short.
const PURGE_BYTES_MAX: u64 = 32 << 20;

/// How far one destination is with one stream, by its last receipt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    pub destination: String,
    pub receipt: Receipt,
    /// The destination holds entries that this outbox never wrote.
    pub is_fork: bool,
    pub heard_at_unix_seconds: Option<i64>,
    pub standing: Standing,
}

impl Delivery {
    /// The last entry of this outbox's history that the destination has applied.
    pub fn applied(&self) -> u64 {
        if self.is_fork { 0 } else { self.receipt.report.applied.entry }
    }

    /// Which receipt this is, if any has come.
    pub fn edition(&self) -> Option<ReceiptVersion> {
        self.heard_at_unix_seconds.map(|_| self.receipt.edition())
    }

    /// Whether a receipt from a bundle, which may be of any age, is at least as new as this one.
    ///
    /// `follows` is the receipt that the destination had last seen this node hold. One from another inbox counts only
    /// if that is still the one here, which proves that it was written later.
    pub(crate) fn yields_to(&self, receipt: &Receipt, follows: Option<ReceiptVersion>) -> bool {
        self.edition().is_none_or(|held| {
            if held.inbox == receipt.inbox { !receipt.edition().precedes(held) } else { follows == Some(held) }
        })
    }

    pub fn is_detached(&self) -> bool {
        matches!(self.standing, Standing::Detached { .. })
    }

    /// The last entry that the outbox need not keep for this destination, which has come as far as `reached`.
    pub fn needless_through(&self, stream: &OutStream, reached: u64) -> u64 {
        match self.standing {
            Standing::Attached => reached,
            Standing::Detached { .. } => stream.head.entry,
            Standing::Resetting { to } => to.max(reached),
        }
    }

    /// Why nothing can be sent to this destination, however good the link.
    pub fn obstacle(&self, stream: &OutStream) -> Option<Error> {
        let stored = self.receipt.stored.entry;
        let [mend, reload] = ["mend", "reload"].map(|action| route_command(action, &stream.policy, &self.destination));
        let fix = |section| {
            format!(
                "run `{mend}` at the origin, or `{reload}` to send every row; see \"{section}\" in \
                 docs/guides/runbook.md"
            )
        };
        let (message, fix) = match &self.standing {
            Standing::Detached { by } => (format!("it was detached by {by}, and gets nothing"), fix("Detaching")),
            _ if !self.is_fork && stored >= stream.purged => return None,
            Standing::Resetting { to } => (
                format!("it is to jump to entry {}, and has not confirmed that yet", to + 1),
                format!(
                    "it does so once its link is up and its apply runs; if both are so, run `{mend}` at the origin"
                ),
            ),
            Standing::Attached if self.is_fork => (
                format!("its history up to entry {stored} is not this outbox's, which was rebuilt or restored"),
                fix("A fork"),
            ),
            Standing::Attached => (
                format!("it needs entries {} to {}, which are already cleaned up", stored + 1, stream.purged),
                fix("A destination that is too far behind"),
            ),
        };
        Some(Error::failed(message).fix(fix))
    }
}

pub(crate) fn insert_order(
    sql: &Connection,
    stream: i64,
    destination: &str,
    instruction: Instruction,
    given_by: &str,
) -> Outcome<()> {
    standing::follow_order(sql, stream, destination, &instruction, given_by)?;
    // A number is never used twice: a relay that lost its inbox knows none of those that the destination has had.
    let newest =
        one(sql, "SELECT seq FROM sqlite_sequence WHERE name = 'orders'", [], |row| Ok(number(row, 0)?))?.unwrap_or(0);
    let id = newest.max(delivery(sql, stream, destination)?.receipt.last_order) + 1;
    let order =
        Order { id, identity: stream_by_id(sql, stream)?.head.identity, instruction, given_by: given_by.to_owned() };
    let checksum = checksum::of(&(stream, destination));
    let values = params![id as i64, stream, destination, checksum, frame::encode_record(&order)];
    run(sql, "INSERT INTO orders VALUES (?, ?, ?, ?, ?)", values).map(drop)
}

fn delivery(sql: &Connection, stream: i64, destination: &str) -> Outcome<Delivery> {
    let query = "SELECT receipt, is_fork, heard_at FROM deliveries WHERE stream = ? AND destination = ?";
    let read = |row: &Row| Ok((record(row, 0)?, row.get(1)?, row.get(2)?));
    let (receipt, is_fork, heard_at_unix_seconds) =
        one(sql, query, params![stream, destination], read)?.unwrap_or_default();
    let standing = standing::read(sql, stream, destination)?;
    Ok(Delivery { destination: destination.to_owned(), receipt, is_fork, heard_at_unix_seconds, standing })
}

fn replace_receipt(
    sql: &Connection,
    stream: i64,
    destination: &str,
    receipt: &Receipt,
    is_carried: bool,
) -> Outcome<Delivery> {
    let own = stream_by_id(sql, stream)?;
    let is_fork = !is_own_position(sql, &own, receipt.stored)? || !is_own_position(sql, &own, receipt.report.applied)?;
    let now = unix_seconds();
    let values = params![stream, destination, frame::encode_record(receipt), is_fork, now, is_carried];
    run(sql, "INSERT OR REPLACE INTO deliveries VALUES (?, ?, ?, ?, ?, ?)", values)?;
    let delivered = params![stream, destination, receipt.last_order as i64];
    run(sql, "DELETE FROM orders WHERE stream = ? AND destination = ? AND id <= ?", delivered)?;
    if !is_fork {
        standing::note_applied(sql, stream, destination, receipt.report.applied.entry)?;
        pace::note(sql, stream, destination, receipt.stored.entry, receipt.report.applied.entry)?;
    }
    Ok(Delivery {
        destination: destination.to_owned(),
        receipt: receipt.clone(),
        is_fork,
        heard_at_unix_seconds: Some(now),
        standing: standing::read(sql, stream, destination)?,
    })
}

impl Outbox {
    pub fn delivery(&self, stream: i64, destination: &str) -> Result<Delivery> {
        self.read(|sql| delivery(sql, stream, destination))
    }

    /// The destinations that have ever answered for this stream.
    pub fn destinations(&self, stream: i64) -> Result<Vec<String>> {
        let query = "SELECT destination FROM deliveries WHERE stream = ? ORDER BY 1";
        self.read(|sql| all(sql, query, [stream], |row| Ok(row.get(0)?)))
    }

    /// Takes a session's receipt as the destination's newest word, even if it is lower than the last, unless a
    /// bundle has overtaken it.
    pub fn record_receipt(&self, stream: i64, destination: &str, receipt: &Receipt) -> Result<Delivery> {
        self.write(|sql| {
            let query = "SELECT receipt FROM deliveries WHERE stream = ? AND destination = ? AND is_carried";
            let carried: Option<Receipt> = one(sql, query, params![stream, destination], |row| record(row, 0))?;
            match carried.is_some_and(|carried| receipt.edition().precedes(carried.edition())) {
                true => {
                    // Only once: a destination that was restored would stay behind that bundle for good.
                    let update = "UPDATE deliveries SET is_carried = 0 WHERE stream = ? AND destination = ?";
                    run(sql, update, params![stream, destination])?;
                    delivery(sql, stream, destination)
                }
                false => replace_receipt(sql, stream, destination, receipt, false),
            }
        })
    }

    /// Takes a receipt from a bundle unless the one here is newer, and says whether it did.
    pub fn record_carried_receipt(
        &self,
        stream: i64,
        destination: &str,
        receipt: &Receipt,
        follows: Option<ReceiptVersion>,
    ) -> Result<bool> {
        self.write(|sql| {
            let is_current = delivery(sql, stream, destination)?.yields_to(receipt, follows);
            if is_current {
                replace_receipt(sql, stream, destination, receipt, true)?;
            }
            Ok(is_current)
        })
    }

    pub fn add_order(
        &self,
        stream: &OutStream,
        destination: &str,
        instruction: Instruction,
        given_by: &str,
    ) -> Result<()> {
        self.write(|sql| insert_order(sql, stream.id, destination, instruction, given_by))
    }

    /// The orders that no receipt has confirmed, oldest first.
    pub fn orders(&self, stream: i64, destination: &str) -> Result<Vec<Order>> {
        let query = "SELECT content, checksum FROM orders WHERE stream = ? AND destination = ? ORDER BY id";
        let read = |row: &Row| {
            checksum::verify(row, checksum::of(&(stream, destination)), "an order's address")?;
            record(row, 0)
        };
        self.read(|sql| all(sql, query, params![stream, destination], read))
    }

    /// Removes batches that all of `destinations` have had applied for `grace`, and says whether it removed any. One
    /// that is detached holds nothing back.
    ///
    /// With no destinations nothing goes: a route that was taken out by mistake can be put back.
    /// The `one_way` destinations hold a batch until their link has released it.
    pub fn purge(&self, stream: i64, destinations: &[&str], one_way: &[&str], grace: Duration) -> Result<bool> {
        let released = one_way.iter().map(|destination| Ok(self.dispatch(stream, destination)?.released));
        let released = released.collect::<Result<Vec<_>>>()?;
        let now = unix_seconds();
        let due = now.saturating_sub(grace.as_secs().try_into().unwrap_or(i64::MAX));
        self.write(|sql| {
            let own = stream_by_id(sql, stream)?;
            let released = one_way.iter().zip(released).map(|(destination, released)| {
                Ok(delivery(sql, stream, destination)?.needless_through(&own, released) as i64)
            });
            let released = released.collect::<Outcome<Vec<_>>>()?;
            let applied = destinations.iter().map(|destination| {
                delivery(sql, stream, destination).map(|it| it.needless_through(&own, it.applied()))
            });
            let applied = applied.collect::<Outcome<Vec<_>>>()?.into_iter().min().unwrap_or(0) as i64;
            // A destination that fell back starts the grace period of those entries again.
            run(sql, "DELETE FROM confirmations WHERE stream = ? AND entry > ?", [stream, applied])?;
            run(sql, "INSERT OR IGNORE INTO confirmations VALUES (?, ?, ?)", [stream, applied, now])?;
            let query = "SELECT coalesce(max(entry), 0) FROM confirmations WHERE stream = ? AND at <= ?";
            let expired: i64 = one(sql, query, [stream, due], |row| Ok(row.get(0)?))?.unwrap_or(0);
            run(sql, "DELETE FROM confirmations WHERE stream = ? AND entry < ?", [stream, expired])?;
            let expired = released.into_iter().chain(destinations.first().map(|_| expired)).min().unwrap_or(0);
            let expired = expired
                .min(standing::newly_reset_to(sql, stream, now, &[destinations, one_way].concat())?.unwrap_or(expired));

            let query = "SELECT last, bytes FROM batches WHERE stream = ? AND last <= ? ORDER BY last LIMIT 4096";
            let mut bytes = 0_u64;
            let candidates = all(sql, query, [stream, expired], |row| Ok((row.get::<_, i64>(0)?, number(row, 1)?)))?;
            let within_limit = candidates.into_iter().take_while(|(_, size)| {
                bytes = bytes.saturating_add(*size);
                bytes - size < PURGE_BYTES_MAX
            });
            let Some((last, _)) = within_limit.last() else { return Ok(false) };
            save_stream(sql, &OutStream { purged: last as u64, ..own })?;
            let delete = "DELETE FROM batches WHERE stream = ? AND last <= ?";
            erase::in_bulk(sql, || run(sql, delete, [stream, last]).map(drop))?;
            Ok(true)
        })
    }
}
