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

use crate::fate::{Baton, Crash, Fate, Seat};
use crate::lines::Lines;
use crate::switchboard::Switchboard;
use crate::topology::{NODES, Topology};

type Work = Box<dyn FnOnce() -> Result<()> + Send>;

struct Thread {
    baton: Sender<()>,
    returned: Receiver<Duration>,
    handle: JoinHandle<Result<()>>,
    wake_at: Duration,
}

pub(crate) struct Process {
    pub node: usize,
    pub role: Role,
    threads: Vec<Thread>,
    start_at: Duration,
    fate: Fate,
}

impl Process {
    pub(crate) fn new(node: usize, role: Role, fate: &Fate) -> Self {
        Self { node, role, threads: Vec::new(), start_at: fate.elapsed() + downtime(fate), fate: fate.clone() }
    }

    pub(crate) fn start_if_due(&mut self, topology: &Topology, lines: &Lines) {
        if !self.threads.is_empty() || self.fate.elapsed() < self.start_at {
            return;
        }
        let config = LiveConfig::load(&topology.folder(self.node)).unwrap();
        match self.role {
            Role::Capture => {
                let source = topology.sources[self.node].clone();
                self.spawn(Box::new(move || redoferry_capture::harness::run(&config, move || source.connect(0))));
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
                let (switchboard, lines, node) = (Switchboard::new(config).unwrap(), lines.clone(), self.node);
                for link in switchboard.bundle_links() {
                    self.spawn(Box::new(move || {
                        link();
                        Ok(())
                    }));
                }
                let fate = self.fate.clone();
                self.spawn(Box::new(move || run_hub(switchboard, node, &lines, &fate)));
            }
        }
    }

    fn spawn(&mut self, work: Work) {
        let ((baton, taken), (giver, returned)) = (channel(), channel());
        let (fate, node) = (self.fate.clone(), self.node);
        let handle = std::thread::spawn(move || {
            let baton = Baton { taken, returned: giver };
            baton.take();
            environment::install(Seat { fate, node, baton: Some(baton) });
            work()
        });
        self.threads.push(Thread { baton, returned, handle, wake_at: Duration::ZERO });
    }

    pub(crate) fn due_threads(&self, now: Duration) -> impl Iterator<Item = usize> {
        self.threads.iter().enumerate().filter(move |(_, thread)| thread.wake_at <= now).map(|(index, _)| index)
    }

    /// Lets one thread run until it waits, gives way after a write, or takes its process down.
    pub(crate) fn step(&mut self, index: usize) -> Result<(), String> {
        let thread = &mut self.threads[index];
        thread.baton.send(()).unwrap();
        if let Ok(wake_at) = thread.returned.recv() {
            thread.wake_at = wake_at;
            return Ok(());
        }
        let ending = self.threads.remove(index).handle.join();
        self.kill();
        match ending {
            Err(payload) if payload.is::<Crash>() => Ok(()),
            Err(_) => Err(format!("{} at {} panics", self.role, NODES[self.node])),
            // The service manager starts it again.
            Ok(Err(error)) if error.message().contains("disk I/O error") => Ok(()),
            Ok(outcome) => Err(format!("{} at {} ends with {outcome:?}", self.role, NODES[self.node])),
        }
    }

    pub(crate) fn kill(&mut self) {
        for Thread { baton, handle, .. } in self.threads.drain(..) {
            drop(baton);
            assert!(handle.join().is_err_and(|payload| payload.is::<Crash>()));
        }
        self.start_at = self.fate.elapsed() + downtime(&self.fate);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn downtime(fate: &Fate) -> Duration {
    Duration::from_millis(fate.below(if fate.one_in(8) { 5000 } else { 200 }) as u64)
}

fn run_hub(mut switchboard: Switchboard, node: usize, lines: &Lines, fate: &Fate) -> Result<()> {
    // The hub reads tokio's clock.
    let clock = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (_within, mut told) = (clock.enter(), fate.elapsed());
    lines.forget_connections(node);
    loop {
        let now = fate.elapsed();
        clock.block_on(tokio::time::advance(now - std::mem::replace(&mut told, now)));
        lines.deliver(node, &mut switchboard);
        switchboard.turn()?;
        let has_sent = lines.collect(node, &mut switchboard);
        Shutdown::default().wait(Duration::from_millis(u64::from(!has_sent)));
    }
}
