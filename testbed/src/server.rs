//! A [`Session`] over the model, and the settings by which a test makes it misbehave.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use redoferry_common::{Error, Result};
use redoferry_oracle::{Bind, Field, Flow, Row, Session, Version};

use crate::redo::Database;
use crate::rows::OBJECT_ID;

pub struct Server {
    pub database: Database,
    pub version: Version,
    /// 0 outside a CDB, 1 in its root, and 3 in the tables' container.
    pub container: u64,
    pub character_set: &'static str,
    pub archives_logs: bool,
    pub forces_logging: bool,
    pub logs_minimally: bool,
    pub logs_primary_keys: bool,
    /// The last change that wrote no redo.
    pub unrecoverable_scn: u64,
    pub resetlogs_scn: u64,
    /// Where the tables' container was last opened with RESETLOGS.
    pub pdb_resetlogs_scn: Option<u64>,
    /// The tables and views on which the login has no grant.
    pub ungranted: Vec<&'static str>,
    /// The tables that have a Virtual Private Database policy, and the login's system privileges.
    pub filtered: Vec<&'static str>,
    pub privileges: Vec<&'static str>,
    pub returns_scn_order: bool,
    /// One call in this many loses the connection.
    pub breaks_one_in: u32,
    /// Takes the late-redo clause out of every query.
    pub ignores_marks: bool,
    pub last_redo_lies: bool,
    /// Fetches never return the row with this text, though counts do.
    pub hidden_sql: Option<&'static str>,
    /// Rows of `DBA_OBJECTS` for `T`, its own first, and of `ALL_TAB_COLS`.
    pub object_ids: Vec<u64>,
    pub columns: Vec<[&'static str; 2]>,
    /// What a flashback query for one row finds, in place of the history.
    pub table_rows: Vec<Vec<&'static str>>,
    /// What a scan finds beside the history, unless it fails with this code.
    pub rows: BTreeMap<u64, String>,
    pub scan_error: Option<u32>,
    pub statements: Vec<String>,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<Server>>);

impl Shared {
    pub fn new(seed: u64, threads: usize) -> Self {
        Self(Arc::new(Mutex::new(Server {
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
        })))
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.0.lock().unwrap()
    }

    pub fn connect(&self, container: u64) -> Box<dyn Session> {
        Box::new(Connection { shared: self.clone(), container, added: Vec::new(), range: (0, 0) })
    }
}

pub(crate) struct Connection {
    shared: Shared,
    pub container: u64,
    /// Thread, sequence, and whether it is the online copy.
    pub added: Vec<(usize, usize, bool)>,
    pub range: (u64, u64),
}

pub(crate) fn row(fields: &[&dyn ToString]) -> Row {
    Row(fields
        .iter()
        .map(|field| field.to_string())
        .map(|text| if text.is_empty() { Field::Null } else { Field::Text(text) })
        .collect())
}

pub(crate) fn ora(code: u32) -> Error {
    redoferry_oracle::ora_error(code, &format!("ORA-{code:05}"))
}

pub(crate) fn number(bind: &Bind) -> u64 {
    if let Bind::Integer(number) = bind { *number } else { panic!("{bind:?} is no number") }
}

impl Server {
    fn call(&mut self, sql: &str) -> Result<()> {
        self.statements.push(sql.to_owned());
        // The applications' steps are few, and no change of rows can race with these views.
        if !["DBA_", "ALL_", "V$DATAFILE"].iter().any(|view| sql.contains(view)) {
            self.database.let_time_pass();
        }
        let newer = [
            ("CON_ID", 12),
            ("IDENTITY_COLUMN", 12),
            ("USER_GENERATED", 12),
            ("LAST_REDO_CHANGE#", 11),
            ("(START_SCN)", 11),
            ("l.NEXT_CHANGE#", 11),
        ];
        if newer.iter().any(|(column, since)| sql.contains(column) && self.version.major < *since) {
            return Err(ora(904));
        }
        if self.ungranted.iter().any(|view| sql.contains(&format!("FROM {view} "))) {
            return Err(ora(942));
        }
        if self.database.rng.u32(..self.breaks_one_in) == 0 {
            Err(Error::transient("ORA-03113").with_ora(3113))
        } else {
            Ok(())
        }
    }
}

impl Session for Connection {
    fn version(&self) -> Version {
        self.shared.server().version
    }

    fn execute(&mut self, sql: &str, binds: &[Bind]) -> Result<u64> {
        let mut server = self.shared.server();
        server.call(sql)?;
        match binds {
            [Bind::Text(Some(_))] if self.container == 3 => return Err(ora(65040)),
            [Bind::Text(Some(path))] => {
                let [place, thread, sequence] = path.split('/').collect::<Vec<_>>()[..] else { panic!("{path}") };
                let (thread, sequence): (usize, usize) = (thread.parse().unwrap(), sequence.parse().unwrap());
                if place == "archived" && server.database.threads[thread - 1].logs[sequence - 1].is_lost {
                    return Err(ora(1284));
                }
                self.added.retain(|_| !sql.contains("DBMS_LOGMNR.NEW"));
                self.added.push((thread, sequence, place == "online"));
            }
            [start, end] if number(start) >= number(end) => return Err(ora(1281)),
            [start, end] => self.range = (number(start), number(end)),
            _ => panic!("the model doesn't know `{sql}`"),
        }
        if self.container == 3 {
            let threads = (1..).zip(&server.database.threads);
            self.added = threads
                .flat_map(|(number, thread)| (1..=thread.logs.len()).map(move |sequence| (number, sequence, false)))
                .collect();
        }
        Ok(0)
    }

    fn execute_many(&mut self, sql: &str, _: &[Vec<Bind>]) -> Result<u64> {
        panic!("capture writes nothing to the source: `{sql}`")
    }

    fn query(&mut self, sql: &str, binds: &[Bind], each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        let mut server = self.shared.server();
        server.call(sql)?;
        let rows = if sql.contains("V$LOGMNR_CONTENTS") {
            self.mine(&mut server, sql, binds)?
        } else if sql.contains("AS OF SCN") {
            server.flashback(sql, binds)?
        } else {
            server.view(sql, binds, self.container)
        };
        drop(server);
        for row in rows {
            if each(row)? == Flow::Stop {
                break;
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        panic!("capture writes nothing to the source")
    }

    fn rollback(&mut self) -> Result<()> {
        Ok(())
    }
}
