//! Two nodes and two databases, with a schema and a policy of the test's own.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use redoferry_common::Batch;
use tempfile::TempDir;

use crate::database::{Database, SOURCE, TARGET, new_schema, section};
use crate::logins::Login;
use crate::support::*;

pub(crate) const EVERY_TABLE: &str = "[[table]]\nname = '#.*'";
pub(crate) const PLAIN: &str = "T (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40))";
/// A second table like [`PLAIN`].
pub(crate) const OTHER: &str = "U (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40))";

pub(crate) struct Rig {
    pub hq: Node,
    pub ship: Node,
    pub source: Database,
    pub target: Database,
    /// Also the policy's name.
    pub schema: String,
    pub root: TempDir,
}

impl Rig {
    /// Each of `tables` is `NAME (columns)`, and is created at both ends.
    pub(crate) fn new(tables: &[&str], policy: &str) -> Self {
        let (Pair { hq, ship, root, .. }, schema) = (Pair::new(&section(SOURCE), &section(TARGET)), new_schema());
        let [source, target] = [SOURCE, TARGET].map(|name| Database::with_tables(name, &schema, &[]));
        let mut rig = Self { hq, ship, source, target, schema, root };
        for table in tables {
            rig.create_at_source(table);
            rig.target.run(&format!("CREATE TABLE #.{table}"));
        }
        rig.set_policy(policy);
        rig
    }

    pub(crate) fn create_at_source(&mut self, table: &str) {
        self.source.create_logged(table, "PRIMARY KEY");
    }

    /// `body` lies between the policy's name and its route. `#` stands for the schema.
    pub(crate) fn set_policy(&self, body: &str) {
        self.write_policy("p.toml", "#", body);
    }

    /// A policy for table U alone, named as the first with `-u`.
    pub(crate) fn add_second_policy(&self) {
        self.write_policy("u.toml", "#-u", "[[table]]\nname = '#.U'");
    }

    /// A further destination of every policy that there is so far. It is not started.
    pub(crate) fn add_sqlite_destination(&self, name: &str) -> Node {
        let node = Node::init(self.root.path(), name, true, TO_SQLITE);
        let nodes = [&self.hq, &self.ship, &node];
        introduce(&nodes);
        for file in ["policies/p.toml", "policies/u.toml"].into_iter().filter(|file| self.hq.path(file).exists()) {
            let text = format!("{}[[route]]\nfrom = 'hq'\nto = '{name}'\n", self.hq.read(file));
            nodes.iter().for_each(|node| node.write(file, &text));
        }
        node
    }

    fn write_policy(&self, file: &str, name: &str, body: &str) {
        let cycle = if body.contains("cycle") { "" } else { "cycle = '100ms'" };
        let text = format!("name = '{name}'\n{cycle}\n{body}\n[[route]]\nfrom = 'hq'\nto = 'ship'\n");
        for node in [&self.hq, &self.ship] {
            node.write(&format!("policies/{file}"), &text.replace('#', &self.schema));
        }
        self.grant();
    }

    /// Gives nodes with least privileges what their policies need.
    fn grant(&self) {
        if let Some(login) = Login::chosen() {
            [(&self.hq, SOURCE), (&self.ship, TARGET)]
                .into_iter()
                .for_each(|(node, database)| login.grant(node, database));
        }
    }

    /// Returns once all four processes have taken the edit.
    pub(crate) fn edit_policy(&self, body: &str) {
        let taken = || (self.hq.log() + &self.ship.log()).matches("the edited policies are now in force").count();
        let expected = taken() + 4;
        self.set_policy(body);
        await_that("each process has taken the edit", || taken() >= expected);
    }

    /// The first policy's name, as the programs write it.
    pub(crate) fn policy(&self) -> String {
        self.schema.to_lowercase()
    }

    /// Runs `work` while a second session keeps running `transaction`, which is given a number that rises.
    pub(crate) fn while_writing<T>(
        &mut self,
        mut transaction: impl FnMut(&mut Database, &mut Rng, u64) + Send,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let (mut writer, stop) = (self.another_writer(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut random = Rng::with_seed(1);
                for step in (0..).take_while(|_| !stop.load(Relaxed)) {
                    transaction(&mut writer, &mut random, step);
                    writer.commit(&[]);
                    std::thread::sleep(Duration::from_millis(20));
                }
            });
            let outcome = catch_unwind(AssertUnwindSafe(|| work(self)));
            stop.store(true, Relaxed);
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    pub(crate) fn another_writer(&self) -> Database {
        Database::connect(SOURCE, &self.schema)
    }

    /// Starts each role as a process of its own, and returns once capture has its starting point.
    pub(crate) fn start(&mut self) {
        self.grant();
        [APPLY, TRANSPORT].into_iter().for_each(|program| self.ship.start(program));
        [TRANSPORT, CAPTURE].into_iter().for_each(|program| self.hq.start(program));
        self.hq.await_capture_position();
    }

    /// Runs `redoferry wait`, after which the target can be looked at with no polling.
    #[track_caller]
    pub(crate) fn wait(&self) {
        self.hq.run(&["wait"]).says(&["applied through SCN"]);
    }

    /// Like [`Self::await_equal`], but holds `redoferry wait` to its word.
    #[track_caller]
    pub(crate) fn assert_equal_after_wait(&mut self, tables: &[&str]) {
        self.wait();
        for table in tables {
            let (expected, found) = (self.source.content(table).unwrap(), self.target.content(table).unwrap());
            let first = expected.iter().zip(&found).find(|(left, right)| left != right);
            assert!(found == expected, "{table} has {} rows of {}; {first:?}", found.len(), expected.len());
        }
    }

    /// Every batch of the first policy's stream.
    pub(crate) fn batches(&self) -> Vec<Batch> {
        let outbox = self.hq.outbox();
        let stream = outbox.stream(&self.policy()).unwrap().unwrap();
        let holding = |entry| outbox.batch_holding(stream.id, entry).unwrap();
        std::iter::successors(holding(1), |batch| holding(batch.end().entry + 1)).collect()
    }

    /// Waits until the target's tables equal the source's, and returns how many rows that is.
    #[track_caller]
    pub(crate) fn await_equal(&mut self, tables: &[&str]) -> usize {
        let mut count = 0;
        for table in tables {
            let expected = self.source.content(table).unwrap();
            count += expected.len();
            eventually(|| match self.target.content(table) {
                Some(found) if found == expected => Ok(()),
                found => {
                    let found = found.unwrap_or_default();
                    let first = format!("{:?}", expected.iter().zip(&found).find(|(left, right)| left != right));
                    let status = self.hq.run(&["status"]).stdout;
                    Err(format!("{table} has {} rows of {}; {first:.2000}\n{status}", found.len(), expected.len()))
                }
            });
        }
        count
    }

    #[track_caller]
    pub(crate) fn await_at_target(&mut self, query: &str, expected: &[&str]) {
        eventually(|| match self.target.texts(query) {
            found if found == expected => Ok(()),
            found => Err(format!("{query} gives {found:?}\n{}", self.hq.run(&["status"]).stdout)),
        });
    }

    /// An expression over this stream's rows of one event in the sync log.
    pub(crate) fn sync_log(&mut self, event: &str, what: &str) -> Vec<String> {
        let policy = self.policy();
        self.target.texts(&format!("SELECT {what} FROM REDOFERRY_LOG WHERE POLICY = '{policy}' AND EVENT = '{event}'"))
    }
}
