//! A database with the settings by which a test makes its server misbehave, and helpers for the server's answers.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::{Error, Result};
use redoferry_oracle::{Bind, Field, Flow, Row, Version};

use crate::database::Database;
use crate::tables::OBJECT_ID;

pub struct Server {
    pub database: Database,
    pub version: Version,
    /// 0 outside a CDB, 1 in the root, and 3 in the tables' container.
    pub container: u64,
    pub character_set: &'static str,
    pub archives_logs: bool,
    pub forces_logging: bool,
    pub logs_minimally: bool,
    pub logs_primary_keys: bool,
    /// The SCN of the last change that wrote no redo.
    pub unrecoverable_scn: u64,
    pub resetlogs_scn: u64,
    /// Where the tables' container was last opened with RESETLOGS.
    pub pdb_resetlogs_scn: Option<u64>,
    /// The tables and views on which the login has no grant.
    pub ungranted: Vec<&'static str>,
    /// The tables that have a Virtual Private Database policy, and the login's system privileges.
    pub filtered: Vec<&'static str>,
    pub privileges: Vec<&'static str>,
    pub role: &'static str,
    /// Whether the tables' container has supplemental logging of its own.
    pub pdb_logs_keys: bool,
    /// The start of an open transaction that writes nothing.
    pub idle_since_scn: Option<u64>,
    /// How many records LogMiner has decoded. A query decodes each log from its start, up to the end SCN.
    pub decoded_records: u64,
    /// A query of the mined rows takes the first, and the second for each record that it decodes.
    pub mining_time: (Duration, Duration),
    /// A query that would take longer fails after this time.
    pub call_timeout: Duration,
    pub returns_scn_order: bool,
    /// One call in this many loses the connection.
    pub breaks_one_in: u32,
    /// Takes the late-redo clause out of every query.
    pub ignores_marks: bool,
    pub last_redo_lies: bool,
    /// Fetches never return the row with this text, though counts do.
    pub hidden_sql: Option<&'static str>,
    /// The object ids of `T` and its partitions, and the names and types of a fixed table's columns.
    pub object_ids: Vec<u64>,
    pub columns: Vec<[&'static str; 2]>,
    /// What a flashback query for one row finds, in place of the history.
    pub table_rows: Vec<Vec<&'static str>>,
    /// What a scan finds beside the history, unless it fails with this code.
    pub rows: BTreeMap<u64, String>,
    pub scan_error: Option<u32>,
    /// Every statement that capture has sent.
    pub statements: Vec<String>,
}

impl Server {
    pub(crate) fn new(seed: u64, threads: usize) -> Self {
        Self {
            database: Database::new(seed, threads),
            version: Version { major: 19, minor: 20 },
            container: 0,
            character_set: "AL32UTF8",
            archives_logs: true,
            forces_logging: true,
            logs_minimally: true,
            logs_primary_keys: true,
            unrecoverable_scn: 0,
            resetlogs_scn: 1,
            pdb_resetlogs_scn: None,
            ungranted: Vec::new(),
            filtered: Vec::new(),
            privileges: Vec::new(),
            role: "PRIMARY",
            pdb_logs_keys: false,
            idle_since_scn: None,
            decoded_records: 0,
            mining_time: Default::default(),
            call_timeout: Duration::MAX,
            returns_scn_order: false,
            breaks_one_in: u32::MAX,
            ignores_marks: false,
            last_redo_lies: false,
            hidden_sql: None,
            object_ids: vec![OBJECT_ID],
            columns: vec![["ID", "NUMBER"], ["V", "VARCHAR2"]],
            table_rows: Vec::new(),
            rows: BTreeMap::new(),
            scan_error: None,
            statements: Vec::new(),
        }
    }
}

/// An empty text is NULL.
pub(crate) fn row(values: &[&dyn ToString]) -> Row {
    Row(redoferry_sim::text_row(values).into_iter().map(|text| text.map_or(Field::Null, Field::Text)).collect())
}

pub(crate) fn ora(code: u32) -> Error {
    redoferry_oracle::ora_error(code, &format!("ORA-{code:05}"))
}

pub(crate) fn number(bind: &Bind) -> u64 {
    if let Bind::Integer(number) = bind { *number } else { panic!("{bind:?} is no number") }
}

pub(crate) type EachRow<'a> = &'a mut dyn FnMut(Row) -> Result<Flow>;

/// Gives the rows until one fails, or the client stops.
pub(crate) fn give(rows: impl IntoIterator<Item = Result<Row>>, each: EachRow) -> Result<()> {
    rows.into_iter().map(|row| each(row?)).find(|flow| !matches!(flow, Ok(Flow::Continue))).transpose().map(drop)
}
