//! PostgreSQL in the suite: a real server, with a session for each of the suite's.

use std::path::Path;
use std::sync::Arc;

use redoferry_capture::source::Source;
use redoferry_common::config::Config;
use redoferry_postgres::source::PostgresSource;
use redoferry_postgres::{Cluster, Session};

use crate::rig::{Database, Statement};

pub(crate) struct Postgres {
    sessions: [Session; 4],
    cluster: Cluster,
}

impl Database for Postgres {
    fn create(_: &Path) -> Self {
        let cluster = Cluster::start("wal_level = logical\nfsync = off").unwrap();
        let mut sessions = [(); 4].map(|()| cluster.session().unwrap());
        let table = "CREATE SCHEMA app; CREATE TABLE app.t (id integer PRIMARY KEY, v text)";
        sessions[0].run(&format!("{table}; CREATE PUBLICATION redoferry_a FOR TABLE app.t")).unwrap();
        Self { sessions, cluster }
    }

    fn open(&self, config: &Arc<Config>) -> Box<dyn Source> {
        Box::new(PostgresSource::connect(&self.cluster.login().unwrap(), config).unwrap())
    }

    fn run(&mut self, session: u16, statement: Statement) {
        let sql = match statement {
            Statement::Begin => "BEGIN",
            Statement::Insert(id) => &format!("INSERT INTO app.t VALUES ({id}, 'v')"),
            Statement::Delete(id) => &format!("DELETE FROM app.t WHERE id = {id}"),
            Statement::Truncate => "TRUNCATE app.t",
            Statement::RemoveRowsUnlogged => "ALTER TABLE app.t ALTER id TYPE integer USING id + 1",
            Statement::Commit => "COMMIT",
            Statement::Rollback => "ROLLBACK",
        };
        self.sessions[usize::from(session)].run(sql).unwrap();
    }
}
