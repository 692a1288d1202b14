//! A role's process: the product's own loops, each on a thread that runs only when the scheduler says so.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use redoferry_apply::{ApplyOptions, run_stream};
use redoferry_common::config::{Database, LiveConfig};
use redoferry_common::{Result, Shutdown, environment};
use redoferry_queue::Role;
use redoferry_sqlite::SqliteConnector;

use crate::environment::{Crash, DISK_ERROR, ThreadEnvironment, Turn};
use crate::network::Network;
use crate::simulator::{NODES, Simulator};
use crate::switchboard::Switchboard;
use crate::topology::Topology;

type Work = Box<dyn FnOnce() -> Result<()> + Send>;

struct Thread {
    turn: Sender<()>,
    ended: Receiver<Duration>,
    handle: JoinHandle<Result<()>>,
    wake_at: Duration,
}

pub(crate) struct Process {
    pub node: usize,
    pub role: Role,
    threads: Vec<Thread>,
    start_at: Duration,
    sim: Simulator,
}

impl Process {
    pub(crate) fn new(node: usize, role: Role, sim: &Simulator) -> Self {
        Self { node, role, threads: Vec::new(), start_at: sim.elapsed() + downtime(sim), sim: sim.clone() }
    }

    pub(crate) fn start_if_due(&mut self, topology: &Topology, network: &Network) {
        if !self.threads.is_empty() || self.sim.elapsed() < self.start_at {
            return;
        }
        let config = LiveConfig::load(&topology.folder(self.node)).unwrap();
        match self.role {
            Role::Capture => {
                let source = topology.sources[self.node].clone();
                self.spawn(Box::new(move || {
                    let open = |config: &_| {
                        let source = source.clone();
                        Ok(Box::new(redoferry_logminer::LogMinerSource::with_sessions(
                            move || Ok(source.connect(0)),
                            None,
                            config,
                        )?) as _)
                    };
                    redoferry_capture::run(&config, &redoferry_common::Shutdown::default(), &open)
                }));
            }
            Role::Apply => {
                for route in config.current().routes_in() {
                    let Some(Database::Sqlite(path)) = config.current().apply.database.clone() else {
                        panic!("no target")
                    };
                    // A connector of its own, because a thread that waited for a shared write lock would never give way.
                    let options = ApplyOptions::new(config.clone(), Arc::new(SqliteConnector::new(path)));
                    let stream = route.stream.clone();
                    self.spawn(Box::new(move || run_stream(&options, &stream, &Shutdown::default())));
                }
            }
            Role::Transport => {
                let (switchboard, network, node) = (Switchboard::new(config).unwrap(), network.clone(), self.node);
                for link in switchboard.bundle_links() {
                    self.spawn(Box::new(move || {
                        link();
                        Ok(())
                    }));
                }
                let sim = self.sim.clone();
                self.spawn(Box::new(move || run_hub(switchboard, node, &network, &sim)));
            }
        }
    }

    fn spawn(&mut self, work: Work) {
        let ((turn, granted), (ender, ended)) = (channel(), channel());
        let (sim, node) = (self.sim.clone(), self.node);
        let handle = std::thread::spawn(move || {
            let turn = Turn { granted, ended: ender };
            turn.wait();
            environment::install(ThreadEnvironment { sim, node, turn: Some(turn) });
            work()
        });
        self.threads.push(Thread { turn, ended, handle, wake_at: Duration::ZERO });
    }

    pub(crate) fn due_threads(&self, now: Duration) -> impl Iterator<Item = usize> {
        self.threads.iter().enumerate().filter(move |(_, thread)| thread.wake_at <= now).map(|(index, _)| index)
    }

    /// Lets one thread run until it waits, gives way after a write, or takes its process down.
    pub(crate) fn step(&mut self, index: usize) {
        let thread = &mut self.threads[index];
        thread.turn.send(()).unwrap();
        if let Ok(wake_at) = thread.ended.recv() {
            thread.wake_at = wake_at;
            return;
        }
        let ending = self.threads.remove(index).handle.join();
        self.kill();
        match ending {
            Err(payload) if payload.is::<Crash>() => {}
            Err(_) => panic!("{} at {} panics", self.role, NODES[self.node]),
            // The service manager starts the process again.
            Ok(Err(error)) if error.message().contains(DISK_ERROR) => {}
            Ok(outcome) => panic!("{} at {} ends with {outcome:?}", self.role, NODES[self.node]),
        }
    }

    pub(crate) fn kill(&mut self) {
        for Thread { turn, handle, .. } in self.threads.drain(..) {
            drop(turn);
            assert!(handle.join().is_err_and(|payload| payload.is::<Crash>()));
        }
        self.start_at = self.sim.elapsed() + downtime(&self.sim);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn downtime(sim: &Simulator) -> Duration {
    Duration::from_millis(sim.below(if sim.one_in(8) { 5000 } else { 200 }) as u64)
}

fn run_hub(mut switchboard: Switchboard, node: usize, network: &Network, sim: &Simulator) -> Result<()> {
    // The hub reads tokio's clock.
    let clock = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (_runtime, mut advanced_to) = (clock.enter(), sim.elapsed());
    network.forget_connections(node);
    loop {
        let now = sim.elapsed();
        clock.block_on(tokio::time::advance(now - std::mem::replace(&mut advanced_to, now)));
        network.deliver(node, &mut switchboard);
        switchboard.turn()?;
        let sent_bytes = network.collect(node, &mut switchboard);
        Shutdown::default().wait(Duration::from_millis(u64::from(sent_bytes == 0)));
    }
}
