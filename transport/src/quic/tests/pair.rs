//! Two nodes on a simulated line, with real queues, hubs, sessions and QUIC. The test's task stands in for the hubs'
//! threads.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use redoferry_common::config::LiveConfig;
use redoferry_common::{Batch, Cell, Change, Commit, Entry, Op, StreamName, Transaction, Value};
use redoferry_queue::{Inbox, Outbox, PassCommit};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::air::{Air, Shape};
use crate::hub::Hub;
use crate::quic::{Listener, Network, run_on};
use crate::setup::Setup;
use crate::{Traffic, generate_key};

/// hq sends `urgent`, of rank 1, and `bulk`, of rank 9, to ship.
pub(super) const HQ: usize = 0;
pub(super) const SHIP: usize = 1;
const NAMES: [&str; 2] = ["hq", "ship"];
pub(super) const ADDRESS: &str = "127.0.0.1:7840";

pub(super) struct Pair {
    pub(super) air: Air,
    /// How often the hubs get a turn.
    pub(super) turn_every: Duration,
    listening_end: usize,
    hubs: [Option<Hub>; 2],
    pub(super) outbox: Outbox,
    pub(super) inbox: Inbox,
    folders: [TempDir; 2],
}

pub(super) fn stream(policy: &str) -> StreamName {
    StreamName { origin: "hq".into(), policy: policy.into() }
}

/// The keys of a `[[link]]` that tell the truth about `shape`.
pub(super) fn stated(shape: Shape) -> String {
    format!("rate = '{} bit/s'\nrtt = '{}ms'", shape.bits_per_second, shape.round_trip.as_millis())
}

impl Pair {
    pub(super) fn new(shape: Shape, link_keys: &str, listening_end: usize) -> Self {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let mut nodes = String::new();
        for (end, folder) in folders.iter().enumerate() {
            let key = generate_key(&folder.path().join("node.key")).unwrap();
            let address = if end == listening_end { format!("address = '{ADDRESS}'\n") } else { String::new() };
            nodes += &format!("[[node]]\nname = '{}'\nkeys = ['{key}']\n{address}", NAMES[end]);
        }
        nodes += &format!("[[link]]\nbetween = ['hq', 'ship']\n{link_keys}");
        for (name, folder) in NAMES.iter().zip(&folders) {
            let write = |file: &str, text: &str| std::fs::write(folder.path().join(file), text).unwrap();
            std::fs::create_dir(folder.path().join("policies")).unwrap();
            write("redoferry.toml", &format!("node = '{name}'\nstate = 'state'"));
            write("policies/nodes.toml", &nodes);
            for (policy, rank) in [("urgent", 1), ("bulk", 9)] {
                let route = format!("[[route]]\nfrom = 'hq'\nto = 'ship'\nrank = {rank}");
                let text = format!("name = '{policy}'\n[[table]]\nname = 'APP.{policy}'\n{route}");
                write(&format!("policies/{policy}.toml"), &text);
            }
        }
        Self {
            air: Air::new(shape),
            turn_every: shape.time_for(1200).clamp(Duration::from_millis(10), Duration::from_millis(100)),
            listening_end,
            hubs: [None, None],
            outbox: Outbox::open(&folders[HQ].path().join("state")).unwrap(),
            inbox: Inbox::open(&folders[SHIP].path().join("state")).unwrap(),
            folders,
        }
    }

    pub(super) fn started(mut self) -> Self {
        [HQ, SHIP].into_iter().for_each(|end| self.restart(end));
        self
    }

    pub(super) fn setup(&self, end: usize) -> Setup {
        Setup::load(LiveConfig::load(self.folders[end].path()).unwrap().current()).unwrap()
    }

    /// What ran there before says no farewell and saves nothing.
    pub(super) fn restart(&mut self, end: usize) {
        self.air.unplug(end);
        let setup = self.setup(end);
        let traffic = Traffic::default();
        let (hub, handle) = Hub::open(LiveConfig::fixed((*setup.config).clone()), setup).unwrap();
        let listener = (end == self.listening_end).then(|| {
            let socket = self.air.socket(end, ADDRESS.parse().ok());
            Listener::over(socket, &handle.current_setup(), &traffic).unwrap()
        });
        let air = self.air.clone();
        let bind_towards = Arc::new(move |_: SocketAddr| Ok(air.socket(end, None)));
        tokio::spawn(run_on(handle, listener, Network { bind_towards, traffic }));
        self.hubs[end] = Some(hub);
    }

    /// Stops an end's hub as a signal would, and leaves its sockets working.
    pub(super) fn stop(&mut self, end: usize) {
        self.hubs[end] = None;
    }

    /// Commits a batch of one entry, with `bytes` that don't compress.
    pub(super) fn capture(&self, policy: &str, bytes: usize) -> Batch {
        let stream = self.outbox.open_stream(policy).unwrap();
        let mut noise = vec![0; bytes];
        fastrand::Rng::with_seed(stream.head.entry).fill(&mut noise);
        let set = vec![Cell::new(0, Value::Bytes(noise.into()))];
        let changes = vec![Change { table: Default::default(), op: Op::Insert, key: vec![], set }];
        let entry = Entry::Transaction(Transaction { commit: Commit::default(), continues: false, changes });
        let (batch, mut pass) = (Batch::encode(stream.head, 7, &[entry]).unwrap(), PassCommit::default());
        pass.heads.push((stream.id, batch.end()));
        pass.batches.push((stream.id, batch.clone()));
        self.outbox.commit_pass(&pass).unwrap();
        batch
    }

    async fn turn(&mut self) {
        self.hubs.iter_mut().flatten().for_each(|hub| _ = hub.turn(Duration::ZERO).unwrap());
        sleep(self.turn_every).await;
    }

    pub(super) async fn run_for(&mut self, span: Duration) {
        let end = Instant::now() + span;
        while Instant::now() < end {
            self.turn().await;
        }
    }

    /// Says how long it took.
    pub(super) async fn run_until(&mut self, holds: impl Fn(&Self) -> bool) -> Duration {
        let started = Instant::now();
        while !holds(self) {
            assert!(started.elapsed() < Duration::from_secs(4000), "what was waited for never happened");
            self.turn().await;
        }
        started.elapsed()
    }

    pub(super) async fn run_until_stored(&mut self, policy: &str, batch: &Batch) -> Duration {
        let name = stream(policy);
        self.run_until(|pair| pair.inbox.ready_through(&name).unwrap() >= batch.end().entry).await
    }
}
