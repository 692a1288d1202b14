//! What a simulated thread has in place of the system: the simulator's clock, and a disk that fails.

use std::cell::RefCell;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use redoferry_common::environment::Environment;
use redoferry_common::{Error, Result};
use rusqlite::Connection;

use crate::simulator::{NODES, PlantedBug, Simulator, TARGET, WRITES};

const FIRST_UNIX_MILLIS: i64 = 1_800_000_000_000;
/// The message of every injected error.
pub(crate) const DISK_ERROR: &str = "disk I/O error";

/// Unwinds a thread whose process is gone. None of the product's error handling sees the unwinding.
pub(crate) struct Crash;

/// A thread runs only during its turn. The thread ends a turn by sending the time at which it wants the next.
pub(crate) struct Turn {
    pub granted: Receiver<()>,
    pub ended: Sender<Duration>,
}

impl Turn {
    pub(crate) fn wait(&self) {
        self.granted.recv().unwrap_or_else(|_| std::panic::resume_unwind(Box::new(Crash)));
    }
}

/// The scheduler's own thread takes no turns, and meets no faults.
pub(crate) struct ThreadEnvironment {
    pub sim: Simulator,
    pub node: usize,
    pub turn: Option<Turn>,
}

impl ThreadEnvironment {
    fn perhaps_fail(&self, file: &Path, [crash, error]: [&'static str; 2]) -> Result<()> {
        let place = (NODES[self.node], file.file_name());
        if self.turn.is_none() || !self.sim.fault_one_in(self.sim.writes_per_fault) {
            return Ok(());
        }
        if self.sim.one_in(3) {
            self.sim.count(error, place);
            return Err(Error::transient(DISK_ERROR).fix("check the disk"));
        }
        self.sim.count(crash, place);
        std::panic::resume_unwind(Box::new(Crash))
    }
}

// A second connection to the target, through which `PlantedBug::SeparateCheckpoint` holds the checkpoint back.
thread_local!(static BUG_CONNECTION: RefCell<Option<Connection>> = const { RefCell::new(None) });

impl Environment for ThreadEnvironment {
    fn now(&self) -> Instant {
        self.sim.started + self.sim.elapsed()
    }

    fn unix_millis(&self) -> i64 {
        let state = self.sim.state();
        FIRST_UNIX_MILLIS + state.elapsed.as_millis() as i64 + state.clock_skews_millis[self.node]
    }

    fn random(&self) -> u64 {
        self.sim.state().rng.u64(..)
    }

    fn sleep(&self, time: Duration) {
        if let Some(turn) = &self.turn {
            turn.ended.send(self.sim.elapsed() + time).unwrap();
            turn.wait();
        }
    }

    /// The thread keeps its turn here, since it holds the target's write lock by now.
    fn before_write(&self, file: &Path) -> Result<()> {
        assert!(!std::thread::panicking(), "a crashed process writes to {}", file.display());
        self.perhaps_fail(file, ["crashes before a write", "errors before a write"])?;
        if self.sim.bug == Some(PlantedBug::SeparateCheckpoint) && file.ends_with(TARGET) {
            let target = Connection::open(file).unwrap();
            target.execute_batch("CREATE TEMP TABLE old AS SELECT * FROM REDOFERRY_CHECKPOINT").unwrap();
            BUG_CONNECTION.set(Some(target));
        }
        Ok(())
    }

    fn after_write(&self, file: &Path) -> Result<()> {
        self.sim.count(WRITES, (NODES[self.node], file.file_name()));
        if let Some(target) = BUG_CONNECTION.take() {
            // The rows are committed, and the checkpoint follows in a transaction of its own.
            let put = "DELETE FROM REDOFERRY_CHECKPOINT; INSERT INTO REDOFERRY_CHECKPOINT SELECT * FROM";
            target
                .execute_batch(&format!("CREATE TEMP TABLE new AS SELECT * FROM REDOFERRY_CHECKPOINT; {put} old"))
                .unwrap();
            if self.sim.fault_one_in(4) {
                std::panic::resume_unwind(Box::new(Crash));
            }
            target.execute_batch(&format!("{put} new")).unwrap();
        }
        self.perhaps_fail(file, ["crashes after a write", "errors after a write"])?;
        if self.sim.one_in(3) {
            self.sleep(Duration::ZERO);
        }
        Ok(())
    }
}
