//! When a stream last moved and how fast, so that one look tells a stall and the time to drain.
//!
//! It is noted within writes that happen anyway, and so costs no fsync.

use redoferry_common::codec::frame;
use redoferry_common::{Result, unix_seconds};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use crate::QueueFile;
use crate::file::{Outcome, number, one, record, run};

/// In the inbox `destination` is empty.
pub(crate) const SCHEMA: &str = "
    CREATE TABLE paces (
        stream INTEGER NOT NULL, destination TEXT NOT NULL, content BLOB NOT NULL, PRIMARY KEY (stream, destination));";

/// Rates look back about this far.
const WINDOW_SECONDS: i64 = 120;
/// A shorter time says nothing about a rate.
const SPAN_SECONDS_MIN: i64 = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// When `stored` last changed.
    pub stored_at_unix_seconds: Option<i64>,
    pub applied_at_unix_seconds: Option<i64>,
    /// Since when a whole transaction has been stored while nothing was applied.
    pub apply_awaited_since_unix_seconds: Option<i64>,
    stored: u64,
    applied: u64,
    drained_bytes: u64,
    /// Two past times with their `drained_bytes`, the older first.
    marks: [(i64, u64); 2],
}

impl Pace {
    /// How fast the backlog is worked off.
    pub fn bytes_per_second(&self, now: i64) -> f64 {
        let (since, bytes_then) = self.marks[0];
        let span = now.saturating_sub(since);
        match self.is_draining(now) && span >= SPAN_SECONDS_MIN {
            true => self.drained_bytes.saturating_sub(bytes_then) as f64 / span as f64,
            false => 0.0,
        }
    }

    fn is_draining(&self, now: i64) -> bool {
        self.applied_at_unix_seconds.is_some_and(|at| (0..=WINDOW_SECONDS).contains(&now.saturating_sub(at)))
    }

    /// Notes that `bytes` were applied.
    pub fn drain(&mut self, bytes: u64, now: i64) {
        self.drained_bytes = self.drained_bytes.saturating_add(bytes);
        let mark = (now, self.drained_bytes);
        if !self.is_draining(now) {
            // A time of rest is no part of the rate.
            self.marks = [mark; 2];
        } else if now.saturating_sub(self.marks[1].0) >= WINDOW_SECONDS / 2 {
            self.marks = [self.marks[1], mark];
        }
        self.applied_at_unix_seconds = Some(now);
    }
}

pub(crate) fn read(sql: &Connection, stream: i64, destination: &str) -> Outcome<Pace> {
    let query = "SELECT content FROM paces WHERE stream = ? AND destination = ?";
    one(sql, query, params![stream, destination], |row| record(row, 0)).map(Option::unwrap_or_default)
}

/// To be called while the newly applied batches are still there.
pub(crate) fn note(sql: &Connection, stream: i64, destination: &str, stored: u64, applied: u64) -> Outcome<()> {
    let (mut pace, now) = (read(sql, stream, destination)?, unix_seconds());
    if (stored, applied) == (pace.stored, pace.applied) {
        return Ok(());
    }
    let mut unsearched_after = pace.stored.max(applied);
    if applied != pace.applied || stored < pace.stored {
        let query = "SELECT coalesce(sum(bytes), 0) FROM batches WHERE stream = ? AND last > ? AND last <= ?";
        let bytes = one(sql, query, [stream, pace.applied as i64, applied as i64], |row| Ok(number(row, 0)?))?;
        pace.drain(bytes.unwrap_or(0), now);
        (pace.apply_awaited_since_unix_seconds, unsearched_after) = (None, applied);
    }
    if pace.apply_awaited_since_unix_seconds.is_none() {
        let query = "SELECT 1 FROM batches WHERE stream = ? AND last > ? AND last <= ? AND whole > ? LIMIT 1";
        let span = [stream, unsearched_after as i64, stored as i64, applied as i64];
        pace.apply_awaited_since_unix_seconds = one(sql, query, span, |_| Ok(now))?;
    }
    if stored != pace.stored {
        pace.stored_at_unix_seconds = Some(now);
    }
    (pace.stored, pace.applied) = (stored, applied);
    let values = params![stream, destination, frame::encode_record(&pace)];
    run(sql, "INSERT OR REPLACE INTO paces VALUES (?, ?, ?)", values).map(drop)
}

impl QueueFile {
    /// In the inbox `destination` is empty.
    pub fn pace(&self, stream: i64, destination: &str) -> Result<Pace> {
        self.read(|sql| read(sql, stream, destination))
    }

    /// How fast the stream's batches have lately come in.
    pub fn inflow_bytes_per_second(&self, stream: i64, now: i64) -> Result<f64> {
        self.read(|sql| {
            let mut query =
                sql.prepare_cached("SELECT bytes, stored_at FROM batches WHERE stream = ? ORDER BY last DESC")?;
            let (mut rows, mut bytes, mut span) = (query.query([stream])?, 0_u64, SPAN_SECONDS_MIN);
            while let Some(row) = rows.next()? {
                let age = now.saturating_sub(row.get(1)?);
                span = age.clamp(span, WINDOW_SECONDS);
                if !(-WINDOW_SECONDS..=WINDOW_SECONDS).contains(&age) {
                    break;
                }
                bytes = bytes.saturating_add(number(row, 0)?);
            }
            Ok(bytes as f64 / span as f64)
        })
    }
}
