//! The views and tables that capture reads beside redo.

use std::collections::BTreeMap;

use redoferry_common::Result;
use redoferry_oracle::{Bind, Field, Row};

use crate::ddl::{Object, Storage};
use crate::rows::{FIXED_TABLES, KEYLESS, OBJECT_ID, TABLES};
use crate::server::{Server, number, ora, row};

impl Server {
    /// Each object as `DBA_OBJECTS` has it, under its table's name.
    fn objects(&self) -> Vec<(&'static str, u64, &'static str)> {
        let with_kinds = |name: &'static str, ids: &[u64], others: &'static str| {
            Vec::from_iter(ids.iter().map(|id| (name, *id, if *id == ids[0] { "TABLE" } else { others })))
        };
        let mut objects = with_kinds("T", &self.object_ids, "TABLE PARTITION");
        let fixed = (OBJECT_ID..).zip(&TABLES[..self.database.tables.min(FIXED_TABLES)]).skip(2);
        objects.extend(fixed.map(|(id, name)| (*name, id, "TABLE")));
        for object in self.database.objects.iter().filter(|object| !object.is_dropped) {
            let others = if object.storage == Storage::IndexOrganized { "INDEX" } else { "TABLE PARTITION" };
            objects.extend(with_kinds(TABLES[object.table], &object.ids, others));
        }
        objects
    }

    /// The table of this name, if DDL made it.
    fn made(&self, name: &str) -> Option<&Object> {
        self.database.object(TABLES.iter().position(|table| *table == name)?)
    }

