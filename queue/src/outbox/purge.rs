//! Removes the batches that no destination needs any more.

use std::time::Duration;

use redoferry_common::unix_seconds;
use rusqlite::Connection;

use super::destination::Destination;
use super::streams::{OutStream, save_stream, stream_by_id};
use crate::scrub;
use crate::sql::{SqlResult, WriteOutcome, all, number, run, scalar};

/// Keeps one purge transaction short.
const PURGE_BYTES_MAX: u64 = 32 << 20;

pub(super) fn purge(
    sql: &Connection,
    id: i64,
    two_way: &[&str],
    one_way: &[&str],
    grace: Duration,
) -> SqlResult<WriteOutcome> {
    let (stream, now) = (stream_by_id(sql, id)?, unix_seconds());
    let deliveries = two_way.iter().map(|name| Destination { sql, stream: id, name }.delivery());
    let deliveries = deliveries.collect::<SqlResult<Vec<_>>>()?;
    let applied = deliveries.iter().map(|it| it.not_needed_through(&stream, it.applied())).min();
    let expired = past_grace(sql, id, applied.unwrap_or(0) as i64, now, grace)?;
    let mut limits = Vec::from_iter(applied.map(|_| expired));
    for to in one_way.iter().map(|name| Destination { sql, stream: id, name }) {
        limits.push(to.delivery()?.not_needed_through(&stream, to.send_progress()?.released) as i64);
    }
    let limit = limits.into_iter().min().unwrap_or(0);
    let limit = limit.min(newly_reset_to(sql, id, now, &[two_way, one_way].concat())?.unwrap_or(limit));

    let query = "SELECT last, bytes FROM batches WHERE stream = ? AND last <= ? ORDER BY last LIMIT 4096";
    let mut bytes = 0_u64;
    let candidates = all(sql, query, [id, limit], |row| Ok((row.get::<_, i64>(0)?, number(row, 1)?)))?;
    let within_limit = candidates.into_iter().take_while(|(_, size)| {
        bytes = bytes.saturating_add(*size);
        bytes - size < PURGE_BYTES_MAX
    });
    let Some((last, _)) = within_limit.last() else { return Ok(WriteOutcome::Unchanged) };
    save_stream(sql, &OutStream { purged: last as u64, ..stream })?;
    scrub::bulk_delete(sql, || run(sql, "DELETE FROM batches WHERE stream = ? AND last <= ?", [id, last]).map(drop))?;
    Ok(WriteOutcome::Changed)
}

/// Starts the grace period of the entries up to `applied`, and returns the last entry whose grace period is over.
fn past_grace(sql: &Connection, stream: i64, applied: i64, now: i64, grace: Duration) -> SqlResult<i64> {
    // A destination that fell back starts the grace period of those entries again.
    run(sql, "DELETE FROM confirmations WHERE stream = ? AND entry > ?", [stream, applied])?;
    run(sql, "INSERT OR IGNORE INTO confirmations VALUES (?, ?, ?)", [stream, applied, now])?;
    let due = now.saturating_sub(grace.as_secs().try_into().unwrap_or(i64::MAX));
    let expired = scalar(sql, "SELECT max(entry) FROM confirmations WHERE stream = ? AND at <= ?", [stream, due])?;
    run(sql, "DELETE FROM confirmations WHERE stream = ? AND entry < ?", [stream, expired])?;
    Ok(expired)
}

/// The lowest entry that a destination outside `routed` has just been ordered to jump to.
///
/// Capture may follow a new route, and load its destination, a moment before the purge learns of that route.
fn newly_reset_to(sql: &Connection, stream: i64, now: i64, routed: &[&str]) -> SqlResult<Option<i64>> {
    const NEW_FOR_SECONDS: i64 = 60;
    let query = "SELECT destination, reset_to FROM standings
                 WHERE stream = ? AND detached_by IS NULL AND abs(? - since) <= ?";
    let resets: Vec<(String, i64)> =
        all(sql, query, [stream, now, NEW_FOR_SECONDS], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(resets.into_iter().filter(|(name, _)| !routed.contains(&name.as_str())).map(|(_, entry)| entry).min())
}
