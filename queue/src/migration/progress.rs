//! Migrates the `paces` table, which holds the progress of each stream.

use redoferry_common::codec::frame;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::rewrite;
use crate::sql::SqlResult;

/// The fields in the order of version 1, under the names of version 2.
#[derive(Serialize, Deserialize)]
struct Progress {
    stored_at_unix_seconds: Option<i64>,
    applied_at_unix_seconds: Option<i64>,
    apply_awaited_since_unix_seconds: Option<i64>,
    stored: u64,
    applied: u64,
    drained_bytes: u64,
    samples: [Sample; 2],
}

#[derive(Serialize, Deserialize)]
struct Sample {
    at_unix_seconds: i64,
    drained_bytes: u64,
}

pub(super) fn convert(sql: &Connection) -> SqlResult<()> {
    rewrite::column(sql, "paces", "content", |_, old| Ok(frame::encode_tagged(&frame::decode_record::<Progress>(old)?)))
}
