//! Who the nodes log in as. `REDOFERRY_TEST_LOGIN` chooses: unset, they have the suite's own login and all its rights.
//!
//! With `least` they have only what the script of `check --sql` grants. With `root` they also connect to a CDB's root.

use std::collections::BTreeMap;
use std::env;
use std::sync::Mutex;

use crate::database::{Database, PASSWORD, SOURCE, TARGET, is_lab, setting};
use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Login {
    Least,
    Root,
}

/// The scripts that have run, by database and node. A DBA runs them again when there is a new table.
static SCRIPTS: Mutex<BTreeMap<(String, String), (Login, String)>> = Mutex::new(BTreeMap::new());

/// The statements of a script, as SQL*Plus would cut them.
fn statements(script: &str) -> Vec<String> {
    let (mut statements, mut statement) = (Vec::new(), String::new());
    for line in script.lines().filter(|line| !line.starts_with("--") && !line.starts_with("SET ")) {
        if line != "/" {
            statement += &format!("{line}\n");
        }
        let is_block = statement.starts_with("BEGIN");
        if line == "/" || !is_block && line.ends_with(';') {
            let whole = std::mem::take(&mut statement);
            statements.push(if is_block { &whole } else { whole.trim_end_matches([';', '\n']) }.to_owned());
        }
    }
    assert_eq!(statement, "");
    statements
}

pub(crate) fn run_script(database: &mut Database, script: &str) {
    statements(script).iter().for_each(|statement| _ = database.run(statement));
}

/// Runs the grants of the scripts for this database. Logging is each test's own affair, and a table may not exist yet.
pub(crate) fn grant_again(database: &str) {
    for (_, (login, script)) in SCRIPTS.lock().unwrap().iter().filter(|((own, _), _)| own == database) {
        let mut dba = login.dba(database);
        let grants = statements(script)
            .into_iter()
            .filter(|it| !it.contains("SUPPLEMENTAL LOG") && !it.contains("FORCE LOGGING"));
        grants.for_each(|statement| drop(dba.session.execute(&statement, &[])));
    }
}

/// Grants what the node needs in each database that its settings name.
pub(crate) fn grant_for(node: &Node) {
    let (Some(login), settings) = (Login::chosen(), node.read("redoferry.toml")) else { return };
    let databases = [SOURCE, TARGET].into_iter().filter(|it| settings.contains(&login.address(it)));
    databases.for_each(|database| login.grant(node, database));
}

impl Login {
    pub(crate) fn chosen() -> Option<Self> {
        env::var("REDOFERRY_TEST_LOGIN").ok().map(|name| match name.as_str() {
            "least" => Self::Least,
            "root" => Self::Root,
            _ => panic!("REDOFERRY_TEST_LOGIN is neither `least` nor `root`"),
        })
    }

    pub(crate) fn user(self) -> &'static str {
        if self == Self::Root { "C##NODE" } else { "NODE" }
    }

    /// The lab has one address for both containers.
    fn address(self, database: &str) -> String {
        env::var(format!("{database}_ROOT")).ok().filter(|_| self == Self::Root).unwrap_or_else(|| setting(database))
    }

    pub(crate) fn dba(self, database: &str) -> Database {
        let prefix = if self == Self::Root { "C##" } else { "" };
        Database::log_in(&self.address(database), &format!("{prefix}{}", setting("REDOFERRY_TEST_USER")), "")
    }

    /// Makes the user, with no privilege. Returns the keys of its section in `redoferry.toml`.
    pub(crate) fn create(self, database: &str) -> String {
        if self == Self::Root && is_lab() {
            Self::Least.dba(database).run("BEGIN LAB.BECOME_CDB; END;");
        }
        let (address, user) = (self.address(database), self.user());
        let created =
            self.dba(database).attempt(&format!("CREATE USER {user} IDENTIFIED BY \"{}\"", setting(PASSWORD)));
        assert!(created.as_ref().err().is_none_or(|error| error.ora() == Some(1920)), "{created:?}");
        let pdb = env::var("REDOFERRY_TEST_PDB").unwrap_or("PDB1".to_owned());
        let container = if self == Self::Root { format!("container = '{pdb}'\n") } else { String::new() };
        format!("connect = '{address}'\nuser = '{user}'\npassword_env = '{PASSWORD}'\n{container}")
    }

    /// The node's script, or `None` if its policies are refused.
    pub(crate) fn script(self, node: &Node, more: &[&str]) -> Option<String> {
        let (release, kind) = match self {
            _ if !is_lab() => ("23", "cdb"),
            Self::Least => ("19.3", "non-cdb"),
            Self::Root => ("19.3", "cdb"),
        };
        Some(node.run(&[&["check", "--sql", "--oracle", release, "--kind", kind], more].concat()).stdout)
            .filter(|it| !it.is_empty())
    }

    pub(crate) fn grant(self, node: &Node, database: &str) {
        if !node.read("redoferry.toml").contains(&format!("'{}'", self.user())) {
            return;
        }
        let script = self.script(node, &[]).or_else(|| {
            Some(["capture", "apply"].map(|role| self.script(node, &["--role", role]).unwrap_or_default()).concat())
        });
        SCRIPTS.lock().unwrap().extend(script.map(|it| ((database.to_owned(), node.name.clone()), (self, it))));
        grant_again(database);
    }
}
