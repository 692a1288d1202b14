//! A destination node in a temporary folder, and short ways to write entries.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use redoferry_apply::ApplyOptions;
use redoferry_common::config::LiveConfig;
use redoferry_common::{
    ApplyReport, Batch, Cell, Change, Chunk, ChunkPurpose, Column, ColumnType, Commit, ControlEvent, Entry, Failure,
    Instruction, KeyRange, LogPosition, Op, Order, Result, Shutdown, StreamName, StreamPosition, TableId, TableName,
    TableSchema, Transaction, Value, Xid,
};
use redoferry_queue::{Arrival, Inbox};
use rusqlite::Connection;
use rusqlite::types::ValueRef;

pub(crate) const EVERY_TABLE: &str = "[[table]]\nname = 'APP.*'";
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Node {
    folder: tempfile::TempDir,
    /// The policy whose stream the other methods are about.
    pub policy: String,
    sent: HashMap<String, Vec<Batch>>,
    running: Option<(Shutdown, JoinHandle<Result<()>>)>,
}

impl Node {
    pub(crate) fn start(policy: &str) -> Self {
        Self::with_database("sqlite = 'target.db'", "main", policy)
    }

    pub(crate) fn with_database(database: &str, name: &str, policy: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut node = Self { folder, policy: name.to_owned(), sent: HashMap::new(), running: None };
        fs::create_dir(node.path("policies")).unwrap();
        fs::write(node.path("redoferry.toml"), format!("node = 'ship'\n[database]\n{database}")).unwrap();
        fs::write(node.path("policies/nodes.toml"), "[[node]]\nname = 'hq'\n[[node]]\nname = 'ship'").unwrap();
        node.write_policy(policy);
        node.restart();
        node
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write_policy(&self, body: &str) {
        let text = format!("name = '{}'\n{body}\n[[route]]\nfrom = 'hq'\nto = 'ship'", self.policy);
        fs::write(self.path(&format!("policies/{}.toml", self.policy)), text).unwrap();
    }

    pub(crate) fn restart(&mut self) {
        self.stop();
        let (config, shutdown) = (LiveConfig::load(self.folder.path()).unwrap(), Shutdown::default());
        let soon = Duration::from_millis(50);
        let options =
            ApplyOptions { retry_delay_max: soon, reread_every: soon, ..redoferry::backends::apply_options(&config) };
        self.running = Some((shutdown.clone(), thread::spawn(move || redoferry_apply::run(&options, &shutdown))));
    }

    pub(crate) fn stop(&mut self) {
        if let Some((shutdown, thread)) = self.running.take() {
            shutdown.request();
            thread.join().unwrap().unwrap();
        }
    }

    /// Waits for apply to end by itself.
    pub(crate) fn outcome(&mut self) -> Result<()> {
        self.wait_until(|_| self.running.as_ref().unwrap().1.is_finished());
        self.running.take().unwrap().1.join().unwrap()
    }

    pub(crate) fn inbox(&self) -> Inbox {
        Inbox::open(&self.path("state")).unwrap()
    }

    pub(crate) fn stream(&self) -> StreamName {
        StreamName { origin: "hq".to_owned(), policy: self.policy.clone() }
    }

    pub(crate) fn end(&self) -> StreamPosition {
        let last = self.sent.get(&self.policy).and_then(|batches| batches.last());
        last.map_or(StreamPosition { identity: i64::MAX as u64, run: 0, entry: 0 }, Batch::end)
    }

    /// Stores the stream's next entries as one batch.
    pub(crate) fn send(&mut self, entries: &[Entry]) {
        let batch = Batch::encode(self.end(), 7, entries).unwrap();
        let arrivals = self.inbox().store(&self.stream(), std::slice::from_ref(&batch), u64::MAX).unwrap();
        assert_eq!(arrivals, [Arrival::Stored]);
        self.sent.entry(self.policy.clone()).or_default().push(batch);
    }

    pub(crate) fn send_all_again(&self) {
        self.inbox().store(&self.stream(), &self.sent[&self.policy], u64::MAX).unwrap();
    }

    /// Returns once apply has carried it out.
    pub(crate) fn order(&self, instruction: Instruction) -> ApplyReport {
        let order = Order { id: 0, identity: self.end().identity, instruction, given_by: "dba@ship".to_owned() };
        self.inbox().add_local_order(&self.stream(), &order).unwrap();
        self.wait_until(|_| self.inbox().orders(&self.stream()).unwrap().is_empty());
        self.wait_until(|_| true)
    }

    pub(crate) fn wait_until(&self, is_reached: impl Fn(&ApplyReport) -> bool) -> ApplyReport {
        let (inbox, started) = (self.inbox(), Instant::now());
        loop {
            let report = inbox.receipt(&self.stream()).unwrap().report;
            if is_reached(&report) {
                return report;
            }
            assert!(started.elapsed() < PATIENCE, "still at {report:?}");
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub(crate) fn settle(&self) -> ApplyReport {
        self.wait_until(|report| report.applied == self.end() && report.failure.is_none())
    }

    /// Waits out passing trouble, such as the test's own lock on the target.
    fn offer(&mut self, entries: &[Entry]) -> ApplyReport {
        self.send(entries);
        self.wait_until(|report| report.failure.as_ref().map_or(report.applied == self.end(), |it| it.entry > 0))
    }

    /// Sends entries that must go through at once.
    pub(crate) fn apply(&mut self, entries: &[Entry]) {
        assert_eq!(self.offer(entries).failure, None);
    }

    /// Sends entries that must hold the stream.
    pub(crate) fn refuse(&mut self, entries: &[Entry]) -> Failure {
        let report = self.offer(entries);
        let failure = report.failure.expect("the entries were applied");
        assert_eq!(report.applied.entry + 1, failure.entry, "{failure}");
        failure
    }

    pub(crate) fn target(&self) -> Connection {
        let target = Connection::open(self.path("target.db")).unwrap();
        target.busy_timeout(PATIENCE).unwrap();
        target
    }

    pub(crate) fn execute(&self, statements: &str) {
        self.target().execute_batch(statements).unwrap();
    }

    /// Each row on one line, written so that the storage class of each value shows.
    pub(crate) fn rows(&self, query: &str) -> Vec<String> {
        let show = |value: ValueRef| match value {
            ValueRef::Null => "NULL".to_owned(),
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Real(number) => format!("{number:?}"),
            ValueRef::Text(text) => format!("'{}'", str::from_utf8(text).unwrap()),
            ValueRef::Blob(bytes) => format!("x{}", Value::Bytes(bytes.into())),
        };
        let target = self.target();
        let mut query = target.prepare(query).unwrap();
        let width = query.column_count();
        let rows = query.query_map([], |row| Ok((0..width).map(|at| show(row.get_ref_unwrap(at))).collect::<Vec<_>>()));
        rows.unwrap().map(|row| row.unwrap().join(" ")).collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some((shutdown, thread)) = self.running.take() {
            shutdown.request();
            drop(thread.join());
        }
    }
}

/// Columns are written `NAME TYPE` and numbered by place. An empty one stands for an id that was dropped.
pub(crate) fn schema(table: u32, name: &str, columns: &[&str], key: &[u16]) -> Entry {
    let table = TableId(table);
    let (owner, name) = name.split_once('.').unwrap();
    let column = |(id, declared): (u16, &&str)| {
        let (name, column_type) = declared.split_once(' ')?;
        Some(Column {
            id,
            name: name.to_owned(),
            column_type: ColumnType::parse(column_type),
            nullable: !key.contains(&id),
        })
    };
    let columns = (0..).zip(columns).filter_map(column).collect();
    ControlEvent::Schema {
        table,
        schema: TableSchema { name: TableName::new(owner, name), columns, key: key.to_vec() },
    }
    .into()
}

/// Table 1, as most tests have it.
pub(crate) fn stock() -> Entry {
    schema(1, "APP.STOCK", &["ID NUMBER(9)", "NAME VARCHAR2(20)"], &[0])
}

pub(crate) fn commit(scn: u64) -> Commit {
    Commit { xid: Xid { segment: 1, slot: 2, sequence: scn as u32 }, position: LogPosition(scn), ..Commit::default() }
}

pub(crate) fn transaction(scn: u64, changes: impl IntoIterator<Item = Change>) -> Entry {
    Entry::Transaction(Transaction { commit: commit(scn), continues: false, changes: Vec::from_iter(changes) })
}

pub(crate) fn part(scn: u64, changes: impl IntoIterator<Item = Change>) -> Entry {
    Entry::Transaction(Transaction { commit: commit(scn), continues: true, changes: Vec::from_iter(changes) })
}

pub(crate) fn chunk(purpose: ChunkPurpose) -> Entry {
    let (range, changes) = (KeyRange::default(), Vec::new());
    Entry::Chunk(Box::new(Chunk {
        table: TableId(1),
        purpose,
        as_of: LogPosition(50),
        range,
        audience: None,
        continues: false,
        changes,
    }))
}

pub(crate) fn number(column: u16, value: i64) -> Cell {
    Cell::new(column, Value::integer(value))
}

pub(crate) fn text(column: u16, value: &str) -> Cell {
    Cell::new(column, Value::text(value))
}

pub(crate) fn change(op: Op, key: &[Cell], set: &[Cell]) -> Change {
    Change { table: TableId(1), op, key: key.to_vec(), set: set.to_vec() }
}

pub(crate) fn insert(id: i64, name: &str) -> Change {
    change(Op::Insert, &[], &[number(0, id), text(1, name)])
}

pub(crate) fn update(id: i64, name: &str) -> Change {
    change(Op::Update, &[number(0, id)], &[text(1, name)])
}

pub(crate) fn delete(id: i64) -> Change {
    change(Op::Delete, &[number(0, id)], &[])
}

pub(crate) fn moved(id: i64, to: i64) -> Change {
    change(Op::Update, &[number(0, id)], &[number(0, to)])
}

/// What capture sends before the last row to have moved onto a key moves again or is deleted.
pub(crate) fn touch(id: i64) -> Change {
    change(Op::Update, &[number(0, id)], &[])
}
