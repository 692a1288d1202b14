//! LogMiner over the model's logs, with its silent faults.

use encoding_rs::GBK;
use redoferry_common::{Error, Result};
use redoferry_oracle::{Bind, Field, Row};
use redoferry_sim::{Record, code};
use rusqlite::{CachedStatement, Connection, types::Value};

use crate::database::CONTAINER;
use crate::object::Object;
use crate::server::{EachRow, Server, give, number, ora, row};
use crate::tables::{FIXED_TABLES, OBJECT_ID, TABLES};

/// SQL_REDO is cut after this many bytes, even within a character.
const PIECE_BYTES: usize = 1001;

/// The mining state of one session.
pub(crate) struct LogMiner {
    pub container: u64,
    /// Each added log's thread and sequence, and whether it is the online copy.
    logs: Vec<(usize, usize, bool)>,
    /// The first and the last SCN.
    range: (u64, u64),
    sqlite: Connection,
}

impl LogMiner {
    pub(crate) fn new(container: u64) -> Self {
        Self { container, logs: Vec::new(), range: (0, 0), sqlite: Connection::open_in_memory().unwrap() }
    }

    /// Runs `ADD_LOGFILE` or `START_LOGMNR`.
    pub(crate) fn execute(&mut self, server: &Server, sql: &str, binds: &[Bind]) -> Result<()> {
        match binds {
            [Bind::Text(Some(_))] if self.container == CONTAINER => return Err(ora(65040)),
            [Bind::Text(Some(path))] => {
                let [place, thread, sequence] = path.split('/').collect::<Vec<_>>()[..] else { panic!("{path}") };
                let (thread, sequence): (usize, usize) = (thread.parse().unwrap(), sequence.parse().unwrap());
                if place == "archived" && server.database.threads[thread - 1].logs[sequence - 1].is_lost {
                    return Err(ora(1284));
                }
                self.logs.retain(|_| !sql.contains("DBMS_LOGMNR.NEW"));
                self.logs.push((thread, sequence, place == "online"));
            }
            [start, end] if number(start) >= number(end) => return Err(ora(1281)),
            [start, end] => self.range = (number(start), number(end)),
            _ => panic!("the model doesn't know `{sql}`"),
        }
        // Within a pluggable database, LogMiner finds the logs by itself.
        if self.container == CONTAINER {
            let threads = (1..).zip(&server.database.threads);
            self.logs = threads.flat_map(|(at, it)| (1..=it.logs.len()).map(move |log| (at, log, false))).collect();
        }
        Ok(())
    }

    /// How many records a query would decode.
    pub(crate) fn records_to_decode(&self, server: &Server) -> u64 {
        let logs =
            self.logs.iter().map(|&(thread, sequence, _)| &server.database.threads[thread - 1].logs[sequence - 1]);
        let overlapping = logs.filter(|log| log.next_scn.is_none_or(|next| next > self.range.0));
        overlapping
            .map(|log| log.rows.iter().rposition(|it| it.scn <= self.range.1).map_or(0, |last| last as u64 + 1))
            .sum()
    }

    /// Answers a query of `V$LOGMNR_CONTENTS`.
    pub(crate) fn query(&self, server: &mut Server, sql: &str, binds: &[Bind], each: EachRow) -> Result<()> {
        let late_redo = if server.ignores_marks { "AND SCN = 0 AND RS_ID >" } else { "AND RS_ID >" };
        let condition = sql.split_once(" WHERE ").unwrap().1.replace("AND RS_ID >", late_redo);
        let mut filter = filter(&self.sqlite, &condition, binds);
        let mut found = Vec::new();
        for &(number, sequence, is_online) in &self.logs {
            let thread = &server.database.threads[number - 1];
            let is_overwritten = is_online && !thread.is_online(sequence);
            if is_overwritten && server.database.rng.bool() {
                return Err(ora(310));
            }
            let records = thread.logs[sequence - 1].rows.iter().step_by(if is_overwritten { 2 } else { 1 });
            let records = records.filter(|it| (self.range.0..=self.range.1).contains(&it.scn));
            let records = records.filter(|it| self.container < CONTAINER || it.container == CONTAINER);
            let records = records.filter(|it| is_selected(&mut filter, server, number, it));
            found.extend(records.map(|record| (number, record)));
        }
        if sql.contains("COUNT(*)") {
            return each(row(&[&found.len()])).map(drop);
        }
        if server.returns_scn_order {
            found.sort_by_key(|(_, record)| record.scn);
        }
        found.retain(|(_, record)| server.hidden_sql != Some(&record.sql));
        give(found.into_iter().flat_map(|(thread, record)| self.pieces(server, sql, thread, record)), each)
    }

