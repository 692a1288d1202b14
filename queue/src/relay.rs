//! A relay's side of the inbox. Each lane is one of its streams, and the next hop's receipt plays the part of apply.

use redoferry_common::codec::frame;
use redoferry_common::{Order, Receipt, ReceiptVersion, Result, StreamName, unix_seconds};
use rusqlite::{Connection, params};

use crate::file::{Outcome, one, record, run};
use crate::inbox::{find, find_or_create, insert_order, orders, revise, take_report};
use crate::{Delivery, Inbox, OutStream};

/// The last receipt from each lane's next hop.
pub(crate) const SCHEMA: &str = "
    CREATE TABLE onward (
        stream INTEGER PRIMARY KEY, receipt BLOB NOT NULL, heard_at INTEGER NOT NULL, is_carried INTEGER NOT NULL,
        inbox INTEGER NOT NULL);";

impl Inbox {
    /// The lane as if it were a stream of the outbox: what is unbroken and not yet applied at the destination.
    pub fn lane(&self, lane: &StreamName, id: i64) -> Result<OutStream> {
        let stream = self.read(|sql| find(sql, lane))?.unwrap_or_default();
        Ok(OutStream { id, policy: lane.policy.clone(), head: stream.stored, purged: stream.report.applied.entry })
    }

    /// How far the next hop is with the lane.
    pub fn onward(&self, lane: &StreamName) -> Result<Delivery> {
        self.read(|sql| Ok(onward(sql, lane)?.0))
    }

    /// As [`crate::Outbox::record_receipt`], for a lane.
    pub fn record_onward_receipt(&self, lane: &StreamName, receipt: &Receipt) -> Result<Delivery> {
        self.write(|sql| {
            let (held, is_carried) = onward(sql, lane)?;
            if is_carried && receipt.edition().precedes(held.receipt.edition()) {
                run(sql, "UPDATE onward SET is_carried = 0 WHERE stream = ?", [find_or_create(sql, lane)?.id])?;
                return Ok(held);
            }
            replace_receipt(sql, lane, receipt, false)?;
            Ok(onward(sql, lane)?.0)
        })
    }

    /// As [`crate::Outbox::record_carried_receipt`], for a lane.
    pub fn record_carried_onward_receipt(
        &self,
        lane: &StreamName,
        receipt: &Receipt,
        follows: Option<ReceiptVersion>,
    ) -> Result<bool> {
        self.write(|sql| {
            let is_current = onward(sql, lane)?.0.yields_to(receipt, follows);
            if is_current {
                replace_receipt(sql, lane, receipt, true)?;
            }
            Ok(is_current)
        })
    }

    /// Keeps an order until the destination confirms it. The origin keeps it as long, so none is lost with this file.
    pub fn store_passing_order(&self, lane: &StreamName, order: &Order) -> Result<()> {
        self.write(|sql| {
            let stream = find_or_create(sql, lane)?;
            if order.id <= stream.last_order || orders(sql, lane)?.iter().any(|(_, held)| held == order) {
                return Ok(());
            }
            // A rebuilt outbox uses a number again, and its predecessor's orders are void.
            drop_orders(sql, lane, |held| held.id == order.id || held.identity != order.identity)?;
            insert_order(sql, stream.id, order)
        })
    }

    /// The orders that the destination has not confirmed, oldest first.
    pub fn passing_orders(&self, lane: &StreamName) -> Result<Vec<Order>> {
        let mut passing: Vec<_> = self.orders(lane)?.into_iter().map(|(_, order)| order).collect();
        passing.sort_by_key(|order| order.id);
        Ok(passing)
    }
}

fn onward(sql: &Connection, lane: &StreamName) -> Outcome<(Delivery, bool)> {
    let query = "SELECT receipt, heard_at, is_carried FROM onward JOIN streams ON streams.id = stream
                 WHERE origin = ? AND policy = ?";
    let found = one(sql, query, [&lane.origin, &lane.policy], |row| {
        Ok((
            Delivery { receipt: record(row, 0)?, heard_at_unix_seconds: row.get(1)?, ..Delivery::default() },
            row.get(2)?,
        ))
    })?;
    Ok(found.unwrap_or_default())
}

fn replace_receipt(sql: &Connection, lane: &StreamName, receipt: &Receipt, is_carried: bool) -> Outcome<()> {
    let mut stream = find_or_create(sql, lane)?;
    let values = params![stream.id, frame::encode_record(receipt), unix_seconds(), is_carried, receipt.inbox as i64];
    run(sql, "INSERT OR REPLACE INTO onward VALUES (?, ?, ?, ?, ?)", values)?;
    if std::mem::replace(&mut stream.last_order, receipt.last_order) != receipt.last_order {
        revise(sql, stream.id)?;
        drop_orders(sql, lane, |order| order.id <= receipt.last_order)?;
    }
    let identity = receipt.report.applied.identity;
    if identity != 0 && identity != stream.stored.identity {
        // The destination was reset to another history, and will never want these.
        run(sql, "DELETE FROM batches WHERE stream = ? AND identity != ?", [stream.id, identity as i64])?;
    }
    take_report(sql, &mut stream, &receipt.report)
}

fn drop_orders(sql: &Connection, lane: &StreamName, is_done: impl Fn(&Order) -> bool) -> Outcome<()> {
    for (number, _) in orders(sql, lane)?.iter().filter(|(_, order)| is_done(order)) {
        run(sql, "DELETE FROM orders WHERE id = ?", [number])?;
    }
    Ok(())
}
