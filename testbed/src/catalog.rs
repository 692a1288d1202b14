//! The views and tables that capture reads beside redo.

use redoferry_common::Result;
use redoferry_oracle::{Bind, Field, Row};

use crate::rows::{KEYLESS, OBJECT_ID, TABLES};
use crate::server::{Server, number, ora, row};

impl Server {
    pub(crate) fn view(&self, sql: &str, binds: &[Bind], container: u64) -> Vec<Row> {
        let database = &self.database;
        let logs = || {
            (1..)
                .zip(&database.threads)
                .flat_map(|(number, thread)| (1..).zip(&thread.logs).map(move |it| (number, thread, it)))
        };
        let has = |words: &str| sql.contains(words);
        match () {
            () if has("LOG_MODE") => vec![row(&[
                &if self.archives_logs { "ARCHIVELOG" } else { "NOARCHIVELOG" },
                &"YES",
                &"YES",
                &"NO",
                &if self.forces_logging { "YES" } else { "NO" },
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
            () if has("ALL_TABLES") => vec![row(&[&""])],
            () if has("ALL_TAB_COLS") => Vec::from_iter((1..).zip(&self.columns).map(|(place, [name, of_type])| {
                row(&[name, of_type, &4000, &"", &"", &"", &"B", &"Y", &place, &"NO", &"YES", &"NO"])
            })),
            () if has("R_CONSTRAINT_NAME") => Vec::new(),
            () if has("COUNT(*)") => vec![row(&[&self.rows.len()])],
            () if has("ALL_CONSTRAINTS") && matches!(&binds[1], Bind::Text(Some(name)) if name == KEYLESS) => {
                Vec::new()
            }
            () if has("ALL_CONSTRAINTS") => vec![row(&[&"PK", &"ID"])],
            () if has("ALL_INDEXES") || has("ALL_LOG_GROUPS") => Vec::new(),
            () if has("ALL_OBJECTS") => {
                let kind = |id| if id == OBJECT_ID { "TABLE" } else { "TABLE PARTITION" };
                let others = (OBJECT_ID..).zip(&TABLES[..database.tables]).skip(2);
                let of_first = self.object_ids.iter().map(|id| row(&[&"T", id, &kind(*id)]));
                of_first.chain(others.map(|(id, name)| row(&[name, &id, &"TABLE"]))).collect()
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
        let mut rows = self.database.rows_as_of(table, bound("AS OF SCN :").unwrap());
        let only = bound(" = TO_NUMBER(:");
        let first = only.or(bound("> TO_NUMBER(:").map(|after| after + 1)).or(bound(">= TO_NUMBER(:")).unwrap_or(0);
        let range = first..=only.or(bound("<= TO_NUMBER(:")).unwrap_or(u64::MAX);
        let most = bound("ROWNUM <= :").unwrap_or(u64::MAX) as usize;
        rows.extend(self.rows.range(first..).take(most).map(|(id, text)| (*id, text)));
        let fields = |(id, text): (u64, &String)| {
            let wanted = [("\"ID\"", id.to_string()), ("\"V\"", text.clone())];
            Row(wanted.into_iter().filter(|(name, _)| selected.contains(name)).map(|it| Field::Text(it.1)).collect())
        };
        Ok(rows.into_iter().filter(|(id, _)| range.contains(id)).take(most).map(fields).collect())
    }
}
