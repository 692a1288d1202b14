//! LogMiner in the suite: live on the model of a database, and from an export.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redoferry_capture::source::Source;
use redoferry_common::Xid;
use redoferry_common::config::Config;
use redoferry_logminer::LogMinerSource;
use redoferry_sim::{Record, code};
use redoferry_testbed::{OBJECT_ID, Shared};

use crate::rig::{Database, Statement};

/// Each session has its own undo slot, and the SCN at which its transaction began is its sequence number.
fn record(starts: &mut [u64; 4], scn: u64, session: u16, statement: Statement) -> Record {
    let record = match statement {
        Statement::Begin => Record::new(code::START, 0, ""),
        Statement::Insert(id) => {
            Record::new(code::INSERT, OBJECT_ID, format!("insert into T(ID,V) values ('{id}','v')"))
        }
        Statement::Delete(id) => Record::new(code::DELETE, OBJECT_ID, format!("delete from T where ID = '{id}'")),
        Statement::Truncate => Record::new(code::DDL, OBJECT_ID, "truncate table t"),
        Statement::RemoveRowsUnlogged => Record::new(code::DDL, OBJECT_ID, "alter table t truncate partition a"),
        Statement::Commit => Record::new(code::COMMIT, 0, ""),
        Statement::Rollback => Record::new(code::ROLLBACK, 0, ""),
    };
    let start = &mut starts[usize::from(session)];
    *start = if record.code == code::START { scn } else { *start };
    let (xid, rowid) = (Xid { segment: 1, slot: session, sequence: *start as u32 }, format!("AAASncAAMB{scn:08}"));
    Record { scn, start_scn: *start, xid, rowid, container: 3, ..record }
}

pub(crate) struct Live(Shared, [u64; 4]);

impl Database for Live {
    fn create(_: &Path) -> Self {
        Self(Shared::new(0, 1), [0; 4])
    }

    fn open(&self, config: &Arc<Config>) -> Box<dyn Source> {
        let shared = self.0.clone();
        Box::new(LogMinerSource::with_sessions(move || Ok(shared.connect(0)), None, config).unwrap())
    }

    fn run(&mut self, session: u16, statement: Statement) {
        let server = &mut *self.0.server();
        if let Statement::Insert(id) = statement {
            server.rows.insert(id, "v".to_owned());
        }
        server.database.scn += 2;
        server.database.threads[0].buffer.push(record(&mut self.1, server.database.scn - 1, session, statement));
        server.database.write_buffers();
    }
}

pub(crate) struct Export {
    folder: PathBuf,
    file: File,
    scn: u64,
    starts: [u64; 4],
}

impl Database for Export {
    fn create(folder: &Path) -> Self {
        let tables = r#"[{"owner": "APP", "name": "T", "key": ["ID"],
            "columns": [{"name": "ID", "type": "NUMBER"}, {"name": "V", "type": "VARCHAR2(9)"}]}]"#;
        let folder = folder.join("export");
        fs::create_dir(&folder).and_then(|()| fs::write(folder.join("tables.json"), tables)).unwrap();
        Self { file: File::create(folder.join("1.jsonl")).unwrap(), folder, scn: 0, starts: [0; 4] }
    }

    fn open(&self, config: &Arc<Config>) -> Box<dyn Source> {
        Box::new(LogMinerSource::export(&self.folder, config).unwrap())
    }

    fn run(&mut self, session: u16, statement: Statement) {
        self.scn += 1;
        let Record { scn, xid, code, rowid, sql, .. } = record(&mut self.starts, self.scn, session, statement);
        let xid = format!("0100{:04X}{:08X}", xid.slot.swap_bytes(), xid.sequence.swap_bytes());
        let place =
            format!(r#""SCN": {scn}, "XID": "{xid}", "SEG_OWNER": "APP", "TABLE_NAME": "T", "ROW_ID": "{rowid}""#);
        let line = format!("{{{place}, \"OPERATION_CODE\": {code}, \"SQL_REDO\": \"{sql}\"}}\n");
        self.file.write_all(line.as_bytes()).unwrap();
    }
}
