//! Converts the records that format version 1 stored, whose fields were packed in order and had no names.
//!
//! A backend calls [`upgrade_record`] for each record of the [`UPGRADED_KINDS`], in the transaction that raises
//! `FORMAT_VERSION`. The structs here are frozen: they have version 1's order of fields, and version 2's names.

use std::collections::BTreeMap;

use redoferry_common::codec::frame;
use redoferry_common::{DigestResult, Failure, Key, KeyRange, Result, TableId, TableName, TableSchema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::target::RecordKind::{
    self, Deferred, Detached, Drift, Entry, Findings, History, Mend, Parked, Proof, Skipped, Table, Watermarks,
};

pub const UPGRADED_KINDS: [RecordKind; 7] = [Table, Watermarks, Findings, Mend, Detached, Parked, Skipped];

/// A frame's first byte is its version.
pub(crate) fn is_version_1(record: &[u8]) -> bool {
    record.first() == Some(&1)
}

/// Returns the record as version 2 stores it.
pub fn upgrade_record(kind: RecordKind, id: u64, record: &[u8]) -> Result<Vec<u8>> {
    fn upgrade<T: Serialize + DeserializeOwned>(record: &[u8]) -> Result<Vec<u8>> {
        Ok(frame::encode_tagged(&frame::decode_record::<T>(record)?))
    }
    let upgraded = match kind {
        Table => upgrade::<TableV1>(record),
        Watermarks => upgrade::<WatermarksV1>(record),
        Findings => upgrade::<FindingsV1>(record),
        Mend => upgrade::<MendV1>(record),
        Detached => upgrade::<DetachedV1>(record),
        Parked | Skipped => upgrade::<ParkedV1>(record),
        // An entry is a batch's payload in both versions, and version 1 had no record of the other kinds.
        Entry | Drift | History | Proof | Deferred => Ok(record.to_vec()),
    };
    upgraded.map_err(|error| kind.unreadable(id, error))
}

#[derive(Serialize, Deserialize)]
struct TableV1 {
    schema: TableSchema,
    target: TableName,
}

#[derive(Serialize, Deserialize)]
struct WatermarksV1 {
    load: Option<LoadV1>,
    consistent_at: Option<u64>,
    chunks: Vec<(KeyRange, u64)>,
    newest_chunk_at: u64,
    forgotten_chunk_at: u64,
    emptied_at_entry: u64,
    wanted: BTreeMap<Key, u32>,
}

#[derive(Serialize, Deserialize)]
struct LoadV1 {
    id: u64,
    loaded_through: Option<Key>,
}

#[derive(Serialize, Deserialize)]
struct FindingsV1 {
    newest: Vec<DigestResult>,
}

#[derive(Serialize, Deserialize)]
struct MendV1 {
    doubted_entry: u64,
}

#[derive(Serialize, Deserialize)]
struct DetachedV1 {
    by: String,
}

#[derive(Serialize, Deserialize)]
struct ParkedV1 {
    failure: Failure,
    last_entry: u64,
    skip: Option<SkipV1>,
    row_hashes: Vec<u64>,
    tables: Vec<TableId>,
}

#[derive(Serialize, Deserialize)]
struct SkipV1 {
    by: String,
    at_unix_seconds: i64,
}
