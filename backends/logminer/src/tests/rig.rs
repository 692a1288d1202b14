//! Live capture running against the model of Oracle, with a destination in memory.

use std::path::Path;
use std::time::Duration;

use redoferry_capture::{Answer, Engine, Request, TableStatuses, Verification, answer};
use redoferry_common::environment::{self, Environment};
use redoferry_common::{ControlEvent, Entry, Result, TableStatus, Value};
use redoferry_queue::{Outbox, Severity};
use redoferry_testbed::{OBJECT_ID, Server, Shared};

use super::replica::{Replica, key};
use super::{Node, TABLE_T};
use crate::row::code;

pub(super) const BEGIN: (u16, u64, &str) = (code::START, 0, "");
pub(super) const COMMIT: (u16, u64, &str) = (code::COMMIT, 0, "");
pub(super) const INSERT_1: &str = "insert into T(ID,V) values ('1','a')";
pub(super) const INSERT_2: &str = "insert into T(ID,V) values ('2','b')";

pub(super) struct Rig {
    pub node: Node,
    pub shared: Shared,
    pub engine: Engine,
    pub outbox: Outbox,
    pub replica: Replica,
}

/// A sleep takes no time, and gives the model the time to write its buffers.
pub(super) struct Sleepless(pub Shared);

impl Environment for Sleepless {
    fn now(&self) -> std::time::Instant {
        std::time::Instant::now()
    }

