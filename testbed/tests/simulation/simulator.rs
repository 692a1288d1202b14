//! What all threads of a run share: one clock, one source of random numbers, and the counters of events.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;

pub(crate) const NODES: [&str; 3] = ["hq", "ship", "port"];
/// The file of each node's SQLite target.
pub(crate) const TARGET: &str = "replica.db";
pub(crate) const WRITES: &str = "durable writes";

/// How often each event happened.
pub(crate) type Counters = BTreeMap<&'static str, u64>;

/// A defect that is put in on purpose, to show that the checker can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PlantedBug {
    SeparateCheckpoint,
    PurgeOnSending,
    NoLateRedoClause,
    /// A change that redo doesn't give is taken for one that it announces.
    MissedDoubt,
}

#[derive(Default)]
pub(crate) struct State {
    pub rng: Rng,
    pub elapsed: Duration,
    pub clock_skews_millis: [i64; NODES.len()],
    pub injects_faults: bool,
    pub counters: Counters,
}

#[derive(Clone)]
pub(crate) struct Simulator {
    /// One durable write in this many meets a fault.
    pub writes_per_fault: usize,
    pub bug: Option<PlantedBug>,
    pub is_traced: bool,
    /// In every other run the policies say `on_drift = "repair"`, and there is no operator.
    pub is_unattended: bool,
    pub started: Instant,
    state: Arc<Mutex<State>>,
}

impl Simulator {
    pub(crate) fn new(seed: u64, bug: Option<PlantedBug>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (writes_per_fault, is_traced) = (rng.u32(10..200) as usize, std::env::var_os("REDOFERRY_TRACE").is_some());
        let state = Arc::new(Mutex::new(State { rng, injects_faults: true, ..State::default() }));
        Self { writes_per_fault, bug, is_traced, is_unattended: seed % 2 == 1, started: Instant::now(), state }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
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

    /// Like [`Self::one_in`], but never once the faults have ended.
    pub(crate) fn fault_one_in(&self, times: usize) -> bool {
        let injects_faults = self.state().injects_faults;
        injects_faults && self.one_in(times)
    }

    pub(crate) fn count(&self, event: &'static str, detail: impl std::fmt::Debug) {
        *self.state().counters.entry(event).or_default() += 1;
        if self.is_traced {
            println!("{:>8.2?} {event}: {detail:?}", self.elapsed());
        }
    }

    pub(crate) fn total(&self, event: &str) -> u64 {
        self.state().counters.get(event).copied().unwrap_or(0)
    }
}
