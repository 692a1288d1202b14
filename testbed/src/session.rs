//! A [`Session`] that answers capture's statements from the model.

use std::sync::{Arc, Mutex, MutexGuard};

use redoferry_common::{Error, Result, Shutdown};
use redoferry_oracle::{Bind, Flow, Row, Session, Version};

use crate::catalog;
use crate::mining::LogMiner;
use crate::server::{Server, give, ora};

/// The columns that older releases lack, each with the release that brought it.
const NEWER_COLUMNS: [(&[&str], u32); 2] = [
    (&["CON_ID", "IDENTITY_COLUMN", "USER_GENERATED"], 12),
    (&["LAST_REDO_CHANGE#", "(START_SCN)", "l.NEXT_CHANGE#"], 11),
];

/// One server, shared by a test and its sessions.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<Server>>);

impl Shared {
    pub fn new(seed: u64, threads: usize) -> Self {
        Self(Arc::new(Mutex::new(Server::new(seed, threads))))
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.0.lock().unwrap()
    }

    pub fn connect(&self, container: u64) -> Box<dyn Session> {
        Box::new(Connection { shared: self.clone(), miner: LogMiner::new(container) })
    }

    /// Lets the applications work a little, and then accepts or refuses the statement.
    fn receive(&self, sql: &str) -> Result<MutexGuard<'_, Server>> {
        let (mut server, has_any) = (self.server(), |words: &[&str]| words.iter().any(|word| sql.contains(word)));
        server.statements.push(sql.to_owned());
        // The applications' steps are few, and no change of rows can race with these views.
        if !has_any(&["DBA_", "ALL_", "V$DATAFILE"]) {
            server.database.let_time_pass();
        }
        let breaks_one_in = server.breaks_one_in;
        if NEWER_COLUMNS.iter().any(|(columns, since)| server.version.major < *since && has_any(columns)) {
            Err(ora(904))
        } else if server.ungranted.iter().any(|view| sql.contains(&format!("FROM {view} "))) {
            Err(ora(942))
        } else if server.database.rng.u32(..breaks_one_in) == 0 {
            Err(Error::transient("ORA-03113").with_ora(3113))
        } else {
            Ok(server)
        }
    }
}

struct Connection {
    shared: Shared,
    miner: LogMiner,
}

impl Session for Connection {
    fn version(&self) -> Version {
        self.shared.server().version
    }

    fn execute(&mut self, sql: &str, binds: &[Bind]) -> Result<u64> {
        self.miner.execute(&*self.shared.receive(sql)?, sql, binds)?;
        Ok(0)
    }

    fn execute_many(&mut self, sql: &str, _: &[Vec<Bind>]) -> Result<u64> {
        panic!("capture writes nothing to the source: `{sql}`")
    }

    fn query(&mut self, sql: &str, binds: &[Bind], each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        let mut server = self.shared.receive(sql)?;
        if !sql.contains("V$LOGMNR_CONTENTS") {
            let rows = match sql.contains("AS OF SCN") {
                true => catalog::flashback(&mut server, sql, binds)?,
                false => catalog::view(&server, sql, binds, self.miner.container),
            };
            drop(server);
            return give(rows.into_iter().map(Ok), each);
        }
        let records = self.miner.records_to_decode(&server);
        server.decoded_records += records;
        let (time, call_timeout) = (server.mining_time.0 + server.mining_time.1 * records as u32, server.call_timeout);
        let outcome =
            if time > call_timeout { Err(ora(3156)) } else { self.miner.query(&mut server, sql, binds, each) };
        drop(server);
        if !time.is_zero() {
            Shutdown::default().wait(time.min(call_timeout));
        }
        outcome
    }

    fn commit(&mut self) -> Result<()> {
        panic!("capture writes nothing to the source")
    }

    fn rollback(&mut self) -> Result<()> {
        Ok(())
    }
}
