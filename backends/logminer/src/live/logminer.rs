//! Talking to LogMiner: adding logs, starting it, and fetching rows.

use redoferry_capture::source::{log_lost, restart_fix};
use std::borrow::Cow;
use std::collections::BTreeSet;

use redoferry_common::{Class, Error, ErrorKind, Result, TableName, Timestamp, Xid};
use redoferry_oracle::values::Sql;
use redoferry_oracle::{Flow, Row, Session};

use super::fetch::Created;
use super::logs::{Copy, Log, missing_log_fix};
use super::site::{Mining, Site, explain_grants};
use crate::row::{CHECKPOINT_TABLE, RedoRow, STATUS_CORRUPT, code, operation};
use crate::tables::Tables;

/// The RS_ID of a row that has no address, in any padding.
pub(super) const ZERO_ADDRESS: &str = "0x000000.00000000.0000";

const COLUMNS: &str = "SCN, TO_CHAR(TIMESTAMP, 'YYYY-MM-DD HH24:MI:SS'), THREAD#, RS_ID, XIDUSN, XIDSLT, XIDSQN, OPERATION_CODE, \
                       DATA_OBJ#, SEG_OWNER, TABLE_NAME, ROW_ID, ROLLBACK, CSF, STATUS, INFO, OPERATION, LENGTHB(SQL_REDO)";
const FIRST_TEXT_COLUMN: usize = 18;
/// A RAW in SQL holds 2000 bytes, so 4000 bytes of text are taken in slices of this many characters.
const SLICE_CHARACTERS: usize = 500;
/// Oracle's limit before 23ai.
const IN_LIST_MAX: usize = 1000;

/// The rows that a pass wants, whatever its position.
#[derive(Default)]
pub(super) struct Filter {
    pub object_ids: Vec<u64>,
    /// Rows under these names may bear ids that we don't know: those of new partitions, or of a redefined table.
    pub by_name: BTreeSet<TableName>,
    /// The lowest id of a partitioned table. A vanished segment above it may have been one of its partitions.
    pub orphans_above: Option<u64>,
    /// Whether apply may write to this database, so that its checkpoint rows are needed to know its transactions.
    pub wants_checkpoints: bool,
}

impl Filter {
    /// For the captured tables, and those that the pass will see `created`.
    pub(super) fn of(tables: &Tables, created: &[Created]) -> Self {
        let mut filter = Self { wants_checkpoints: tables.has_inbound_routes(), ..Self::default() };
        let captured = tables.captured().map(|it| (&it.layout.name, &it.object_ids, it.layout.is_index_organized));
        let created = created.iter().map(|it| (&it.name, &it.object_ids, it.is_index_organized));
        for (name, object_ids, is_index_organized) in captured.chain(created) {
            filter.object_ids.extend(object_ids);
            filter.by_name.insert(name.clone());
            let is_partitioned = object_ids.len() > 1 + usize::from(is_index_organized);
            let own_id = object_ids.first().filter(|_| is_partitioned).copied();
            filter.orphans_above = filter.orphans_above.into_iter().chain(own_id).min();
        }
        filter.object_ids.sort_unstable();
        filter
    }

    /// Ends of transactions and holes are never filtered out. DDL can reach a table from another's statement.
    pub(super) fn push(&self, sql: &mut Sql, site: &Site) {
        use code::{COMMIT, DDL, MISSING_SCN, REPLICATION_MARKER, ROLLBACK, START};
        sql.push(&format!("(OPERATION_CODE = {MISSING_SCN} OR STATUS = {STATUS_CORRUPT} OR ({}", in_container(site)));
        sql.push(&format!("(OPERATION_CODE IN ({DDL}, {START}, {COMMIT}, {REPLICATION_MARKER}, {ROLLBACK})"));
        // These name no table, and Oracle documents no code for them.
        sql.push(" OR OPERATION IN (").bind(operation::DIRECT_SAVEPOINT).push(", ");
        sql.bind(operation::DIRECT_ROLLBACK).push(")");
        push_object_ids(sql, &self.object_ids);
        let names = Vec::from_iter(&self.by_name);
        for tables in names.chunk_by(|a, b| a.owner == b.owner).flat_map(|tables| tables.chunks(IN_LIST_MAX)) {
            sql.push(" OR (SEG_OWNER = ").bind(tables[0].owner.as_str()).push(" AND TABLE_NAME IN (");
            for (index, table) in tables.iter().enumerate() {
                sql.push(if index == 0 { "" } else { ", " }).bind(table.name.as_str());
            }
            sql.push("))");
        }
        if self.wants_checkpoints {
            sql.push(" OR TABLE_NAME = ").bind(CHECKPOINT_TABLE);
        }
        if let Some(id) = self.orphans_above {
            sql.push(&format!(" OR (OPERATION_CODE IN (1, 2, 3) AND (SEG_OWNER IS NULL OR SEG_OWNER = 'UNKNOWN') AND DATA_OBJ# > {id})"));
        }
        sql.push(")))");
    }
}