    fn columns_of<'a>(&'a self, name: &str) -> Vec<[&'a str; 2]> {
        let Some(object) = self.made(name) else { return self.columns.clone() };
        let types = ["NUMBER", "CLOB"].into_iter().chain(std::iter::repeat("VARCHAR2"));
        ["ID"].into_iter().chain(object.columns.iter().map(String::as_str)).zip(types).map(<_>::from).collect()
    }

    pub(crate) fn view(&self, sql: &str, binds: &[Bind], container: u64) -> Vec<Row> {
        let database = &self.database;
        let logs = || {
            (1..)
                .zip(&database.threads)
                .flat_map(|(number, thread)| (1..).zip(&thread.logs).map(move |it| (number, thread, it)))
        };
        let has = |words: &str| sql.contains(words);
        let table = if let Some(Bind::Text(Some(name))) = binds.get(1) { name.as_str() } else { "" };
        let objects = || self.objects().into_iter();
        let tables = || objects().filter(|(.., kind)| *kind == "TABLE");
        let visible = || tables().filter(|(name, ..)| !self.ungranted.contains(name));
        let yes_no = |is_on| if is_on { "YES" } else { "NO" };
        match () {
            () if has("WHERE 1 = 0") => Vec::new(),
            () if has("SESSION_USER") => vec![row(&[&"FERRY"])],
            () if has("ALL_POLICIES") => self.filtered.iter().map(|name| row(&[name])).collect(),
            () if has("SESSION_PRIVS") => self.privileges.iter().map(|name| row(&[name])).collect(),
            () if has("V$DATAFILE") => vec![row(&[&self.unrecoverable_scn])],
            () if has("V$PDB_INCARNATION") => {
                let is_meant = |scn: &u64| number(&binds[0]) == 3 && *scn > number(&binds[1]);
                Vec::from_iter(self.pdb_resetlogs_scn.filter(is_meant).map(|scn| row(&[&100, &scn])))
            }
            () if has("LOG_MODE") => vec![row(&[
                &if self.archives_logs { "ARCHIVELOG" } else { "NOARCHIVELOG" },
                &yes_no(self.logs_minimally),
                &yes_no(self.logs_primary_keys),
                &"NO",
                &yes_no(self.forces_logging),
                &7,
                &self.resetlogs_scn,
                &database.scn,
            ])],
            () if has("CURRENT_SCN") => vec![row(&[&7, &self.resetlogs_scn, &database.scn])],
            () if has("'CON_ID'") => vec![row(&[&container])],
            () if has("NLS_DATABASE_PARAMETERS") => vec![row(&[&self.character_set, &"AL16UTF16", &"+00:00"])],
            () if has("GV$TRANSACTION") => {
                vec![row(&[&database
                    .threads
                    .iter()
                    .flat_map(|it| it.open_start_scns())
                    .min()
                    .map_or(String::new(), |scn| scn.to_string())])]
            }
            () if has("V$THREAD") => Vec::from_iter((1..).zip(&database.threads).map(|(number, thread)| {
                let last_redo = if self.last_redo_lies { database.scn } else { thread.last_redo_scn(database.scn) };
                let last_redo = if has("LAST_REDO") { last_redo.to_string() } else { String::new() };
                let checkpoint =
                    thread.logs.iter().flat_map(|log| &log.rows).map(|redo| redo.scn + 1).max().unwrap_or(100);
                row(&[
                    &number,
                    &if thread.is_closed { "CLOSED" } else { "OPEN" },
                    &thread.logs.len(),
                    &100,
                    &checkpoint,
                    &last_redo,
                ])
            })),
            () if has("V$ARCHIVED_LOG") => Vec::from_iter(logs().filter_map(|(number, _, (sequence, log))| {
                let next_scn = log.next_scn.filter(|_| !log.is_purged)?;
                Some(row(&[&number, &sequence, &log.first_scn, &format!("archived/{number}/{sequence}"), &next_scn]))
            })),
            () if has("V$LOG ") => {
                Vec::from_iter(logs().filter(|(_, thread, (sequence, _))| thread.is_online(*sequence)).map(
                    |(number, _, (sequence, log))| {
                        row(&[&number, &sequence, &log.first_scn, &format!("online/{number}/{sequence}")])
                    },
                ))
            }
            () if has("TABLE_NAME FROM DBA_TABLES") => tables().map(|(name, ..)| row(&[&name])).collect(),
            () if has("TABLE_NAME FROM ALL_TABLES") => visible().map(|(name, ..)| row(&[&name])).collect(),
            () if has("ALL_TABLES") => {
                let is_iot =
                    has("IOT_TYPE") && self.made(table).is_some_and(|it| it.storage == Storage::IndexOrganized);
                visible()
                    .filter(|(name, ..)| *name == table)
                    .map(|_| row(&[&if is_iot { "IOT" } else { "" }]))
                    .collect()
            }
            () if has("ALL_TAB_COLS") => {
                Vec::from_iter((1..).zip(self.columns_of(table)).map(|(place, [name, column_type])| {
                    row(&[&name, &column_type, &4000, &"", &"", &"", &"B", &"Y", &place, &"NO", &"YES", &"NO"])
                }))
            }
            () if has("R_CONSTRAINT_NAME") => Vec::new(),
            () if has("COUNT(*)") => vec![row(&[&self.rows.len()])],
            () if has("ALL_CONSTRAINTS") && table == KEYLESS => Vec::new(),
            () if has("ALL_CONSTRAINTS") => vec![row(&[&"PK", &"ID"])],
            () if has("ALL_INDEXES") || has("ALL_LOG_GROUPS") => Vec::new(),
            () if has("DBA_OBJECTS") => {
                let is_meant = |kind: &str| match kind {
                    "INDEX" => has("DBA_INDEXES"),
                    _ => sql.contains(&format!("'{kind}'")),
                };
                objects()
                    .filter(|(.., kind)| is_meant(kind))
                    .map(|(name, id, kind)| row(&[&name, &id, &kind]))
                    .collect()
            }
            () => panic!("the model doesn't know `{sql}`"),
        }
    }

    /// A scan of a key range, or the reading of one row.
    pub(crate) fn flashback(&mut self, sql: &str, binds: &[Bind]) -> Result<Vec<Row>> {
        if !sql.contains("WHERE 1 = 1") && !self.table_rows.is_empty() {
            let fields = |texts: &Vec<&str>| Row(texts.iter().map(|it| Field::Text(it.to_string())).collect());
            return Ok(self.table_rows.iter().map(fields).collect());
        }
        self.scan_error.map_or(Ok(()), |code| Err(ora(code)))?;
        let bound = |before: &str| {
            let place: usize = sql.split_once(before)?.1.split([')', ' ']).next()?.parse().ok()?;
            match &binds[place - 1] {
                Bind::Text(Some(text)) => text.parse().ok(),
                other => Some(number(other)),
            }
        };
        let (selected, source) = sql.rsplit_once(r#" FROM "APP".""#).unwrap();
        let table = TABLES.iter().position(|name| source.starts_with(&format!("{name}\""))).unwrap();
        let (scn, object) = (bound("AS OF SCN :").unwrap(), self.database.object(table));
        match object {
            _ if self.ungranted.contains(&TABLES[table]) => return Err(ora(942)),
            None if table >= FIXED_TABLES => return Err(ora(942)),
            Some(object) if scn <= object.changed_scn => return Err(ora(1466)),
            _ => {}
        }
        let columns = object.map_or(vec!["V".to_owned()], |object| object.columns.clone());
        let mut rows = self.database.rows_as_of(table, scn);
        let only = bound(" = TO_NUMBER(:");
        let first = only.or(bound("> TO_NUMBER(:").map(|after| after + 1)).or(bound(">= TO_NUMBER(:")).unwrap_or(0);
        let range = first..=only.or(bound("<= TO_NUMBER(:")).unwrap_or(u64::MAX);
        let most = bound("ROWNUM <= :").unwrap_or(u64::MAX) as usize;
        rows.extend(self.rows.range(first..).take(most).map(|(id, text)| (*id, text)));
        let fields = |(id, text): (u64, &String)| {
            let is_filled = |column: &str| column == "V" || column[1..2] == text[..1];
            let value = |column: &str| if is_filled(column) { Field::Text(text.clone()) } else { Field::Null };
            let values = columns.iter().map(|column| (column.as_str(), value(column)));
            let all = [("ID", Field::Text(id.to_string()))].into_iter().chain(values);
            let by_place: BTreeMap<_, _> =
                all.filter_map(|(name, field)| Some((selected.find(&format!("\"{name}\""))?, field))).collect();
            Row(by_place.into_values().collect())
        };
        Ok(rows.into_iter().filter(|(id, _)| range.contains(id)).take(most).map(fields).collect())
    }
}
