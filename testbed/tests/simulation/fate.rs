//! The one clock and the one source of chance, and how each simulated thread meets them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;
use redoferry_common::environment::Environment;
use redoferry_common::{Error, Result};
use rusqlite::Connection;

use crate::topology::{NODES, TARGET};

const FIRST_UNIX_MILLIS: i64 = 1_800_000_000_000;

/// How often each thing happened.
pub(crate) type Tally = BTreeMap<&'static str, u64>;

/// A defect that is put in on purpose, to show that the checker can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Planted {
    CheckpointApart,
    PurgeOnSending,
    NoLateRedoClause,
}

pub(crate) struct State {
    pub rng: Rng,
    pub elapsed: Duration,
    pub skews_millis: [i64; NODES.len()],
    /// Whether faults happen.
    pub is_stormy: bool,
    /// One durable write in this many meets a fault.
    pub writes_per_fault: u32,
    pub planted: Option<Planted>,
    pub tally: Tally,
    started: Instant,
    pub is_traced: bool,
}

#[derive(Clone)]
pub(crate) struct Fate(Arc<Mutex<State>>);

impl Fate {
    pub(crate) fn new(seed: u64, planted: Option<Planted>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (writes_per_fault, is_traced) = (rng.u32(10..200), std::env::var_os("REDOFERRY_TRACE").is_some());
        let (elapsed, skews_millis, tally) = Default::default();
        let started = Instant::now();
        let state =
            State { rng, elapsed, skews_millis, is_stormy: true, writes_per_fault, planted, tally, started, is_traced };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.state().elapsed
    }

    pub(crate) fn below(&self, end: usize) -> usize {
        self.state().rng.usize(..end)
    }

    pub(crate) fn one_in(&self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// Like [`Self::one_in`], while faults happen.
    pub(crate) fn strikes(&self, times: usize) -> bool {
        let is_stormy = self.state().is_stormy;
        is_stormy && self.one_in(times)
    }

    pub(crate) fn note(&self, what: &'static str, detail: impl std::fmt::Debug) {
        let mut state = self.state();
        *state.tally.entry(what).or_default() += 1;
        if state.is_traced {
            println!("{:>8.2?} {what}: {detail:?}", state.elapsed);
        }
    }
}

/// Unwinds a thread whose process is gone. None of the product's error handling sees it.
pub(crate) struct Crash;

/// A thread runs only while it holds the baton, and gives it back with the time at which it wants it again.
pub(crate) struct Baton {
    pub taken: Receiver<()>,
    pub returned: Sender<Duration>,
}

impl Baton {
    pub(crate) fn take(&self) {
        self.taken.recv().unwrap_or_else(|_| std::panic::resume_unwind(Box::new(Crash)));
    }
}

/// One thread's surroundings. The scheduler's own has no baton, and meets no faults.
pub(crate) struct Seat {
    pub fate: Fate,
    pub node: usize,
    pub baton: Option<Baton>,
}

impl Seat {
    fn risk(&self, file: &Path, [crash, error]: [&'static str; 2]) -> Result<()> {
        let (odds, place) = (self.fate.state().writes_per_fault as usize, (NODES[self.node], file.file_name()));
        if self.baton.is_none() || !self.fate.strikes(odds) {
            return Ok(());
        }
        if self.fate.one_in(3) {
            self.fate.note(error, place);
            return Err(Error::transient("disk I/O error").fix("check the disk"));
        }
        self.fate.note(crash, place);
        std::panic::resume_unwind(Box::new(Crash))
    }

    /// The connection for [`Planted::CheckpointApart`], if that is planted.
    fn meddler(&self, file: &Path) -> Option<Connection> {
        let is_planted = self.fate.state().planted == Some(Planted::CheckpointApart);
        (is_planted && file.ends_with(TARGET)).then(|| Connection::open(file).unwrap())
    }
}

thread_local!(static MEDDLER: std::cell::RefCell<Option<Connection>> = const { std::cell::RefCell::new(None) });

impl Environment for Seat {
    fn now(&self) -> Instant {
        let state = self.fate.state();
        state.started + state.elapsed
    }

    fn unix_millis(&self) -> i64 {
        let state = self.fate.state();
        FIRST_UNIX_MILLIS + state.elapsed.as_millis() as i64 + state.skews_millis[self.node]
    }

    fn random(&self) -> u64 {
        self.fate.state().rng.u64(..)
    }

    fn sleep(&self, time: Duration) {
        if let Some(baton) = &self.baton {
            baton.returned.send(self.fate.elapsed() + time).unwrap();
            baton.take();
        }
    }

    /// It never gives up the baton, since the target's write lock is held by now.
    fn before_write(&self, file: &Path) -> Result<()> {
        assert!(!std::thread::panicking(), "a crashed process writes to {}", file.display());
        self.risk(file, ["crashes before a write", "errors before a write"])?;
        let meddler = self.meddler(file);
        meddler
            .iter()
            .for_each(|it| it.execute_batch("CREATE TEMP TABLE old AS SELECT * FROM REDOFERRY_CHECKPOINT").unwrap());
        MEDDLER.set(meddler);
        Ok(())
    }

    fn after_write(&self, file: &Path) -> Result<()> {
        self.fate.note("durable writes", (NODES[self.node], file.file_name()));
        if let Some(target) = MEDDLER.take() {
            // The rows are committed, and the checkpoint follows in a transaction of its own.
            let put = |rows: &str| {
                format!("DELETE FROM REDOFERRY_CHECKPOINT; INSERT INTO REDOFERRY_CHECKPOINT SELECT * FROM {rows}")
            };
            target
                .execute_batch(&format!("CREATE TEMP TABLE new AS SELECT * FROM REDOFERRY_CHECKPOINT; {}", put("old")))
                .unwrap();
            if self.fate.strikes(4) {
                std::panic::resume_unwind(Box::new(Crash));
            }
            target.execute_batch(&put("new")).unwrap();
        }
        self.risk(file, ["crashes after a write", "errors after a write"])?;
        if self.fate.one_in(3) {
            self.sleep(Duration::ZERO);
        }
        Ok(())
    }
}
