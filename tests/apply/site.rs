//! A destination node whose target is Oracle, or the lab.

use std::env;

use redoferry_common::config::OracleLogin;
use redoferry_common::{Column, ColumnType, Entry, Failure, Value, random_id};
use redoferry_oracle::{Flow, Session, values};

use crate::node::*;

const PASSWORD: &str = "REDOFERRY_TEST_PASSWORD";

/// A node that sends `APP.T` to a table of its own.
pub(crate) struct Site {
    pub node: Node,
    session: Box<dyn Session>,
    pub table: String,
}

pub(crate) fn database(password_variable: &str) -> String {
    let [connect, user] = ["REDOFERRY_TEST_TARGET", "REDOFERRY_TEST_USER"].map(|name| env::var(name).unwrap());
    format!("connect = '{connect}'\nuser = '{user}'\npassword_env = '{password_variable}'")
}

impl Site {
    pub(crate) fn start() -> Self {
        Self::under("")
    }

    /// `terms` go at the head of the policy. `APP.C` goes to the table's name with `_C` behind it.
    pub(crate) fn under(terms: &str) -> Self {
        let [connect, user] = ["REDOFERRY_TEST_TARGET", "REDOFERRY_TEST_USER"].map(|name| env::var(name).unwrap());
        let session = redoferry_oracle::connect(&OracleLogin::with_password_env(&connect, &user, PASSWORD)).unwrap();
        let name = format!("t{}", random_id().unwrap());
        let policy = format!(
            "{terms}\noperations = ['all']\n[[table]]\nname = 'APP.T'\ntarget = '{user}.{name}'\n\
             [[table]]\nname = 'APP.C'\ntarget = '{user}.{name}_C'"
        );
        Self { node: Node::with_database(&database(PASSWORD), &name, &policy), session, table: name }
    }

    /// Creates the table by the statement that the held stream names.
    pub(crate) fn with_table(columns: &[&str], key: &[u16]) -> Self {
        let mut site = Self::start();
        site.follow(schema(1, "APP.T", columns, key));
        site
    }

    pub(crate) fn follow(&mut self, ddl: Entry) {
        let Failure { fix, .. } = self.node.refuse(&[ddl]);
        let (_, statements) = fix.split_once(": ").unwrap();
        statements.split(';').filter(|it| it.contains(" TABLE ")).for_each(|statement| self.execute(statement));
        self.node.settle();
    }

    /// `#` stands for the table.
    pub(crate) fn execute(&mut self, statement: &str) {
        self.session.execute(statement.replace('#', &self.table).trim(), &[]).unwrap();
        self.session.commit().unwrap();
    }

    pub(crate) fn texts(&mut self, query: &str) -> Vec<String> {
        let rows = self.session.rows(&query.replace('#', &self.table), &[]).unwrap();
        rows.iter().map(|row| row.text(0).to_owned()).collect()
    }

    pub(crate) fn value(&mut self, column: &str) -> Value {
        let (name, declared) = column.split_once(' ').unwrap();
        let column = Column { id: 0, name: name.to_owned(), column_type: ColumnType::parse(declared), nullable: true };
        let mut found = Vec::new();
        let select = redoferry_oracle::Select::new([&column], &self.table, None);
        let mut keep = |mut row: redoferry_oracle::Row| {
            found.push(values::read(&column, row.0.remove(0))?);
            Ok(Flow::Continue)
        };
        self.session.select(&select, &mut keep).unwrap();
        assert_eq!(found.len(), 1);
        found.remove(0)
    }
}

pub(crate) const PLAIN: [&str; 2] = ["ID NUMBER(9)", "NAME VARCHAR2(20)"];
pub(crate) const ROWS: &str = "SELECT ID || ' ' || NAME FROM # ORDER BY 1";
