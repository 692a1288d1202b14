//! One redo record, as a row of `V$LOGMNR_CONTENTS` shows it.

use redoferry_common::Xid;

/// The values of `OPERATION_CODE`.
pub mod code {
    pub const INTERNAL: u16 = 0;
    pub const INSERT: u16 = 1;
    pub const DELETE: u16 = 2;
    pub const UPDATE: u16 = 3;
    pub const DDL: u16 = 5;
    pub const START: u16 = 6;
    pub const COMMIT: u16 = 7;
    pub const LOB_LOCATOR: u16 = 9;
    pub const LOB_WRITE: u16 = 10;
    pub const ROLLBACK: u16 = 36;
}

pub const NO_ROWID: &str = "AAAAAAAAAAAAAAAAAA";

#[derive(Clone, Default)]
pub struct Record {
    pub scn: u64,
    pub unix_millis: i64,
    /// `RS_ID`, which is empty until the record is in a log.
    pub address: String,
    /// Whether the record has the address of the record before it, as in an array operation.
    pub shares_address: bool,
    pub container: u64,
    pub xid: Xid,
    /// Where the transaction began. Mining from a later SCN can't give an undo row's whole XID.
    pub start_scn: u64,
    pub code: u16,
    /// `OPERATION`, where the code doesn't say it all.
    pub operation: &'static str,
    /// 0 for a record about no table.
    pub object_id: u64,
    pub rowid: String,
    pub is_undo: bool,
    pub sql: String,
    /// The version of the table, and the text that LogMiner shows once the catalog has another version.
    pub stored: Option<(u32, String)>,
}

impl Record {
    pub fn new(code: u16, object_id: u64, sql: impl Into<String>) -> Self {
        Self { code, object_id, sql: sql.into(), rowid: NO_ROWID.to_owned(), ..Self::default() }
    }
}
