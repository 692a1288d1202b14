//! A PostgreSQL server of the test's own.

use std::cell::RefCell;
use std::path::Path;

use redoferry_postgres::{Cluster, Session};

use super::node::Database;

pub(crate) struct Postgres {
    session: RefCell<Session>,
    cluster: Cluster,
}

impl Database for Postgres {
    const LOAD_SEEDS: u64 = 20;

    fn create(_: &Path) -> Self {
        let cluster = Cluster::start("fsync = off").unwrap();
        let mut session = cluster.session().unwrap();
        session.run("CREATE SCHEMA app; SET search_path = redoferry").unwrap();
        Self { session: session.into(), cluster }
    }

    fn settings(&self) -> String {
        self.cluster.settings("postgres")
    }

    fn execute(&self, statements: &str) {
        let statements = statements.replace("VARCHAR2", "varchar").replace("UNIQUE INDEX APP.", "UNIQUE INDEX ");
        self.session.borrow_mut().run(&statements).unwrap();
    }

    fn rows(&self, query: &str) -> Vec<String> {
        let show =
            |row: Vec<Option<String>>| Vec::from_iter(row.iter().map(|it| it.as_deref().unwrap_or("NULL"))).join(" ");
        self.session.borrow_mut().rows(query).unwrap().into_iter().map(show).collect()
    }
}
