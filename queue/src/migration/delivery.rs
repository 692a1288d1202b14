//! Migrates `paces`, which holds each stream's progress, and `link_states`, which holds what each bundle link has sent
//! and heard. The structs here have the fields in the order of version 1, under the names of version 2.

use redoferry_common::Result;
use redoferry_common::codec::frame;
use rusqlite::Connection;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::rewrite;
use crate::sql::SqlResult;

/// A row of `paces`: the progress of one stream.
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

/// The state of a folder or NATS link.
#[derive(Serialize, Deserialize)]
struct SentLog {
    /// Version 1 repeated the row's name here.
    #[serde(skip_serializing)]
    _name: String,
    file_prefix: String,
    newest: BundleId,
    seen: BundleId,
    written: Vec<SentBundle>,
    /// Version 1 had a list, which never held more than one span.
    #[serde(serialize_with = "first")]
    requested: Vec<StreamSpan>,
    last_request: u64,
}

fn first<S: serde::Serializer>(spans: &[StreamSpan], serializer: S) -> Result<S::Ok, S::Error> {
    spans.first().serialize(serializer)
}

#[derive(Serialize, Deserialize)]
struct BundleId {
    author: u64,
    serial: u64,
}

#[derive(Serialize, Deserialize)]
struct SentBundle {
    serial: u64,
    at_unix_seconds: i64,
    bytes: u64,
    spans: Vec<StreamSpan>,
    is_requested: bool,
    is_full: bool,
}

#[derive(Serialize, Deserialize)]
struct StreamSpan {
    stream: i64,
    first: u64,
    last: u64,
}

/// The state of one stream on a diode.
#[derive(Serialize, Deserialize)]
struct Carousel {
    sent: u64,
    released: u64,
    marks: Vec<Mark>,
    rounds: [u64; 12],
    confirmed: u64,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    entry: u64,
    at: u64,
}

#[derive(Serialize, Deserialize)]
struct ServedRequests {
    last_request: u64,
}

/// A receipt's version is a wire type, so version 2 keeps its record as it is, inside a tagged field.
#[derive(Serialize)]
struct HeardVersion<'a> {
    #[serde(with = "serde_bytes")]
    record: &'a [u8],
}

fn retag<T: Serialize + DeserializeOwned>(old: &[u8]) -> Result<Vec<u8>> {
    Ok(frame::encode_tagged(&frame::decode_record::<T>(old)?))
}

pub(super) fn progress(sql: &Connection) -> SqlResult<()> {
    rewrite::column(sql, "paces", "content", |_, old| Ok(retag::<Progress>(old)?))
}

pub(super) fn link_states(sql: &Connection) -> SqlResult<()> {
    rewrite::column(sql, "link_states", "content", |row, old| {
        let name: String = row.get("name")?;
        let new = match name.split('/').next() {
            Some("heard") => Ok(frame::encode_tagged(&HeardVersion { record: old })),
            Some("diode") if name.ends_with("/requests") => retag::<ServedRequests>(old),
            Some("diode") => retag::<Carousel>(old),
            _ => retag::<SentLog>(old),
        };
        // A damaged row is left as it is. It stops its own link, as it did before, and need not stop the whole node.
        Ok(new.unwrap_or_else(|_| old.to_vec()))
    })
}
