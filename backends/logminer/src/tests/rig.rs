//! Live capture running against the model of Oracle.

use std::path::Path;
use std::time::Duration;

use redoferry_capture::{Answer, Engine, Request, answer};
use redoferry_common::Result;
use redoferry_common::environment::{self, Environment};
use redoferry_queue::Severity;
use redoferry_testbed::{OBJECT_ID, Shared};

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
    pub(super) fn start(threads: usize, machine: &str, prepare: impl FnOnce(&Shared)) -> Result<Self> {
        Self::of(Node::new(machine, TABLE_T), threads, prepare)
    }

    pub(super) fn of(node: Node, threads: usize, prepare: impl FnOnce(&Shared)) -> Result<Self> {
        let shared = Shared::new(0, threads);
        environment::install(Sleepless(shared.clone()));
        prepare(&shared);
        let engine = node.engine(&shared)?;
        Ok(Self { node, shared, engine })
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

    pub(super) fn restart(&mut self) {
        self.engine = self.node.engine(&self.shared).unwrap();
    }

    pub(super) fn ask(&mut self, request: &Request) -> u64 {
        let id = self.node.outbox().add_request(request).unwrap();
        self.engine.take_requests().unwrap();
        id
    }

    /// Whether `redoferry wait` would get past capture.
    pub(super) fn answers_mark(&mut self) -> bool {
        self.shared.server().database.scn += 1;
        let id = self.ask(&Request::Mark);
        self.catch_up().is_ok() && matches!(answer(&self.node.outbox(), id).unwrap(), Some(Answer::Marked { .. }))
    }

    pub(super) fn conditions(&self, severity: Severity) -> String {
        let conditions = self.node.outbox().alerts().unwrap();
        conditions.iter().filter(|it| it.severity == severity).map(|it| it.to_error().to_string()).collect()
    }

    pub(super) fn begin_again(&mut self) {
        self.shared.server().database.scn += 1;
        self.ask(&Request::Mend { policy: None, to: None, from_now: true, given_by: "dba".to_owned() });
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
