//! Apply: from the inbox to the target database, each source transaction once, whole and in order.
//!
//! Each stream has a thread and a connection of its own, so that a failure holds no other. `docs/internals/apply.md` is
//! the manual.

mod books;
mod chunks;
mod coverage;
mod drift;
mod fault;
mod feed;
mod gate;
mod group;
#[cfg(feature = "harness")]
pub mod harness;
mod history;
mod inspect;
mod lob;
mod log;
mod mend;
mod oracle;
mod orders;
mod parking;
mod records;
mod rows;
mod sqlite;
mod table;
mod tables;
mod target;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use redoferry_common::config::LiveConfig;
use redoferry_common::{Result, Shutdown, StreamName};

pub use gate::Gate;
pub use inspect::{Kept, SetAside, kept_transaction, set_aside};
pub use oracle::check::{Description, check_target, ddl_privileges};
pub use parking::Skip;
pub use sqlite::is_ready_sqlite_target;
use target::Connector;
use worker::Worker;

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A call that waits for a lock at the target can't be interrupted. Leaving it behind loses nothing.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

struct Running {
    stop: Shutdown,
    thread: JoinHandle<Result<()>>,
}

/// Applies every stream that is routed to this node, until a stop is requested. The caller holds the role's lock.
///
/// Fails only for bad configuration or a refused login. Other trouble is tried again, and shows in the stream's report.
pub fn run(config: &LiveConfig, shutdown: &Shutdown) -> Result<()> {
    run_behind(&Gate::opened(), config, shutdown)
}

/// Like [`run`], but what is applied while the gate is closed is rolled back if a stop comes first.
pub fn run_behind(gate: &Gate, config: &LiveConfig, shutdown: &Shutdown) -> Result<()> {
    let mut workers = BTreeMap::new();
    let outcome = supervise(gate, config, shutdown, &mut workers);
    workers.values().for_each(|worker| worker.stop.request());
    let started = Instant::now();
    while workers.values().any(|worker| !worker.thread.is_finished()) && started.elapsed() < STOP_PATIENCE {
        thread::sleep(Duration::from_millis(2));
    }
    let last_words = collect_finished(&mut workers);
    for stream in workers.keys() {
        tracing::warn!("{stream}: stopping while the target has yet to answer; its checkpoint says where to go on");
    }
    outcome.and(last_words)
}

fn supervise(
    gate: &Gate,
    live: &LiveConfig,
    shutdown: &Shutdown,
    workers: &mut BTreeMap<StreamName, Running>,
) -> Result<()> {
    let connector = Arc::new(Connector::default());
    loop {
        collect_finished(workers)?;
        let config = live.current();
        for (_, worker) in workers.iter().filter(|(stream, _)| config.route(stream, &config.node).is_none()) {
            worker.stop.request();
        }
        for stream in config.routes_in().map(|route| &route.stream) {
            if workers.contains_key(stream) {
                continue;
            }
            let stop = Shutdown::default();
            let worker = Worker::new(stream.clone(), live.clone(), connector.clone(), gate.clone(), stop.clone());
            match thread::Builder::new().name(format!("apply {stream}")).spawn(move || worker.run()) {
                Ok(thread) => drop(workers.insert(stream.clone(), Running { stop, thread })),
                Err(cause) => tracing::error!("{stream}: cannot start a thread: {cause}; raise the process limit"),
            }
        }
        if shutdown.wait(LOOK_EVERY) {
            return Ok(());
        }
    }
}

fn collect_finished(workers: &mut BTreeMap<StreamName, Running>) -> Result<()> {
    workers
        .extract_if(.., |_, worker| worker.thread.is_finished())
        .try_for_each(|(_, worker)| worker.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