pub(super) fn push_object_ids(sql: &mut Sql, object_ids: &[u64]) {
    for ids in object_ids.chunks(IN_LIST_MAX) {
        let ids: Vec<_> = ids.iter().map(u64::to_string).collect();
        sql.push(&format!(" OR DATA_OBJ# IN ({})", ids.join(", ")));
    }
}

/// XIDs and object ids repeat across containers.
pub(super) fn in_container(site: &Site) -> String {
    match site.mining {
        Mining::Files(Some(container)) => format!("SRC_CON_ID = {container} AND "),
        _ => String::new(),
    }
}

/// A fetched row, with its place in the log.
pub(super) struct Mined<'a> {
    pub thread: u32,
    pub address: &'a str,
    pub row: RedoRow<'a>,
}

impl Mined<'_> {
    pub(super) fn has_address(&self) -> bool {
        self.thread != 0 && !matches!(self.address.trim(), "" | ZERO_ADDRESS)
    }

    pub(super) fn log_sequence(&self) -> Option<u64> {
        u64::from_str_radix(self.address.trim().strip_prefix("0x")?.split('.').next()?, 16).ok()
    }
}

pub(super) enum Fetched {
    Whole,
    Stopped,
    /// A piece of SQL_REDO wasn't whole characters. It must be fetched as bytes, in a new session.
    CutCharacter,
}

/// LogMiner's state lives in one database session, which is never shared.
pub(super) struct LogMiner {
    pub session: Box<dyn Session>,
    /// The logs that the session has, each by the copy that was taken.
    added: Vec<(u32, u64, Copy)>,
}

impl LogMiner {
    pub(super) fn new(session: Box<dyn Session>) -> Self {
        Self { session, added: Vec::new() }
    }

    /// The logs in use that could be overwritten.
    pub(super) fn online_logs(&self) -> impl Iterator<Item = (u32, u64)> {
        self.added.iter().filter(|(.., copy)| copy.is_online).map(|(thread, sequence, _)| (*thread, *sequence))
    }

    pub(super) fn start(&mut self, site: &Site, logs: &[&Log], start_scn: u64, end_scn: u64) -> Result<()> {
        let is_added = |(log, (thread, sequence, copy)): (&&Log, &(u32, u64, Copy))| {
            (log.thread, log.sequence) == (*thread, *sequence) && log.copies.contains(copy)
        };
        if logs.len() != self.added.len() || !logs.iter().zip(&self.added).all(is_added) {
            self.added.clear();
            logs.iter().try_for_each(|log| self.add(log, site))?;
        }
        let start = "BEGIN DBMS_LOGMNR.START_LOGMNR(STARTSCN => :1, ENDSCN => :2, OPTIONS => \
                     DBMS_LOGMNR.DICT_FROM_ONLINE_CATALOG + DBMS_LOGMNR.NO_SQL_DELIMITER + DBMS_LOGMNR.NO_ROWID_IN_STMT); END;";
        self.session.execute(start, &[start_scn.into(), end_scn.into()]).map(drop).map_err(|error| explain(error, site))
    }

    fn add(&mut self, log: &Log, site: &Site) -> Result<()> {
        let option = if self.added.is_empty() { "NEW" } else { "ADDFILE" };
        let add = format!("BEGIN DBMS_LOGMNR.ADD_LOGFILE(LOGFILENAME => :1, OPTIONS => DBMS_LOGMNR.{option}); END;");
        let mut causes = Vec::new();
        for copy in &log.copies {
            let added = if site.mining == Mining::Pluggable {
                Ok(0)
            } else {
                self.session.execute(&add, &[copy.path.as_str().into()])
            };
            match added {
                Ok(_) => {
                    self.added.push((log.thread, log.sequence, copy.clone()));
                    return Ok(());
                }
                // An archive that was deleted behind Oracle's back stays listed.
                Err(error) if matches!(error.ora(), Some(308 | 1284 | 1285)) => causes.push(error.message().to_owned()),
                Err(error) => return Err(explain(error, site)),
            }
        }
        let Log { thread, sequence, first_scn, .. } = log;
        let last = log.next_scn.map_or("now".to_owned(), |next| next.saturating_sub(1).to_string());
        let message = format!(
            "redo of thread {thread} is missing (sequence {sequence}, SCN {first_scn} to {last}): {}",
            causes.join("; ")
        );
        Err(log_lost(message).fix(missing_log_fix(*thread, *sequence)))
    }

