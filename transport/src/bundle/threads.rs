//! Keeps one thread for each bundle link of the configuration, so that a slow disk holds up nothing else.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use redoferry_common::config::{Link, LinkKind, LiveConfig};
use redoferry_common::{Context, Error, Result, Shutdown};
use redoferry_queue::Severity;
use tokio::sync::watch;

use super::{Carrier, Exchange};
use crate::setup::Setup;
use crate::{Traffic, diode, folder, nats};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// What is wrong, by subject.
pub(crate) type Troubles = BTreeMap<String, (Severity, Error)>;

/// What the links' threads tell the hub, which shows conditions and cleans up the outbox.
#[derive(Clone, Default)]
pub struct Board(Arc<Posts>);

#[derive(Default)]
struct Posts {
    troubles: Mutex<BTreeMap<String, Troubles>>,
    has_news: AtomicBool,
}

impl Board {
    pub(crate) fn troubles(&self) -> Troubles {
        let mut all = Troubles::new();
        for (link, troubles) in self.by_link().iter() {
            for (subject, (severity, error)) in troubles {
                all.insert(format!("{link}: {subject}"), (*severity, error.clone().within(link)));
            }
        }
        all
    }

    /// Whether a receipt has been recorded, or entries released, since the last call.
    pub(crate) fn take_news(&self) -> bool {
        self.0.has_news.swap(false, Relaxed)
    }

    pub(super) fn note_news(&self) {
        self.0.has_news.store(true, Relaxed);
    }

    fn by_link(&self) -> MutexGuard<'_, BTreeMap<String, Troubles>> {
        self.0.troubles.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ends [`run`] however its owner ends, by a panic too.
pub(crate) struct StopOnDrop<'a>(pub(crate) &'a Shutdown);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.request();
    }
}

struct Running {
    link: Link,
    stop: Shutdown,
    thread: JoinHandle<()>,
}

/// Returns once a stop is requested and every link has ended.
pub(crate) fn run(config: &LiveConfig, setup: Arc<Setup>, board: &Board, traffic: &Traffic, shutdown: &Shutdown) {
    let published = watch::Sender::new(setup);
    let mut running: BTreeMap<String, Running> = BTreeMap::new();
    let servers = nats::Servers::default();
    let mut is_stopping = false;
    loop {
        let (current, mut setup) = (config.current(), published.borrow().clone());
        if !Arc::ptr_eq(&current, &setup.config) {
            setup = Arc::new(setup.edited(current));
            published.send_replace(setup.clone());
        }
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
            board.by_link().remove(&name);
        }
        if is_stopping {
            return;
        }
        for (name, link) in wanted {
            if running.contains_key(&name) {
                continue;
            }
            let (link, stop) = (link.clone(), Shutdown::default());
            let worker = Worker::new(&name, &link, published.subscribe(), board, traffic, &servers);
            let (builder, its_stop) = (std::thread::Builder::new().name("bundles".to_owned()), stop.clone());
            match builder.spawn(move || worker.run(&its_stop)).context(|| "cannot start its thread") {
                Ok(thread) => drop(running.insert(name, Running { link, stop, thread })),
                Err(error) => drop(board.by_link().insert(name, stopped_by(error))),
            }
        }
        is_stopping = shutdown.wait(LOOK_EVERY);
    }
}

/// Names a bundle link that ends at `node`, in messages and in the outbox.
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

fn stopped_by(error: Error) -> Troubles {
    [("stopped".to_owned(), (Severity::Error, error))].into()
}

pub struct Worker {
    name: String,
    link: Link,
    setup: watch::Receiver<Arc<Setup>>,
    board: Board,
    traffic: Traffic,
    servers: nats::Servers,
}

impl Worker {
    fn new(
        name: &str,
        link: &Link,
        setup: watch::Receiver<Arc<Setup>>,
        board: &Board,
        traffic: &Traffic,
        servers: &nats::Servers,
    ) -> Self {
        let (name, link, board) = (name.to_owned(), link.clone(), board.clone());
        Self { name, link, setup, board, traffic: traffic.clone(), servers: servers.clone() }
    }

    /// Makes a worker for each bundle link of the present setup, for a caller that brings its own threads.
    pub fn for_each_link(setup: &watch::Receiver<Arc<Setup>>, board: &Board) -> Vec<Self> {
        let (config, (traffic, servers)) = (setup.borrow().config.clone(), Default::default());
        let worker =
            |link| Some(Self::new(&label(link, &config.node)?, link, setup.clone(), board, &traffic, &servers));
        config.links.iter().filter_map(worker).collect()
    }

    pub fn run(self, stop: &Shutdown) {
        let mut opened = None;
        loop {
            let mut troubles = Troubles::new();
            let pause = self.turn(&mut opened, &mut troubles).unwrap_or_else(|error| {
                troubles.extend(stopped_by(error));
                PAUSE_AFTER_ERROR
            });
            self.board.by_link().insert(self.name.clone(), troubles);
            if stop.wait(pause) {
                return;
            }
        }
    }

    fn turn(&self, opened: &mut Option<(Exchange, Box<dyn Carrier>)>, troubles: &mut Troubles) -> Result<Duration> {
        let setup = self.setup.borrow().clone();
        let (exchange, carrier) = match opened {
            Some(opened) => opened,
            None => opened.insert(self.open(&setup)?),
        };
        exchange.setup = setup;
        carrier.turn(exchange, troubles)
    }

    fn open(&self, setup: &Arc<Setup>) -> Result<(Exchange, Box<dyn Carrier>)> {
        let (link, traffic) = (&self.link, self.traffic.clone());
        let peer = link.other_end(&setup.config.node).unwrap_or_default();
        let exchange = Exchange::open(setup.clone(), peer, self.board.clone())?;
        let carrier: Box<dyn Carrier> = match &link.kind {
            LinkKind::Folder { path, capacity_bytes, resend_after, carries_only_loads } => {
                let (capacity_bytes, resend_after, is_for_loads) =
                    (*capacity_bytes, *resend_after, *carries_only_loads);
                let terms = folder::Terms { path: path.clone(), capacity_bytes, resend_after, is_for_loads };
                Box::new(folder::Folder::open(terms, &exchange, traffic)?)
            }
            LinkKind::Diode { address, listen, loss, retain } => {
                let bits_per_second = link.rate_bits_per_second.unwrap_or(1).max(1);
                let terms = diode::Terms { bits_per_second, loss: *loss, retain: *retain };
                match link.between[1] == peer {
                    true => Box::new(diode::Sending::open(terms, address, traffic)?),
                    false => Box::new(diode::Listening::open(terms, listen.as_ref().unwrap_or(address), traffic)?),
                }
            }
            LinkKind::Nats { server, resend_after } => {
                nats::open(&self.servers, server, *resend_after, &exchange, traffic)?
            }
            _ => return Err(Error::failed("it carries no bundles").fix("report this as a bug")),
        };
        Ok((exchange, carrier))
    }
}
