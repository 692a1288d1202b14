//! Keeps one thread running for each stream that is routed to this node.

use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use redoferry_common::{Result, Shutdown, StreamName};

use crate::options::ApplyOptions;
use crate::worker::run_stream;

const CHECK_ROUTES_EVERY: Duration = Duration::from_millis(200);
/// A call that waits for a lock at the target can't be interrupted. Abandoning its thread loses nothing.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

struct Running {
    stop: Shutdown,
    thread: JoinHandle<Result<()>>,
}

/// Applies every stream that is routed to this node, until a stop is requested. The caller holds the role's lock.
///
/// Fails only for bad configuration. Other trouble is tried again, and shows in the stream's report.
pub fn run(options: &ApplyOptions, shutdown: &Shutdown) -> Result<()> {
    let mut workers = BTreeMap::new();
    let outcome = supervise(options, shutdown, &mut workers);
    workers.values().for_each(|worker| worker.stop.request());
    let started = Instant::now();
    while workers.values().any(|worker| !worker.thread.is_finished()) && started.elapsed() < STOP_TIMEOUT {
        thread::sleep(Duration::from_millis(2));
    }
    let last_outcomes = collect_finished(&mut workers);
    for stream in workers.keys() {
        tracing::warn!(
            "{stream}: stopping although the target has not answered; the next start goes on from its checkpoint"
        );
    }
    outcome.and(last_outcomes)
}

fn supervise(options: &ApplyOptions, shutdown: &Shutdown, workers: &mut BTreeMap<StreamName, Running>) -> Result<()> {
    loop {
        collect_finished(workers)?;
        let config = options.config.current();
        for (_, worker) in workers.iter().filter(|(stream, _)| config.route(stream, &config.node).is_none()) {
            worker.stop.request();
        }
        for stream in config.routes_in().map(|route| &route.stream) {
            if workers.contains_key(stream) {
                continue;
            }
            let stop = Shutdown::default();
            let (its_options, its_stream, its_stop) = (options.clone(), stream.clone(), stop.clone());
            let work = move || run_stream(&its_options, &its_stream, &its_stop);
            match thread::Builder::new().name(format!("apply {stream}")).spawn(work) {
                Ok(thread) => drop(workers.insert(stream.clone(), Running { stop, thread })),
                Err(cause) => tracing::error!("{stream}: cannot start a thread: {cause}; raise the process limit"),
            }
        }
        if shutdown.wait(CHECK_ROUTES_EVERY) {
            return Ok(());
        }
    }
}

fn collect_finished(workers: &mut BTreeMap<StreamName, Running>) -> Result<()> {
    workers
        .extract_if(.., |_, worker| worker.thread.is_finished())
        .try_for_each(|(_, worker)| worker.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
