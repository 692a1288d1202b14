//! Ways to damage a queue file.

use std::fs;

use rusqlite::Connection;

use super::workload::Workload;
use super::{Node, eventually};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Damage {
    Emptied,
    Halved,
    HeaderOverwritten,
    /// A bit in this column of the last row of this table.
    Flipped(&'static str, &'static str),
}

impl Damage {
    /// Ends the node's processes first.
    pub(crate) fn strike(self, node: &mut Node, file: &str) {
        node.end_all();
        let path = node.path("state").join(file);
        let connection = Connection::open(&path).unwrap();
        if let Self::Flipped(table, column) = self {
            flip(&connection, table, column);
        }
        // As the last to close, it leaves nothing in the WAL.
        connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").and(connection.close().map_err(|it| it.1)).unwrap();
        let mut bytes = fs::read(&path).unwrap();
        match self {
            Self::Emptied => bytes.clear(),
            Self::Halved => bytes.truncate(bytes.len() / 2),
            Self::HeaderOverwritten => bytes[..100].fill(0x55),
            Self::Flipped(..) => {}
        }
        fs::write(&path, bytes).unwrap();
    }
}

fn flip(connection: &Connection, table: &str, column: &str) {
    use rusqlite::types::Value;
    let row = format!("rowid = (SELECT max(rowid) FROM {table})");
    let query = format!("SELECT {column} FROM {table} WHERE {row}");
    let flipped = match connection.query_one(&query, [], |row| row.get(0)).unwrap() {
        // Its lowest set bit, since a position that falls back is the harder one to notice.
        Value::Integer(number @ 1..) => Value::Integer(number & (number - 1)),
        Value::Blob(mut bytes) => {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            Value::Blob(bytes)
        }
        Value::Text(text) => Value::Text(text[..1].to_uppercase() + &text[1..]),
        other => panic!("{table}.{column} is {other:?}"),
    };
    connection.execute(&format!("UPDATE {table} SET {column} = ? WHERE {row}"), [flipped]).unwrap();
}

/// Has capture put new batches and a journal segment into the outbox.
pub(crate) fn fill_outbox(hq: &Node, workload: &Workload) {
    workload.write(20);
    let (scn, outbox) = (workload.leave_open(), hq.outbox());
    eventually(|| match redoferry_capture::progress(&outbox).unwrap() {
        Some(progress) if progress.scn.0 >= scn => Ok(()),
        _ => Err("capture is behind".to_owned()),
    });
}

/// Both the log and `redoferry status` name the file and the advice. Then that is followed.
#[track_caller]
pub(crate) fn await_complaint_and_remove(node: &mut Node, file: &str) {
    let parts = [file, "see \"A damaged queue\" in docs/guides/runbook.md"];
    node.await_log(&parts);
    eventually(|| {
        let status = node.run(&["status"]);
        let said = status.stdout + &status.stderr;
        (status.code == Some(1) && parts.iter().all(|part| said.contains(part))).then_some(()).ok_or(said)
    });
    assert!(!node.log().contains("panicked"));
    node.end_all();
    remove_starting_with(node, "state", file);
}

pub(crate) fn remove_starting_with(node: &Node, folder: &str, start: &str) {
    let files = node.path(folder).read_dir().unwrap().map(Result::unwrap);
    files
        .filter(|it| it.file_name().to_string_lossy().starts_with(start))
        .for_each(|it| fs::remove_file(it.path()).unwrap());
}