    /// Gives the rows that meet `condition`, in LogMiner's own order. With `as_bytes`, their text is in the database
    /// character set; without, it is UTF-8.
    pub(super) fn fetch(
        &mut self,
        site: &Site,
        condition: &Sql,
        as_bytes: bool,
        each: &mut dyn FnMut(Mined) -> Result<Flow>,
    ) -> Result<Fetched> {
        let slice = |before: usize| {
            let raw = format!("UTL_RAW.CAST_TO_RAW(SUBSTR(SQL_REDO, {}, {SLICE_CHARACTERS}))", before + 1);
            format!("CASE WHEN LENGTHB(SQL_REDO) > {before} THEN {raw} END")
        };
        let text = if as_bytes {
            (0..4000).step_by(SLICE_CHARACTERS).map(slice).collect::<Vec<_>>().join(", ")
        } else {
            "SQL_REDO".to_owned()
        };
        let query = format!("SELECT {COLUMNS}, {text} FROM V$LOGMNR_CONTENTS WHERE {}", condition.text);
        let may_be_cut = !as_bytes && site.encodings.character_set.is_utf8();
        let (mut fetched, mut own_error) = (Fetched::Whole, None);
        let outcome = self.session.query(&query, &condition.binds, &mut |row| {
            let mined = read(&row)?;
            // OCI puts U+FFFD in place of a cut character, which may leave the length as it was.
            let is_patched = may_be_cut && memchr::memmem::find(&mined.row.sql, "\u{fffd}".as_bytes()).is_some();
            let is_intact = !is_patched && mined.row.sql.len() == row.optional(FIRST_TEXT_COLUMN - 1).unwrap_or(0);
            let flow = match is_intact {
                false if may_be_cut => {
                    fetched = Fetched::CutCharacter;
                    return Ok(Flow::Stop);
                }
                false if as_bytes => {
                    Err(log_lost(format!("the bytes of SQL_REDO at SCN {} didn't arrive whole", mined.row.scn))
                        .fix(restart_fix("")))
                }
                _ => each(mined),
            };
            let flow = flow.unwrap_or_else(|error| {
                own_error = Some(error);
                Flow::Stop
            });
            if flow == Flow::Stop {
                fetched = Fetched::Stopped;
            }
            Ok(flow)
        });
        match (own_error, outcome) {
            (Some(error), _) => Err(error),
            // The thin driver fails a fetch that holds invalid text.
            (_, Err(error))
                if may_be_cut && error.ora().is_none_or(|code| code == 29275) && error.class() == Class::Failed =>
            {
                Ok(Fetched::CutCharacter)
            }
            (_, outcome) => outcome.map(|()| fetched).map_err(|error| explain(error, site)),
        }
    }
}

fn read(row: &Row) -> Result<Mined<'_>> {
    let sql = match row.0.len() - FIRST_TEXT_COLUMN.min(row.0.len()) {
        1 => Cow::Borrowed(row.bytes(FIRST_TEXT_COLUMN)),
        _ => Cow::Owned((FIRST_TEXT_COLUMN..row.0.len()).flat_map(|index| row.bytes(index)).copied().collect()),
    };
    let sequence = row.optional::<i64>(6).unwrap_or(0) as u32;
    let redo = RedoRow {
        operation: row.text(16),
        scn: row.number(0)?,
        time: Timestamp::parse(row.text(1)).unwrap_or_default(),
        container: 0,
        xid: Xid { segment: row.optional(4).unwrap_or(0), slot: row.optional(5).unwrap_or(0), sequence },
        code: row.number(7)?,
        object_id: row.optional(8).unwrap_or(0),
        owner: row.text(9),
        table: row.text(10),
        rowid: row.text(11),
        is_undo: row.text(12) == "1",
        continues: row.text(13) == "1",
        status: row.optional(14).unwrap_or(0),
        info: row.text(15),
        sql,
        may_be_repeated: false,
    };
    Ok(Mined { thread: row.optional(2).unwrap_or(0), address: row.text(3), row: redo })
}

/// LogMiner's own codes, which mean nothing elsewhere.
pub(super) fn explain(error: Error, site: &Site) -> Error {
    let error = match error.ora() {
        Some(310 | 334 | 1289 | 1292 | 1306 | 1327 | 1333 | 1368) => {
            error.with_class(Class::Transient).fix("it is tried again by itself")
        }
        Some(600) if error.message().contains("krvrd") => {
            error.with_class(Class::Transient).fix("it is tried again by itself")
        }
        Some(16331) => error
            .with_class(Class::Transient)
            .fix("open the pluggable database; LogMiner needs it even if it isn't captured"),
        Some(1300) => error.fix("connect to the primary database; LogMiner needs one that is open for writing"),
        Some(1291 | 353 | 368 | 1343) => {
            error.with_kind(ErrorKind::LogLost).fix(restart_fix("restore a good copy of the log with RMAN, or "))
        }
        _ => explain_grants(error, site.version),
    };
    error.within("LogMiner")
}
