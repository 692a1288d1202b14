//! Keeps one thread for each bundle link of the configuration, so that a slow disk holds up nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use redoferry_common::config::{Link, LinkKind};
use redoferry_common::{Context, Error, Result, Shutdown};
use redoferry_queue::Severity;
use tokio::sync::watch;

use super::diode::{DiodeReceiveLink, DiodeSendLink, DiodeSettings};
use super::folder::FolderLink;
use super::nats;
use crate::alerts::Alerts;
use crate::bundle::{BundleLink, Carries, Endpoint, LinkStatus, Writer};
use crate::setup::Setup;
use crate::traffic::Traffic;

const POLL_EVERY: Duration = Duration::from_millis(250);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

struct Running {
    link: Link,
    stop: Shutdown,
    thread: JoinHandle<()>,
}

/// Starts and stops threads as the hub publishes new setups. Returns once the hub and every thread have stopped.
pub(crate) fn run_bundle_links(published: &watch::Receiver<Arc<Setup>>, link_status: &LinkStatus, traffic: &Traffic) {
    let mut running: BTreeMap<String, Running> = BTreeMap::new();
    let servers = nats::Servers::default();
    loop {
        let (setup, is_stopping) = (published.borrow().clone(), published.has_changed().is_err());
        let own_links = setup.config.links.iter().filter(|_| !is_stopping);
        let wanted: BTreeMap<_, _> =
            own_links.filter_map(|link| Some((label(link, &setup.config.node)?, link))).collect();
        let is_outdated = |name: &String, it: &mut Running| {
            !wanted.get(name).is_some_and(|link| link.is_same_as(&it.link)) || it.thread.is_finished()
        };
        let outdated: Vec<_> = running.extract_if(.., is_outdated).collect();
        outdated.iter().for_each(|(_, it)| it.stop.request());
        for (name, it) in outdated {
            if it.thread.join().is_err() {
                tracing::error!("{name}: its thread failed and starts again; report this as a bug");
            }
            link_status.by_link().remove(&name);
        }
        if is_stopping {
            return;
        }
        for (name, link) in wanted {
            if running.contains_key(&name) {
                continue;
            }
            let (link, stop) = (link.clone(), Shutdown::default());
            let worker = Worker::new(&name, &link, published.clone(), link_status, traffic, &servers);
            let (builder, its_stop) = (std::thread::Builder::new().name("bundles".to_owned()), stop.clone());
            match builder.spawn(move || worker.run(&its_stop)).context(|| "cannot start its thread") {
                Ok(thread) => drop(running.insert(name, Running { link, stop, thread })),
                Err(error) => drop(link_status.by_link().insert(name, stopped_by(error))),
            }
        }
        std::thread::park_timeout(POLL_EVERY);
    }
}

/// Returns the name of a bundle link that ends at `node`, for messages and alerts. Other links have none.
fn label(link: &Link, node: &str) -> Option<String> {
    let peer = link.other_end(node)?;
    match &link.kind {
        LinkKind::Folder { path, .. } => Some(format!("folder {} with {peer}", path.display())),
        LinkKind::Diode { address, .. } if link.between[0] == node => Some(format!("diode to {peer} at {address}")),
        LinkKind::Diode { address, .. } => Some(format!("diode from {peer} at {address}")),
        LinkKind::Nats { server, .. } => Some(format!("{} with {peer}", server.url)),
        _ => None,
    }
}

fn stopped_by(error: Error) -> Alerts {
    [("stopped".to_owned(), (Severity::Error, error))].into()
}

pub struct Worker {
    name: String,
    link: Link,
    setup: watch::Receiver<Arc<Setup>>,
    link_status: LinkStatus,
    traffic: Traffic,
    servers: nats::Servers,
}

impl Worker {
    fn new(
        name: &str,
        link: &Link,
        setup: watch::Receiver<Arc<Setup>>,
        link_status: &LinkStatus,
        traffic: &Traffic,
        servers: &nats::Servers,
    ) -> Self {
        let (name, link, link_status) = (name.to_owned(), link.clone(), link_status.clone());
        Self { name, link, setup, link_status, traffic: traffic.clone(), servers: servers.clone() }
    }

    /// Makes a worker for each bundle link of the present setup, for a caller that brings its own threads.
    pub fn for_each_link(setup: &watch::Receiver<Arc<Setup>>, link_status: &LinkStatus) -> Vec<Self> {
        let (config, (traffic, servers)) = (setup.borrow().config.clone(), Default::default());
        let worker =
            |link| Some(Self::new(&label(link, &config.node)?, link, setup.clone(), link_status, &traffic, &servers));
        config.links.iter().filter_map(worker).collect()
    }

    pub fn run(self, stop: &Shutdown) {
        let mut opened = None;
        loop {
            let mut alerts = Alerts::new();
            let pause = self.step(&mut opened, &mut alerts).unwrap_or_else(|error| {
                alerts.extend(stopped_by(error));
                PAUSE_AFTER_ERROR
            });
            self.link_status.by_link().insert(self.name.clone(), alerts);
            if stop.wait(pause) {
                return;
            }
        }
    }

    fn step(&self, opened: &mut Option<(Endpoint, Box<dyn BundleLink>)>, alerts: &mut Alerts) -> Result<Duration> {
        let setup = self.setup.borrow().clone();
        let (endpoint, link) = match opened {
            Some(opened) => opened,
            None => opened.insert(self.open(&setup)?),
        };
        endpoint.setup = setup;
        link.step(endpoint, alerts)
    }

    fn open(&self, setup: &Arc<Setup>) -> Result<(Endpoint, Box<dyn BundleLink>)> {
        let (link, traffic) = (&self.link, self.traffic.clone());
        let peer = link.other_end(&setup.config.node).unwrap_or_default();
        let endpoint = Endpoint::open(setup.clone(), peer, self.link_status.clone())?;
        let link: Box<dyn BundleLink> = match &link.kind {
            LinkKind::Folder { path, capacity_bytes, resend_after, carries_only_loads } => {
                let carries = if *carries_only_loads { Carries::Loads } else { Carries::Changes };
                let writer = Writer::new(*capacity_bytes, *resend_after, carries);
                Box::new(FolderLink::open(path, writer, &endpoint, traffic)?)
            }
            LinkKind::Diode { address, listen, loss, retain } => {
                let bits_per_second = link.rate_bits_per_second.unwrap_or(1).max(1);
                let settings = DiodeSettings { bits_per_second, loss: *loss, retain: *retain };
                match link.between[1] == peer {
                    true => Box::new(DiodeSendLink::open(settings, address, traffic)?),
                    false => Box::new(DiodeReceiveLink::open(settings, listen.as_ref().unwrap_or(address), traffic)?),
                }
            }
            LinkKind::Nats { server, resend_after } => {
                nats::open(&self.servers, server, *resend_after, &endpoint, traffic)?
            }
            _ => return Err(Error::failed("it carries no bundles").fix("report this as a bug")),
        };
        Ok((endpoint, link))
    }
}
