//! A node in a temporary folder. Tests play capture and apply through its queues.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use redoferry_common::config::LiveConfig;
use redoferry_common::{ApplyReport, Receipt, Result, Shutdown};
use redoferry_queue::{Inbox, OutStream, Outbox};

use super::entries::{commit, stock, transaction};
use crate::{Setup, Traffic, Transport, generate_key};

/// Only keeps a failing test from hanging.
const TIMEOUT: Duration = Duration::from_secs(120);

#[track_caller]
pub(crate) fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < TIMEOUT, "what was waited for never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Returns a loopback address whose UDP and TCP ports are free, and that no other test of this process was given.
pub(crate) fn free_address() -> SocketAddr {
    static GIVEN: Mutex<BTreeSet<SocketAddr>> = Mutex::new(BTreeSet::new());
    // The system picks higher ports for diallers, so none of them can take this port while a site is stopped.
    let candidates = std::iter::repeat_with(|| SocketAddr::from(([127, 0, 0, 1], fastrand::u16(10_000..32_000))));
    let mut free = candidates.filter(|it| GIVEN.lock().unwrap().insert(*it));
    free.find(|it| UdpSocket::bind(it).is_ok() && TcpListener::bind(it).is_ok()).unwrap()
}

pub(crate) struct Site {
    pub(crate) name: &'static str,
    pub(crate) key: String,
    /// Where the other site dials this one.
    pub(crate) address: Option<SocketAddr>,
    /// Lines for `redoferry.toml`.
    pub(crate) settings: String,
    pub(crate) queue_settings: &'static str,
    pub(crate) outbox: Outbox,
    pub(crate) inbox: Inbox,
    pub(crate) traffic: Traffic,
    running: Option<(Shutdown, JoinHandle<Result<()>>)>,
    folder: tempfile::TempDir,
}

/// hq and ship, which both route `stock` from hq to ship.
pub(crate) fn hq_and_ship() -> (Site, Site) {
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
            settings: String::new(),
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

    pub(crate) fn write(&self, file: &str, text: &str) {
        std::fs::write(self.path(file), text).unwrap();
    }

    /// Returns this site's block for `nodes.toml`.
    pub(crate) fn listed_with(&self, key: &str) -> String {
        let address = self.address.map(|address| format!("address = '{address}'\n")).unwrap_or_default();
        format!("[[node]]\nname = '{}'\nkeys = [\"{key}\"]\n{address}", self.name)
    }

    pub(crate) fn listed(&self) -> String {
        self.listed_with(&self.key)
    }

    /// Writes a `nodes.toml` that holds this site's own block and `rest`.
    pub(crate) fn write_nodes(&self, rest: &str) {
        self.write("policies/nodes.toml", &(self.listed() + rest));
    }

    pub(crate) fn know(&self, other: &Self) {
        self.write_nodes(&other.listed());
    }

    /// Writes a policy with one route from `from` to each of `to`. `route_keys` go into every route.
    pub(crate) fn write_policy(&self, policy: &str, from: &str, to: &[&str], route_keys: &str) {
        let routes = to.iter().map(|to| format!("[[route]]\nfrom = '{from}'\nto = '{to}'\n{route_keys}\n"));
        let text = format!("name = '{policy}'\n[[table]]\nname = 'APP.{policy}'\n{}", String::from_iter(routes));
        self.write(&format!("policies/{policy}.toml"), &text);
    }

    pub(crate) fn route(&self, policy: &str) {
        self.write_policy(policy, "hq", &["ship"], "");
    }

    pub(crate) fn config(&self) -> Result<LiveConfig> {
        let text =
            format!("node = '{}'\nstate = 'state'\n{}\n[queue]\n{}", self.name, self.settings, self.queue_settings);
        self.write("redoferry.toml", &text);
        Ok(LiveConfig::load(self.folder.path())?.polling_every(Duration::from_millis(100)))
    }

    pub(crate) fn setup(&self) -> Setup {
        Setup::load(self.config().unwrap().current()).unwrap()
    }

    /// Closes this site's handles on its queues while `change` runs on the state folder.
    pub(crate) fn change_state(&mut self, change: impl FnOnce(&Path)) {
        let (elsewhere, state) = (tempfile::tempdir().unwrap(), self.path("state"));
        let open = |folder: &Path| (Inbox::open(folder).unwrap(), Outbox::open(folder).unwrap());
        (self.inbox, self.outbox) = open(elsewhere.path());
        change(&state);
        (self.inbox, self.outbox) = open(&state);
    }

    pub(crate) fn bind(&self) -> Result<Transport> {
        Transport::bind(self.config().unwrap())
    }

    /// Starts on a free port, and keeps that port for restarts.
    pub(crate) fn start_listening(&mut self) {
        let address = free_address();
        (self.address, self.settings) = (Some(address), format!("listen = '{address}'"));
        self.start();
    }

    pub(crate) fn start(&mut self) {
        let (transport, shutdown) = (self.bind().unwrap(), Shutdown::default());
        self.traffic = transport.traffic();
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
        commit(&self.outbox, policy, batches, |entry| vec![transaction(entry, bytes, false)])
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
    pub(crate) fn wait_for_alert(&self, words: &str) {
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
