//! The outbox: each stream's batches, stored once for all destinations, and operators' requests to capture.

use std::ops::Deref;
use std::path::Path;

use redoferry_common::codec::frame;
use redoferry_common::{Batch, Result, StreamPosition, random_id};
use rusqlite::{Connection, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::file::{Opener, Outcome, all, number, one, record, run};
use crate::{QueueFile, batches, carriage, checksum, delivery, pass, standing};

/// Batches beyond `head` are staged: capture has written them, but not yet committed the pass that they belong to.
const SCHEMA: &str = "
    CREATE TABLE streams (
        id INTEGER PRIMARY KEY, policy TEXT NOT NULL UNIQUE, identity INTEGER NOT NULL,
        head_run INTEGER NOT NULL, head INTEGER NOT NULL, purged INTEGER NOT NULL, checksum INTEGER NOT NULL);
    CREATE TABLE runs (stream INTEGER NOT NULL, first INTEGER NOT NULL, run INTEGER NOT NULL, PRIMARY KEY (stream, first));
    CREATE TABLE requests (id INTEGER PRIMARY KEY AUTOINCREMENT, request BLOB NOT NULL);";

pub struct Outbox(QueueFile);

impl Deref for Outbox {
    type Target = QueueFile;

    fn deref(&self) -> &QueueFile {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutStream {
    /// Stands for the stream in this file.
    pub id: i64,
    pub policy: String,
    /// Just behind the newest entry.
    pub head: StreamPosition,
    /// Entries up to here have been cleaned up.
    pub purged: u64,
}

/// What lies between a position and the head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub changes: u64,
    pub bytes: u64,
    pub oldest_unix_seconds: Option<i64>,
}

/// Something that an operator asked of capture.
pub struct Request<T> {
    pub id: u64,
    pub content: T,
}

const STREAMS: &str = "SELECT id, policy, identity, head_run, head, purged, checksum FROM streams";

fn checksum_of(stream: &OutStream) -> i64 {
    checksum::of(&(stream.id, &stream.policy, stream.head, stream.purged))
}

fn read_stream(row: &Row) -> Outcome<OutStream> {
    let head = StreamPosition { identity: number(row, 2)?, run: number(row, 3)?, entry: number(row, 4)? };
    let stream = OutStream { id: row.get(0)?, policy: row.get(1)?, head, purged: number(row, 5)? };
    checksum::verify(row, checksum_of(&stream), "a stream's position").map(|()| stream)
}

pub(crate) fn save_stream(sql: &Connection, stream: &OutStream) -> Outcome<()> {
    let [head_run, head, purged] = [stream.head.run, stream.head.entry, stream.purged].map(u64::cast_signed);
    let values = [head_run, head, purged, checksum_of(stream), stream.id];
    run(sql, "UPDATE streams SET head_run = ?, head = ?, purged = ?, checksum = ? WHERE id = ?", values).map(drop)
}

pub(crate) fn streams(sql: &Connection) -> Outcome<Vec<OutStream>> {
    all(sql, &format!("{STREAMS} ORDER BY policy"), [], read_stream)
}

pub(crate) fn stream_by_id(sql: &Connection, id: i64) -> Outcome<OutStream> {
    Ok(one(sql, &format!("{STREAMS} WHERE id = ?"), [id], read_stream)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
}

/// Whether `position` is a place in this stream's history.
pub(crate) fn is_own_position(sql: &Connection, stream: &OutStream, position: StreamPosition) -> Outcome<bool> {
    if position.entry == 0 {
        return Ok(true);
    }
    let query = "SELECT run FROM runs WHERE stream = ? AND first <= ? ORDER BY first DESC LIMIT 1";
    let run = one(sql, query, params![stream.id, position.entry as i64], |row| Ok(number(row, 0)?))?;
    Ok(position.identity == stream.head.identity && position.entry <= stream.head.entry && run == Some(position.run))
}

impl Outbox {
    /// For a role. A file of an older version is converted.
    pub fn open(state_folder: &Path) -> Result<Self> {
        Self::open_by(Opener::Role, state_folder)
    }

    /// For a command, beside which an older role may still be running.
    pub fn open_unconverted(state_folder: &Path) -> Result<Self> {
        Self::open_by(Opener::Command, state_folder)
    }

    fn open_by(opener: Opener, state_folder: &Path) -> Result<Self> {
        let schema =
            [SCHEMA, batches::SCHEMA, carriage::SCHEMA, delivery::SCHEMA, pass::SCHEMA, standing::SCHEMA].concat();
        QueueFile::open(state_folder, "outbox.db", &schema, opener).map(Self)
    }

    pub fn streams(&self) -> Result<Vec<OutStream>> {
        self.read(streams)
    }

    pub fn stream(&self, policy: &str) -> Result<Option<OutStream>> {
        self.read(|sql| one(sql, &format!("{STREAMS} WHERE policy = ?"), [policy], read_stream))
    }

    /// Creates the stream, with a fresh identity, unless it exists.
    pub fn open_stream(&self, policy: &str) -> Result<OutStream> {
        if let Some(stream) = self.stream(policy)? {
            return Ok(stream);
        }
        let head = StreamPosition { identity: random_id()?, ..StreamPosition::default() };
        self.write(|sql| {
            run(sql, "INSERT INTO streams VALUES (NULL, ?, ?, 0, 0, 0, 0)", params![policy, head.identity as i64])?;
            let stream = OutStream { id: sql.last_insert_rowid(), policy: policy.to_owned(), head, purged: 0 };
            save_stream(sql, &stream).map(|()| stream)
        })
    }

    /// The batch that holds `entry`, unless that is cleaned up or beyond the head.
    pub fn batch_holding(&self, stream: i64, entry: u64) -> Result<Option<Batch>> {
        self.read(|sql| match entry <= stream_by_id(sql, stream)?.head.entry {
            true => batches::holding(sql, stream, entry),
            false => Ok(None),
        })
    }

    /// The batches that hold entries above `after`.
    pub fn backlog(&self, stream: &OutStream, after: u64) -> Result<Backlog> {
        self.backlog_between(stream.id, after, stream.head.entry)
    }

    /// Leaves a request for capture, which removes it in the commit that takes it on.
    pub fn add_request<T: Serialize>(&self, request: &T) -> Result<u64> {
        self.write(|sql| {
            run(sql, "INSERT INTO requests (request) VALUES (?)", [frame::encode_record(request)])?;
            Ok(sql.last_insert_rowid() as u64)
        })
    }

    pub fn requests<T: DeserializeOwned>(&self) -> Result<Vec<Request<T>>> {
        let read = |row: &Row| Ok(Request { id: number(row, 0)?, content: record(row, 1)? });
        self.read(|sql| all(sql, "SELECT id, request FROM requests ORDER BY id", [], read))
    }
}
