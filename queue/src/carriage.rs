//! What links without a session keep in the outbox: their own books, operators' requests to send again, and how far
//! a one-way route has come.

use redoferry_common::Result;
use redoferry_common::codec::frame;
use rusqlite::{Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::file::{number, one, record, run};
use crate::{Outbox, pace};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE link_states (name TEXT PRIMARY KEY, content BLOB NOT NULL);
    CREATE TABLE resends (
        id INTEGER PRIMARY KEY AUTOINCREMENT, stream INTEGER NOT NULL, destination TEXT NOT NULL,
        first INTEGER NOT NULL, last INTEGER NOT NULL);
    CREATE TABLE dispatches (
        stream INTEGER NOT NULL, destination TEXT NOT NULL, sent INTEGER NOT NULL, released INTEGER NOT NULL,
        PRIMARY KEY (stream, destination));";

/// An operator's request to send entries again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resend {
    /// Rises with each request.
    pub id: u64,
    pub stream: i64,
    pub first: u64,
    pub last: u64,
}

/// How far a stream has left over a diode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dispatch {
    pub sent: u64,
    /// Entries up to here were first sent longer ago than the link retains them.
    pub released: u64,
}

impl Outbox {
    pub fn link_state<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.read(|sql| one(sql, "SELECT content FROM link_states WHERE name = ?", [name], |row| record(row, 0)))
    }

    pub fn save_link_state<T: Serialize>(&self, name: &str, state: &T) -> Result<()> {
        let values = params![name, frame::encode_record(state)];
        self.write(|sql| run(sql, "INSERT OR REPLACE INTO link_states VALUES (?, ?)", values).map(drop))
    }

    /// Each link to the destination reads requests for itself, so they stay until their entries are cleaned up.
    pub fn add_resends(&self, stream: i64, destination: &str, spans: &[(u64, u64)]) -> Result<()> {
        self.write(|sql| {
            run(sql, "DELETE FROM resends WHERE last <= (SELECT purged FROM streams WHERE id = stream)", [])?;
            for (first, last) in spans {
                let values = params![stream, destination, *first as i64, *last as i64];
                run(sql, "INSERT INTO resends (stream, destination, first, last) VALUES (?, ?, ?, ?)", values)?;
            }
            Ok(())
        })
    }

    /// The oldest request for this destination behind the one with the id `after`.
    pub fn next_resend(&self, destination: &str, after: u64) -> Result<Option<Resend>> {
        let query = "SELECT id, stream, first, last FROM resends WHERE id > ? AND destination = ? ORDER BY id LIMIT 1";
        let read = |row: &Row| {
            Ok(Resend { id: number(row, 0)?, stream: row.get(1)?, first: number(row, 2)?, last: number(row, 3)? })
        };
        self.read(|sql| one(sql, query, params![after as i64, destination], read))
    }

    pub fn dispatch(&self, stream: i64, destination: &str) -> Result<Dispatch> {
        let query = "SELECT sent, released FROM dispatches WHERE stream = ? AND destination = ?";
        let read = |row: &Row| Ok(Dispatch { sent: number(row, 0)?, released: number(row, 1)? });
        self.read(|sql| one(sql, query, params![stream, destination], read)).map(Option::unwrap_or_default)
    }

    pub fn note_dispatch(&self, stream: i64, destination: &str, dispatch: Dispatch) -> Result<()> {
        let values = params![stream, destination, dispatch.sent as i64, dispatch.released as i64];
        self.write(|sql| {
            // Where receipts come back, they set the pace.
            let query = "SELECT 1 FROM deliveries WHERE stream = ? AND destination = ?";
            if one(sql, query, params![stream, destination], |_| Ok(()))?.is_none() {
                pace::note(sql, stream, destination, dispatch.sent, dispatch.sent)?;
            }
            run(sql, "INSERT OR REPLACE INTO dispatches VALUES (?, ?, ?, ?)", values).map(drop)
        })
    }
}
