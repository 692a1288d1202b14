//! A node in a temporary folder. Tests play capture and apply through its queues.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use redoferry_common::config::LiveConfig;
use redoferry_common::{
    ApplyReport, Batch, Cell, Change, Commit, Entry, Op, Receipt, Result, Shutdown, StreamName, Transaction, Value,
};
use redoferry_queue::{Inbox, OutStream, Outbox, PassCommit};
use redoferry_transport::{Traffic, Transport, generate_key};

/// Only keeps a failing test from hanging.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub(crate) fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "what was waited for never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn stock() -> StreamName {
    StreamName { origin: "hq".into(), policy: "stock".into() }
}

pub(crate) struct Site {
    name: &'static str,
    pub(crate) key: String,
    /// Where the other site dials this one.
    pub(crate) address: Option<SocketAddr>,
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) queue_settings: &'static str,
    pub(crate) outbox: Outbox,
    pub(crate) inbox: Inbox,
    pub(crate) traffic: Traffic,
    running: Option<(Shutdown, JoinHandle<Result<()>>)>,
    folder: tempfile::TempDir,
}

/// hq and ship, which both route `stock` from hq to ship.
pub(crate) fn pair() -> (Site, Site) {
    let (hq, ship) = (Site::new("hq"), Site::new("ship"));
    for (site, other) in [(&hq, &ship), (&ship, &hq)] {
        site.route("stock");
        site.know(other);
    }
    (hq, ship)
}

impl Site {
    pub(crate) fn new(name: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("policies")).unwrap();
        let state = folder.path().join("state");
        Self {
            name,
            key: generate_key(&folder.path().join("node.key")).unwrap(),
            address: None,
            listen: None,
            queue_settings: "",
            outbox: Outbox::open(&state).unwrap(),
            inbox: Inbox::open(&state).unwrap(),
            traffic: Traffic::default(),
            running: None,
            folder,
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn know(&self, other: &Self) {
        self.know_with_key(other, &other.key);
    }

    pub(crate) fn know_with_key(&self, other: &Self, key: &str) {
        let block = |site: &Self, key: &str| {
            let address = site.address.map(|address| format!("address = \"{address}\"\n")).unwrap_or_default();
            format!("[[node]]\nname = \"{}\"\nkeys = [\"{key}\"]\n{address}", site.name)
        };
        std::fs::write(self.path("policies/nodes.toml"), block(self, &self.key) + &block(other, key)).unwrap();
    }

    pub(crate) fn route(&self, policy: &str) {
        let text = format!("name = '{policy}'\n[[table]]\nname = 'APP.{policy}'\n[[route]]\nfrom = 'hq'\nto = 'ship'");
        std::fs::write(self.path(&format!("policies/{policy}.toml")), text).unwrap();
    }

    pub(crate) fn bind(&self) -> Result<Transport> {
        let listen = self.listen.map(|address| format!("listen = '{address}'")).unwrap_or_default();
        let text = format!("node = '{}'\nstate = 'state'\n{listen}\n[queue]\n{}", self.name, self.queue_settings);
        std::fs::write(self.path("redoferry.toml"), text).unwrap();
        Transport::bind(LiveConfig::load(self.folder.path()).unwrap())
    }

    /// Starts on a free port, and keeps that port for restarts.
    pub(crate) fn start_listening(&mut self) {
        self.listen = Some(([127, 0, 0, 1], 0).into());
        self.start();
        self.address = self.listen;
    }

    pub(crate) fn start(&mut self) {
        let (transport, shutdown) = (self.bind().unwrap(), Shutdown::default());
        (self.listen, self.traffic) = (transport.local_address(), transport.traffic());
        self.running = Some((shutdown.clone(), std::thread::spawn(move || transport.run(&shutdown))));
    }

    pub(crate) fn stop(&mut self) {
        if let Some((shutdown, thread)) = self.running.take() {
            shutdown.request();
            thread.join().unwrap().unwrap();
        }
    }

    /// Commits batches of one entry each, with `bytes` that don't compress.
    pub(crate) fn capture(&self, policy: &str, batches: usize, bytes: usize) -> OutStream {
        let mut stream = self.outbox.open_stream(policy).unwrap();
        let mut pass = PassCommit::default();
        for _ in 0..batches {
            let mut noise = vec![0; bytes];
            fastrand::Rng::with_seed(stream.head.entry).fill(&mut noise);
            let set = vec![Cell::new(0, Value::Bytes(noise.into()))];
            let changes = vec![Change { table: Default::default(), op: Op::Insert, key: vec![], set }];
            let entry = Entry::Transaction(Transaction { commit: Commit::default(), continues: false, changes });
            let batch = Batch::encode(stream.head, 7, &[entry]).unwrap();
            stream.head = batch.end();
            pass.batches.push((stream.id, batch));
        }
        pass.heads.push((stream.id, stream.head));
        self.outbox.commit_pass(&pass).unwrap();
        stream
    }

    /// Reports all of `stock` that has arrived as applied.
    pub(crate) fn apply(&self) {
        let applied = self.inbox.receipt(&stock()).unwrap().stored;
        self.inbox.report(&stock(), &ApplyReport { applied, ..ApplyReport::default() }).unwrap();
    }

    pub(crate) fn heard(&self, stream: &OutStream) -> Receipt {
        self.outbox.delivery(stream.id, "ship").unwrap().receipt
    }

    #[track_caller]
    pub(crate) fn wait_for_delivery(&self, stream: &OutStream) {
        wait_until(|| self.heard(stream).stored == stream.head);
    }

    #[track_caller]
    pub(crate) fn wait_for_condition(&self, words: &str) {
        wait_until(|| self.outbox.alerts().unwrap().iter().any(|it| it.message.contains(words) && it.fix.is_some()));
    }

    #[track_caller]
    pub(crate) fn wait_for_health(&self) {
        wait_until(|| self.outbox.alerts().unwrap().is_empty());
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.stop();
    }
}
