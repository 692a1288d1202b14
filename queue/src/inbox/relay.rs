//! A relay's side of the inbox. A *lane* is one route's stream on its way through the relay, and the receipt of the
//! next hop takes the place of apply's report.

use redoferry_common::codec::frame;
use redoferry_common::{Order, Receipt, StreamName, unix_seconds};
use rusqlite::{Connection, params};

use super::streams::{find_or_create, orders, revise, take_report};
use crate::outbox::{Delivery, Via};
use crate::sql::{SqlResult, one, record, run};

/// The last receipt from the next hop, and how it arrived.
pub(super) fn onward(sql: &Connection, lane: &StreamName) -> SqlResult<(Delivery, Via)> {
    let query = "SELECT receipt, heard_at, is_carried FROM onward JOIN streams ON streams.id = stream
                 WHERE origin = ? AND policy = ?";
    let found = one(sql, query, [&lane.origin, &lane.policy], |row| Ok((record(row, 0)?, row.get(1)?, row.get(2)?)))?;
    let (receipt, heard_at_unix_seconds, is_carried) = found.unwrap_or_default();
    let via = if is_carried { Via::Bundle } else { Via::Session };
    Ok((Delivery { receipt, heard_at_unix_seconds, ..Delivery::default() }, via))
}

pub(super) fn replace_receipt(sql: &Connection, lane: &StreamName, receipt: &Receipt, via: Via) -> SqlResult<()> {
    let mut stream = find_or_create(sql, lane)?;
    let values =
        params![stream.id, frame::encode_record(receipt), unix_seconds(), via == Via::Bundle, receipt.inbox as i64];
    run(sql, "INSERT OR REPLACE INTO onward VALUES (?, ?, ?, ?, ?)", values)?;
    if std::mem::replace(&mut stream.last_order, receipt.last_order) != receipt.last_order {
        revise(sql, stream.id)?;
        drop_orders(sql, lane, |order| order.id <= receipt.last_order)?;
    }
    let identity = receipt.report.applied.identity;
    if identity != 0 && identity != stream.stored.identity {
        // The destination was reset to another history, and will never want these batches.
        run(sql, "DELETE FROM batches WHERE stream = ? AND identity != ?", [stream.id, identity as i64])?;
    }
    take_report(sql, &mut stream, &receipt.report)
}

pub(super) fn drop_orders(sql: &Connection, lane: &StreamName, is_done: impl Fn(&Order) -> bool) -> SqlResult<()> {
    for (number, _) in orders(sql, lane)?.iter().filter(|(_, order)| is_done(order)) {
        run(sql, "DELETE FROM orders WHERE id = ?", [number])?;
    }
    Ok(())
}
