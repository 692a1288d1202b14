//! LogMiner over the model's logs, with its silent faults.

use redoferry_common::{Error, Result};
use redoferry_oracle::{Bind, Field, Row};

use crate::condition::{Condition, Datum};
use crate::ddl::Object;
use crate::redo::{Redo, code};
use crate::rows::{FIXED_TABLES, OBJECT_ID, TABLES};
use crate::server::{Connection, Server, ora, row};

impl Server {
    fn object_of(&self, redo: &Redo) -> Option<&Object> {
        self.database.objects.iter().find(|object| !object.is_dropped && object.ids.contains(&redo.object_id))
    }

    /// The table's name, for the objects that the catalog still has.
    fn names(&self, redo: &Redo) -> [&'static str; 2] {
        match redo.object_id {
            0 => ["", ""],
            id if self.object_ids.contains(&id) => ["APP", "T"],
            id if (OBJECT_ID + 1..OBJECT_ID + FIXED_TABLES as u64).contains(&id) => {
                ["APP", TABLES[(id - OBJECT_ID) as usize]]
            }
            _ => self.object_of(redo).map_or(["UNKNOWN", "OBJ# 0"], |object| ["APP", TABLES[object.table]]),
        }
    }

    /// One record as its CSF pieces.
    fn pieces(&self, thread: usize, redo: &Redo, start_scn: u64, as_bytes: bool) -> Result<Vec<Row>> {
        let is_outdated = |version: u32| self.object_of(redo).is_none_or(|object| object.version != version);
        let sql = redo.stored.as_ref().filter(|(version, _)| is_outdated(*version)).map_or(&redo.sql, |(_, sql)| sql);
        let bytes =
            if self.character_set == "ZHS16GBK" { encoding_rs::GBK.encode(sql).0 } else { sql.as_bytes().into() };
        let pieces: Vec<_> = if bytes.is_empty() { vec![&bytes[..]] } else { bytes.chunks(1001).collect() };
        let is_partial = (redo.is_undo || redo.code == code::ROLLBACK) && redo.start_scn < start_scn;
        let (sequence, [owner, table]) = (if is_partial { u32::MAX } else { redo.xid.sequence }, self.names(redo));
        let piece = |(index, piece): (usize, &&[u8])| {
            let (is_undo, continues) = (u8::from(redo.is_undo), u8::from(index + 1 < pieces.len()));
            let mut found = row(&[
                &redo.scn,
                &"",
                &thread,
                &redo.address,
                &redo.xid.segment,
                &redo.xid.slot,
                &sequence,
                &redo.code,
                &redo.object_id,
                &owner,
                &table,
                &redo.rowid,
                &is_undo,
                &continues,
                &0,
                &"",
                &redo.operation,
                &piece.len(),
            ]);
            match as_bytes {
                true => found.0.extend([Field::Bytes(piece.to_vec()), Field::Null]),
                false if self.character_set == "ZHS16GBK" => {
                    found.0.push(Field::Text(encoding_rs::GBK.decode(piece).0.replace('\u{fffd}', "?")))
                }
                false => found
                    .0
                    .push(Field::Text(String::from_utf8(piece.to_vec()).map_err(|_| Error::failed("invalid text"))?)),
            }
            Ok(found)
        };
        pieces.iter().enumerate().map(piece).collect()
    }
}

impl Connection {
    pub(crate) fn mine(&self, server: &mut Server, sql: &str, binds: &[Bind]) -> Result<Vec<Row>> {
        let text = sql.split_once(" WHERE ").unwrap().1;
        let text =
            if server.ignores_marks { text.replace("AND RS_ID >", "AND SCN = 0 AND RS_ID >") } else { text.to_owned() };
        let condition = Condition::parse(&text, binds);
        let mut found = Vec::new();
        for &(number, sequence, is_online) in &self.added {
            let thread = &server.database.threads[number - 1];
            let is_overwritten = is_online && !thread.is_online(sequence);
            if is_overwritten && server.database.rng.bool() {
                return Err(ora(310));
            }
            for redo in thread.logs[sequence - 1].rows.iter().step_by(if is_overwritten { 2 } else { 1 }) {
                let column = |name: &str| match name {
                    "SCN" => Datum::Number(redo.scn),
                    "THREAD#" => Datum::Number(number as u64),
                    "RS_ID" => Datum::Text(redo.address.clone()),
                    "OPERATION_CODE" => Datum::Number(redo.code.into()),
                    "OPERATION" => Datum::Text(redo.operation.to_owned()),
                    "DATA_OBJ#" => Datum::Number(redo.object_id),
                    "SRC_CON_ID" => Datum::Number(redo.container),
                    "SEG_OWNER" | "TABLE_NAME" => {
                        Datum::Text(server.names(redo)[usize::from(name == "TABLE_NAME")].to_owned())
                    }
                    "STATUS" | "CSF" => Datum::Number(0),
                    _ => panic!("the model has no column {name}"),
                };
                let is_visible =
                    (self.range.0..=self.range.1).contains(&redo.scn) && (self.container < 3 || redo.container == 3);
                found.extend((is_visible && condition.holds(&column)).then_some((number, redo)));
            }
        }
        if sql.contains("COUNT(*)") {
            return Ok(vec![row(&[&found.len()])]);
        }
        if server.returns_scn_order {
            found.sort_by_key(|(_, redo)| redo.scn);
        }
        found.retain(|(_, redo)| server.hidden_sql != Some(&redo.sql));
        let pieces =
            found.into_iter().map(|(thread, redo)| server.pieces(thread, redo, self.range.0, sql.contains("UTL_RAW")));
        Ok(pieces.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}