    /// One record as its CSF pieces.
    fn pieces(&self, server: &Server, query: &str, thread: usize, record: &Record) -> Vec<Result<Row>> {
        let Record { scn, address, xid, code, object_id, rowid, is_undo, operation, .. } = record;
        let is_outdated = |version: u32| object_of(server, record).is_none_or(|object| object.version != version);
        let sql = record.stored.as_ref().filter(|(version, _)| is_outdated(*version)).map_or(&record.sql, |it| &it.1);
        let is_gbk = server.character_set == "ZHS16GBK";
        let bytes = if is_gbk { GBK.encode(sql).0 } else { sql.as_bytes().into() };
        let pieces = if bytes.is_empty() { vec![&bytes[..]] } else { bytes.chunks(PIECE_BYTES).collect() };
        let is_partial = (*is_undo || *code == code::ROLLBACK) && record.start_scn < self.range.0;
        let (sequence, [owner, table]) = (if is_partial { u32::MAX } else { xid.sequence }, names(server, record));
        let piece = |(index, piece): (usize, &&[u8])| {
            let (is_undo, continues) = (u8::from(*is_undo), u8::from(index + 1 < pieces.len()));
            let head = row(&[scn, &"", &thread, address, &xid.segment, &xid.slot, &sequence, code, object_id, &owner]);
            let tail = row(&[&table, rowid, &is_undo, &continues, &0, &"", operation, &piece.len()]);
            let text = match () {
                () if query.contains("UTL_RAW") => vec![Field::Bytes(piece.to_vec()), Field::Null],
                () if is_gbk => vec![Field::Text(GBK.decode(piece).0.replace('\u{fffd}', "?"))],
                () => vec![Field::Text(str::from_utf8(piece).map_err(|_| Error::failed("invalid text"))?.to_owned())],
            };
            Ok(Row([head.0, tail.0, text].into_iter().flatten().collect()))
        };
        pieces.iter().enumerate().map(piece).collect()
    }
}

/// Has SQLite evaluate the WHERE clause that capture really sends, so that the model can't agree with a wrong clause.
fn filter<'a>(sqlite: &'a Connection, condition: &str, binds: &[Bind]) -> CachedStatement<'a> {
    let columns = "? SCN, ? THREAD, ? OPERATION_CODE, ? DATA_OBJ, ? SRC_CON_ID, ? RS_ID, ? OPERATION, ? SEG_OWNER, \
                   ? TABLE_NAME, 0 STATUS, 0 CSF";
    let condition = condition.replace("THREAD#", "THREAD").replace("DATA_OBJ#", "DATA_OBJ");
    let mut filter = sqlite.prepare_cached(&format!("SELECT 1 FROM (SELECT {columns}) WHERE {condition}")).unwrap();
    for (name, bind) in (1..).map(|position| format!(":{position}")).zip(binds) {
        let value = if let Bind::Text(text) = bind { text.clone().into() } else { Value::from(number(bind) as i64) };
        filter.raw_bind_parameter(name.as_str(), value).unwrap();
    }
    filter
}

fn is_selected(filter: &mut CachedStatement, server: &Server, thread: usize, it: &Record) -> bool {
    let numbers = [it.scn, thread as u64, it.code.into(), it.object_id, it.container];
    (1..).zip(numbers).for_each(|(at, number)| filter.raw_bind_parameter(at, number as i64).unwrap());
    let texts = [&it.address, it.operation].into_iter().chain(names(server, it));
    (6..).zip(texts).for_each(|(at, text)| filter.raw_bind_parameter(at, text).unwrap());
    filter.raw_query().next().unwrap().is_some()
}

fn object_of<'a>(server: &'a Server, record: &Record) -> Option<&'a Object> {
    server.database.objects.iter().find(|object| !object.is_dropped && object.ids.contains(&record.object_id))
}

/// The owner and the table. LogMiner knows them only for the objects that the catalog still has.
fn names(server: &Server, record: &Record) -> [&'static str; 2] {
    match record.object_id {
        0 => ["", ""],
        id if server.object_ids.contains(&id) => ["APP", "T"],
        id if (OBJECT_ID + 1..OBJECT_ID + FIXED_TABLES as u64).contains(&id) => {
            ["APP", TABLES[(id - OBJECT_ID) as usize]]
        }
        _ => object_of(server, record).map_or(["UNKNOWN", "OBJ# 0"], |object| ["APP", TABLES[object.table]]),
    }
}
