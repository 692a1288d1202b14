//! Exports for an origin to read.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use redoferry_sim::SimulatedSource;
use serde_json::{Value, json};

use super::workload::{Source, TABLES};
use super::{Node, await_value};

/// A capture that starts again reads its file from the top.
const ROWS_A_FILE: u64 = 2000;
const START: u8 = 6;
const INSERT: u8 = 1;
const COMMIT: u8 = 7;
const ROLLBACK: u8 = 36;

/// A simulated source that has written a few hundred rows into `folder`.
pub(crate) fn simulate(folder: &Path) -> SimulatedSource {
    let mut source = SimulatedSource::create(folder, 1).unwrap();
    source.advance(300).unwrap();
    source
}

/// For each table of the source, a query and the rows that it must give at a SQLite target. APP.STOCK is the first.
pub(crate) fn expected_rows(source: &SimulatedSource) -> Vec<(String, Vec<String>)> {
    let line =
        |row: &Vec<Option<String>>| Vec::from_iter(row.iter().map(|it| it.as_deref().unwrap_or("NULL"))).join(" ");
    let query = |table| format!("SELECT * FROM \"{table}\" ORDER BY ID");
    let tables = source.committed_tables().into_iter();
    Vec::from_iter(tables.map(|table| (query(table.name), Vec::from_iter(table.rows.iter().map(line)))))
}

#[track_caller]
pub(crate) fn await_stock(source: &SimulatedSource, destination: &Node) {
    let (query, rows) = expected_rows(source).remove(0);
    await_value(rows, || destination.sqlite_rows(&query));
}

/// Writes `tables.json`. Each table belongs to APP, and is given as `NAME (COLUMN TYPE [PRIMARY KEY], ...)`.
pub(crate) fn write_tables(folder: &Path, tables: &[&str]) {
    let describe = |table: &&str| {
        let (name, columns) = table.strip_suffix(')').unwrap().split_once(" (").unwrap();
        let columns = Vec::from_iter(columns.split(", ").map(|column| Vec::from_iter(column.split(' '))));
        let key = Vec::from_iter(columns.iter().filter(|words| words.contains(&"KEY")).map(|words| words[0]));
        let columns = Vec::from_iter(columns.iter().map(|words| json!({ "name": words[0], "type": words[1] })));
        json!({ "owner": "APP", "name": name, "columns": columns, "key": key })
    };
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("tables.json"), Value::from_iter(tables.iter().map(describe)).to_string()).unwrap();
}

/// Writes an export of APP.STOCK, with one transaction for each of `inserts`, like `(ID) values ('1')`.
pub(crate) fn write_stock(folder: &Path, columns: &str, inserts: impl IntoIterator<Item = String>) {
    write_tables(folder, &[&format!("STOCK ({columns})")]);
    let transaction = |(number, insert): (usize, String)| {
        let insert = format!("insert into \"APP\".\"STOCK\"{insert}");
        [(0, START, "set transaction read write"), (1, INSERT, &insert), (2, COMMIT, "commit")].map(
            |(at, code, sql)| {
                let row = json!({
                    "SCN": 3 * number + at, "XID": format!("01000100{number:08X}"), "OPERATION_CODE": code,
                    "SEG_OWNER": "APP", "TABLE_NAME": "STOCK", "SQL_REDO": sql,
                });
                format!("{row}\n")
            },
        )
    };
    fs::write(folder.join("0001.jsonl"), String::from_iter((1..).zip(inserts).flat_map(transaction))).unwrap();
}

/// A workload's statements, written as they are made.
pub(crate) struct GrowingExport {
    folder: PathBuf,
    scn: u64,
    xids: [Option<String>; 2],
}

impl GrowingExport {
    pub(crate) fn create(folder: PathBuf) -> Self {
        write_tables(&folder, &TABLES);
        Self { folder, scn: 0, xids: Default::default() }
    }

    fn log(&mut self, session: usize, code: u8, mut row: Value) {
        self.scn += 1;
        (row["SCN"], row["XID"], row["OPERATION_CODE"]) = (json!(self.scn), json!(self.xids[session]), json!(code));
        let path = self.folder.join(format!("{:06}.jsonl", self.scn / ROWS_A_FILE));
        File::options().create(true).append(true).open(path).unwrap().write_all(format!("{row}\n").as_bytes()).unwrap();
    }
}

impl Source for GrowingExport {
    fn run(&mut self, session: usize, table: &str, row: u64, statement: &str) {
        if self.xids[session].is_none() {
            self.xids[session] = Some(format!("{:02X}000100{:08X}", session + 1, (self.scn as u32 + 1).swap_bytes()));
            self.log(session, START, json!({}));
        }
        let code = (1..).zip(["insert", "delete", "update"]).find(|(_, verb)| statement.starts_with(verb)).unwrap().0;
        let (rowid, sql) = (format!("AAASi{}AAE{row:09}", &table[..1]), statement.replace('#', "\"APP\""));
        self.log(session, code, json!({ "SEG_OWNER": "APP", "TABLE_NAME": table, "ROW_ID": rowid, "SQL_REDO": sql }));
    }

    fn end(&mut self, session: usize, commits: bool) {
        self.log(session, if commits { COMMIT } else { ROLLBACK }, json!({}));
        self.xids[session] = None;
    }

    fn scn(&mut self) -> u64 {
        self.scn
    }
}