    fn unix_millis(&self) -> i64 {
        jiff::Timestamp::now().as_millisecond()
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn sleep(&self, _: Duration) {
        self.0.server().database.write_buffers();
    }

    fn before_write(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn after_write(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}

impl Rig {
    pub(super) fn start(threads: usize, machine: &str, prepare: impl FnOnce(&mut Server)) -> Result<Self> {
        Self::of(Node::new(machine, TABLE_T), threads, prepare)
    }

    pub(super) fn of(node: Node, threads: usize, prepare: impl FnOnce(&mut Server)) -> Result<Self> {
        let shared = Shared::new(0, threads);
        environment::install(Sleepless(shared.clone()));
        prepare(&mut shared.server());
        let engine = node.engine(&shared)?;
        Ok(Self { outbox: node.outbox(), node, shared, engine, replica: Replica::default() })
    }

    /// Starts capture, and lets it catch up.
    pub(super) fn running(threads: usize, policy: &str, prepare: impl FnOnce(&mut Server)) -> Self {
        let mut rig = Self::of(Node::new("", policy), threads, prepare).unwrap();
        rig.catch_up().unwrap();
        rig
    }

    pub(super) fn new(threads: usize) -> Self {
        Self::start(threads, "", |_| {}).unwrap()
    }

    pub(super) fn commit(&self, thread: usize, code: u16, object_id: u64, sql: &str) {
        self.shared.server().database.script(thread, &[BEGIN, (code, object_id, sql), COMMIT]);
    }

    pub(super) fn insert(&self, sql: &str) {
        self.commit(0, code::INSERT, OBJECT_ID, sql);
    }

    pub(super) fn switch(&self, times: usize) {
        (0..times).for_each(|_| self.shared.server().database.switch(0));
    }

    pub(super) fn catch_up(&mut self) -> Result<Vec<String>> {
        while !self.engine.pass()? {}
        Ok(self.node.lines())
    }

    pub(super) fn stop(&mut self) -> String {
        self.catch_up().unwrap_err().to_string()
    }

    /// Catches up, and returns the causes of all doubts in the stream.
    pub(super) fn doubts(&mut self) -> String {
        self.catch_up().unwrap();
        let causes = |entry: Entry| match entry {
            Entry::Transaction(transaction) => transaction.doubts,
            _ => Vec::new(),
        };
        self.node.entries().into_iter().flat_map(causes).map(|doubt| doubt.cause + "\n").collect()
    }

    #[track_caller]
    pub(super) fn assert_doubts(&mut self, cause: &str) {
        let doubts = self.doubts();
        assert!(doubts.contains(cause), "{doubts}");
    }

    pub(super) fn restart(&mut self) {
        self.engine = self.node.engine(&self.shared).unwrap();
    }

    /// Reads the node's configuration again.
    pub(super) fn adopt(&mut self) {
        self.engine.adopt(self.node.config().into()).unwrap();
    }

    /// Hands a request to capture, and returns its id.
    pub(super) fn submit(&mut self, request: &Request) -> u64 {
        let id = self.outbox.add_request(request).unwrap();
        self.engine.take_requests().unwrap();
        id
    }

    pub(super) fn ask(&mut self, request: &Request) -> Answer {
        let id = self.submit(request);
        answer(&self.outbox, id).unwrap().unwrap()
    }

    /// Goes on for as long as capture can without a receipt.
    pub(super) fn work(&mut self) {
        loop {
            self.engine.take_requests().unwrap();
            while !self.engine.pass().unwrap() {}
            self.engine.run_jobs().unwrap();
            if !self.engine.has_work().unwrap() {
                return;
            }
        }
    }

    pub(super) fn settle(&mut self) {
        self.work();
        while self.replica.catch_up(&self.outbox) {
            self.work();
        }
    }

    pub(super) fn refusal(&mut self, request: &Request) -> String {
        let Answer::Refused { message, fix } = self.ask(request) else { panic!("{request:?} was accepted") };
        format!("{message}; {fix}")
    }

    pub(super) fn verify(&mut self, repair: bool) -> Verification {
        self.ask(&Request::Verify { policy: None, tables: Vec::new(), to: None, repair });
        self.settle();
        let verification = redoferry_capture::verifications(&self.outbox, "p").unwrap().remove(0);
        assert!(verification.is_finished);
        verification
    }

    /// The first table of policy `p`.
    pub(super) fn table_status(&self) -> TableStatus {
        TableStatuses::read(&self.outbox, "p").unwrap().at("b", &Default::default(), 0).remove(0)
    }

    pub(super) fn is_equal(&self) -> bool {
        self.replica.rows
            == self.shared.server().rows.iter().map(|(id, it)| (key(*id), Value::text(it.as_str()))).collect()
    }

    pub(super) fn chunks(&self) -> usize {
        self.node.entries().iter().filter(|entry| matches!(entry, Entry::Chunk(chunk) if !chunk.continues)).count()
    }

    pub(super) fn events(&self, is_counted: fn(&ControlEvent) -> bool) -> usize {
        self.node.entries().iter().filter(|it| matches!(it, Entry::ControlEvent(event) if is_counted(event))).count()
    }

    pub(super) fn loads_given_up(&self) -> usize {
        self.events(|event| matches!(event, ControlEvent::LoadAborted { .. }))
    }

    pub(super) fn load_beginnings(&self) -> usize {
        self.events(|event| matches!(event, ControlEvent::LoadBegins { .. }))
    }

    /// Whether `redoferry wait` would get past capture.
    pub(super) fn answers_mark(&mut self) -> bool {
        self.shared.server().database.scn += 1;
        let id = self.submit(&Request::Mark);
        self.catch_up().is_ok() && matches!(answer(&self.outbox, id).unwrap(), Some(Answer::Marked { .. }))
    }

    pub(super) fn conditions(&self, severity: Severity) -> String {
        self.outbox
            .alerts()
            .unwrap()
            .iter()
            .filter(|it| it.severity == severity)
            .map(|it| it.to_error().to_string())
            .collect()
    }

    pub(super) fn begin_again(&mut self) {
        self.shared.server().database.scn += 1;
        self.submit(&Request::Mend { policy: None, to: None, from_now: true, given_by: "dba".to_owned() });
    }

    /// Asserts that capture stops for this cause, also after a restart.
    #[track_caller]
    pub(super) fn assert_stays_stopped(&mut self, cause: &str) {
        for _ in 0..2 {
            assert!(!self.answers_mark());
            let stop = self.stop();
            assert!(stop.contains(cause), "{stop}");
            self.restart();
        }
    }
}
