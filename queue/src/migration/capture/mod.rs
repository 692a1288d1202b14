//! Migrates what capture stored: the `state`, `requests` and `journal` tables of an outbox.
//!
//! The types here are frozen. Each has the fields of version 1 in their order, under the names of version 2. Tests in the
//! crates that own today's types check that they read every value of these.

/// Declares types that can be read and written. They never change, so they are kept short.
macro_rules! frozen {
    ($($kind:ident $name:ident $body:tt)*) => { $(#[derive(Serialize, Deserialize)] pub $kind $name $body)* };
}

pub mod logminer;
pub mod streams;

use std::convert::identity;

use redoferry_common::codec::frame;
use redoferry_common::{Error, Result, TableSchema};
use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::migration::rewrite::{self, StateRows};
use crate::sql::SqlResult;

fn converted<Old: DeserializeOwned, New: Serialize>(framed: &[u8], convert: fn(Old) -> New) -> Result<Vec<u8>> {
    Ok(frame::encode_tagged(&convert(frame::decode_record(framed)?)))
}

fn tagged<T: DeserializeOwned + Serialize>(framed: &[u8]) -> Result<Vec<u8>> {
    converted(framed, identity::<T>)
}

/// Says which row of version 1 becomes which of version 2.
///
/// A row's name is its kind, and for most kinds a slash and which one of that kind it is.
fn convert_row(name: &str, old: &[u8], rows: &mut StateRows) -> Result<()> {
    let (kind, which) = name.split_at(name.find('/').unwrap_or(name.len()));
    let (new_kind, content) = match kind {
        "progress" => {
            let newest_commit = converted(old, |progress: streams::Progress| progress.released_scn)?;
            rows.push(("source/newest commit".to_owned(), newest_commit));
            (kind, tagged::<streams::Progress>(old))
        }
        "stop" => (kind, tagged::<Option<streams::Stop>>(old)),
        "scanned" => ("known rules", tagged::<Vec<String>>(old)),
        "answer" => (kind, tagged::<streams::Answer>(old)),
        "loads" => (kind, tagged::<Vec<streams::LoadProgress>>(old)),
        "verifications" => (kind, tagged::<Vec<streams::Verification>>(old)),
        "mendings" => (kind, tagged::<Vec<streams::Mending>>(old)),
        "shape" => ("schema", tagged::<(u32, TableSchema)>(old)),
        "member" => ("published", converted(old, streams::Member::converted)),
        "jobs" => ("sync", converted(old, streams::Jobs::converted)),
        "redo position" => ("source/redo position", tagged::<logminer::RedoPosition>(old)),
        "export position" => ("source/export position", tagged::<logminer::ExportPosition>(old)),
        "table" => ("source/table", tagged::<logminer::Table>(old)),
        "transaction" => ("source/transaction", tagged::<logminer::OpenTransaction>(old)),
        "transactions" => ("source/transactions", tagged::<u64>(old)),
        _ => return Err(Error::failed("version 1 has no such state")),
    };
    rows.push((format!("{new_kind}{which}"), content?));
    Ok(())
}

pub(super) fn state_and_requests(sql: &Connection) -> SqlResult<()> {
    rewrite::column(sql, "requests", "request", |_, old| Ok(tagged::<streams::Request>(old)?))?;
    rewrite::state(sql, |old_rows| {
        let mut rows = Vec::new();
        for (name, old) in old_rows {
            convert_row(&name, &old, &mut rows).map_err(|error| error.within(format!("capture's state \"{name}\"")))?;
        }
        Ok(rows)
    })
}

/// A segment is a frame of its id and its records.
pub(super) fn journal(sql: &Connection) -> SqlResult<()> {
    rewrite::column(sql, "journal", "content", |_, old| {
        let [id, records] = frame::decode(old, 1, [1, 3])?.map(Option::unwrap_or_default);
        Ok(frame::encode(1, &[(1, id), (3, &tagged::<Vec<logminer::Record>>(records)?)]))
    })
}
