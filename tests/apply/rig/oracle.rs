//! A schema of its own in Oracle, or in the lab.

use std::cell::RefCell;
use std::env;
use std::path::Path;

use redoferry_common::config::OracleLogin;
use redoferry_common::{Column, ColumnType, Value, random_id};
use redoferry_oracle::{Flow, Row, Select, Session, values};

use super::node::Database;

const PASSWORD: &str = "REDOFERRY_TEST_PASSWORD";

pub(crate) struct Oracle {
    session: RefCell<Box<dyn Session>>,
    /// Stands for `APP`.
    pub schema: String,
    /// The user that apply logs in as.
    pub user: String,
    pub password_variable: &'static str,
}

impl Oracle {
    /// Has apply log in as a new user, who may create the control tables and nothing more.
    pub(crate) fn switch_to_new_user(&mut self) {
        self.user = format!("T{}", random_id().unwrap());
        self.execute(&format!("CREATE USER {} IDENTIFIED BY \"{}\"", self.user, env::var(PASSWORD).unwrap()));
        self.execute(&format!("GRANT CREATE SESSION, CREATE TABLE, UNLIMITED TABLESPACE TO {}", self.user));
    }

    /// The value of a column, given as `NAME TYPE`, in the only row of `APP.T`.
    pub(crate) fn value(&self, column: &str) -> Value {
        self.value_in("APP.T", column)
    }

    pub(crate) fn value_in(&self, from: &str, column: &str) -> Value {
        let (name, declared) = column.split_once(' ').unwrap();
        let column = Column { id: 0, name: name.to_owned(), column_type: ColumnType::parse(declared), nullable: true };
        let mut found = Vec::new();
        let mut keep = |mut row: Row| {
            found.push(values::read(&column, row.0.remove(0))?);
            Ok(Flow::Continue)
        };
        self.session.borrow_mut().select(&Select::new([&column], &self.qualify(from), None), &mut keep).unwrap();
        assert_eq!(found.len(), 1);
        found.remove(0)
    }

    fn qualify(&self, sql: &str) -> String {
        sql.replace("APP.", &format!("{}.", self.schema)).replace("REDOFERRY_", &format!("{}.REDOFERRY_", self.user))
    }
}

impl Database for Oracle {
    const LOAD_SEEDS: u64 = 8;

    fn create(_: &Path) -> Self {
        let [connect, user] = ["REDOFERRY_TEST_TARGET", "REDOFERRY_TEST_USER"].map(|name| env::var(name).unwrap());
        let session = redoferry_oracle::connect(&OracleLogin::with_password_env(&connect, &user, PASSWORD)).unwrap();
        let mut database = Self { session: session.into(), schema: String::new(), user, password_variable: PASSWORD };
        database.switch_to_new_user();
        Self { schema: database.user.clone(), ..database }
    }

    fn settings(&self) -> String {
        let connect = env::var("REDOFERRY_TEST_TARGET").unwrap();
        format!("connect = '{connect}'\nuser = '{}'\npassword_env = '{}'", self.user, self.password_variable)
    }

    fn adapt_policy(&self, policy: &str) -> String {
        let target = format!("target = '{}.", self.schema);
        let adapt = |line: &str| match line.strip_prefix("name = 'APP.") {
            Some(table) if !policy.contains("target = ") => format!("{line}\n{target}{table}\n"),
            _ => line.replace("target = 'APP.", &target) + "\n",
        };
        policy.lines().map(adapt).collect()
    }

    fn execute(&self, statements: &str) {
        let mut session = self.session.borrow_mut();
        for statement in self.qualify(statements).split(";\n") {
            session.execute(statement.trim(), &[]).unwrap();
        }
        session.commit().unwrap();
    }

    fn rows(&self, query: &str) -> Vec<String> {
        let show = |row: &Row| {
            let values = (0..row.0.len()).map(|at| if row.text(at).is_empty() { "NULL" } else { row.text(at) });
            Vec::from_iter(values).join(" ")
        };
        self.session.borrow_mut().rows(&self.qualify(query), &[]).unwrap().iter().map(show).collect()
    }
}
