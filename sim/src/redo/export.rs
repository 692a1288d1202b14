//! Writes a source's redo as a growing export folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use redoferry_common::{Context, Result, Xid};
use serde_json::json;

use super::record::{Record, code};
use super::source::Source;
use super::table::{OWNER, Table, date_text};

pub struct Export {
    folder: PathBuf,
    /// Redo goes to the file with this number, at first `0001.jsonl`.
    pub file_number: u64,
}

impl Export {
    /// Writes `tables.json`, and an empty file for redo.
    pub fn create(folder: &Path, source: &Source) -> Result<Self> {
        let describe = |Table { name, columns, key_length }: &Table| {
            let key = Vec::from_iter(columns[..*key_length].iter().map(|[name, _]| name));
            let columns = Vec::from_iter(columns.iter().map(|[name, kind]| json!({ "name": name, "type": kind })));
            json!({ "owner": OWNER, "name": name, "columns": columns, "key": key })
        };
        let tables = serde_json::Value::from_iter(source.tables.iter().map(describe));
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(folder.join("tables.json"), tables.to_string()))
            .and_then(|()| fs::write(folder.join("0001.jsonl"), ""))
            .context(|| format!("cannot start an export in {}", folder.display()))?;
        Ok(Self { folder: folder.to_owned(), file_number: 1 })
    }

    /// Takes the redo that the source has logged since the last call.
    pub fn append(&self, source: &mut Source) -> Result<()> {
        let lines = String::from_iter(source.redo.drain(..).map(|record| line(record, &source.tables)));
        let path = self.folder.join(format!("{:04}.jsonl", self.file_number));
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .context(|| format!("cannot write {}", path.display()))
    }
}

fn line(record: Record, tables: &[Table]) -> String {
    let Xid { segment, slot, sequence } = record.xid;
    let table = (record.object_id as usize).checked_sub(1).map(|index| &tables[index].name);
    let operation = if record.code == code::START { "start" } else { record.sql.split(' ').next().unwrap_or("") };
    let row = json!({
        "SCN": record.scn, "TIMESTAMP": date_text(record.unix_millis / 1000 * 1000),
        "XID": format!("{:04X}{:04X}{:08X}", segment.swap_bytes(), slot.swap_bytes(), sequence.swap_bytes()),
        "OPERATION": operation.to_uppercase(), "OPERATION_CODE": record.code,
        "SEG_OWNER": table.map(|_| OWNER), "TABLE_NAME": table, "ROW_ID": record.rowid,
        "ROLLBACK": u8::from(record.is_undo), "CSF": 0, "STATUS": 0, "SQL_REDO": record.sql,
    });
    format!("{row}\n")
}
