//! The one thread that holds the queues and drives every session, whatever kind of link carries it.
//!
//! Whatever arrives while it waits for the disk is stored by its next write, so the busier it is, the fewer fsyncs a
//! batch costs.

mod conditions;
mod greeting;
mod queues;
mod reach;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use redoferry_common::config::LiveConfig;
use redoferry_common::{Error, Result, Shutdown};
use redoferry_queue::{Severity, poll_interval};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::bundle::{Board, Troubles};
use crate::callers::Callers;
use crate::link::{ConnectionId, Contact, Event, Farewell, HubHandle, Pipe};
use crate::session::Session;
use crate::setup::Setup;
use conditions::Conditions;
pub use greeting::greet_peers;
use queues::Queues;
use reach::Reach;

const CHORES_EVERY: Duration = Duration::from_millis(250);
const EVENTS_A_TURN_MAX: usize = 4096;
/// For the batches that are on their way out, shared among the connections.
const SENDING_MEMORY_BYTES: usize = 48 << 20;

pub struct Hub {
    config: LiveConfig,
    setup: Arc<Setup>,
    queues: Queues,
    callers: Callers,
    events: mpsc::Receiver<Event>,
    published_setup: watch::Sender<Arc<Setup>>,
    connected: watch::Sender<BTreeSet<String>>,
    /// At most one for each peer.
    connections: BTreeMap<ConnectionId, Connection>,
    reach: Reach,
    conditions: Conditions,
    poll_error: Option<Error>,
    chores_at: Instant,
}

struct Connection {
    contact: Contact,
    pipe: Pipe,
    session: Session,
    opened_at: Instant,
    room: Option<usize>,
    is_silent: bool,
}

impl Hub {
    pub fn open(config: LiveConfig, setup: Setup) -> Result<(Self, HubHandle)> {
        let (queues, callers) = (Queues::open(&setup.config)?, Callers::read(&setup.config.state_folder));
        let setup = Arc::new(setup);
        let (event_sender, events) = mpsc::channel();
        let (published_setup, connected) = (watch::Sender::new(setup.clone()), watch::Sender::default());
        let handle =
            HubHandle { events: event_sender, setup: published_setup.subscribe(), connected: connected.subscribe() };
        let hub = Self {
            config,
            setup,
            queues,
            callers,
            events,
            published_setup,
            connected,
            connections: BTreeMap::new(),
            reach: Reach::default(),
            conditions: Conditions::default(),
            poll_error: None,
            chores_at: Instant::now(),
        };
        Ok((hub, handle))
    }

    pub fn board(&self) -> Board {
        self.queues.board.clone()
    }

    pub(crate) fn run(mut self, shutdown: &Shutdown) -> Result<()> {
        let mut worked_at = Instant::now();
        while !shutdown.is_requested() {
            if self.turn(poll_interval(&self.setup.config, worked_at.elapsed()))? {
                worked_at = Instant::now();
            }
        }
        while let Some(id) = self.connections.keys().next().copied() {
            self.close(id, Farewell::Stopping);
        }
        Ok(())
    }

    /// Waits up to `pause` for news, does all that is due, and says whether there was news.
    pub fn turn(&mut self, pause: Duration) -> Result<bool> {
        let has_news = self.take_events(pause)? | self.poll_queues();
        if Instant::now() >= self.chores_at {
            self.do_chores();
            self.chores_at = Instant::now() + CHORES_EVERY;
        }
        let memory_bytes = SENDING_MEMORY_BYTES / self.connections.len().max(1);
        for Connection { contact, pipe, session, room, .. } in self.connections.values_mut() {
            session.memory_bytes = memory_bytes;
            let store = self.queues.for_peer(&self.setup, &contact.peer);
            session.settle(&store);
            if let Some(bytes) = room.map(|room| session.transmit(&store, room)).filter(|bytes| !bytes.is_empty()) {
                *room = None;
                // If the link is gone, its `Closed` is on the way.
                let _ = pipe.bytes.send(bytes);
            }
        }
        Ok(has_news)
    }

    /// Waits up to `pause` for links to report, and says whether any did.
    fn take_events(&mut self, pause: Duration) -> Result<bool> {
        let first = match self.events.recv_timeout(pause) {
            Ok(event) => event,
            Err(RecvTimeoutError::Timeout) => return Ok(false),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::failed("the network thread has ended").fix("start again, and report this as a bug"));
            }
        };
        let further: Vec<_> = self.events.try_iter().take(EVENTS_A_TURN_MAX).collect();
        [first].into_iter().chain(further).for_each(|event| self.on_event(event));
        Ok(true)
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Opened(id, contact, pipe) => self.accept(id, contact, pipe),
            Event::Received(id, bytes, _permit) => self.receive(id, &bytes),
            Event::Room(id, room) => {
                self.connections.entry(id).and_modify(|connection| connection.room = Some(room));
            }
            Event::Silent(id, is_silent) => {
                self.connections.entry(id).and_modify(|connection| connection.is_silent = is_silent);
            }
            Event::Closed(id) => self.close(id, Farewell::Replaced),
            Event::Failed(peer, cause) => self.reach.failed(&peer, cause),
            Event::Stranger(dispute, address) => self.reach.disputed(dispute, address),
        }
    }

    fn accept(&mut self, id: ConnectionId, contact: Contact, pipe: Pipe) {
        let rival = self.connections.iter().find(|(_, connection)| connection.contact.peer == contact.peer);
        let is_revoked = self.setup.owner_of(contact.key) != Some(&contact.peer);
        if is_revoked || rival.is_some_and(|(_, rival)| rival.wins_over(&contact)) {
            let _ = pipe.farewell.send(Farewell::Replaced);
            return;
        }
        let rival = rival.map(|(id, _)| *id);
        if let Some(address) = contact.called_from {
            self.callers.note(&contact.peer, address);
        }
        let session = Session::new(self.setup.plan_for(&contact.peer));
        let connection = Connection { contact, pipe, session, opened_at: Instant::now(), room: None, is_silent: false };
        self.connections.insert(id, connection);
        if let Some(rival) = rival {
            self.close(rival, Farewell::Replaced);
        }
        self.publish_connected();
    }

    fn receive(&mut self, id: ConnectionId, bytes: &[u8]) {
        let Some(Connection { contact, session, .. }) = self.connections.get_mut(&id) else { return };
        let was_greeted = session.is_greeted();
        if let Err(error) = session.receive(bytes) {
            self.reach.failed(&contact.peer, error.clone());
            self.close(id, Farewell::Fault(error));
        } else if session.is_greeted() && !was_greeted {
            tracing::info!("connected to {}", contact.peer);
            self.reach.welcomed(contact);
        }
    }

    fn close(&mut self, id: ConnectionId, farewell: Farewell) {
        let Some(Connection { contact, pipe, mut session, .. }) = self.connections.remove(&id) else { return };
        // What has crossed the link should not have to cross it again.
        let store = self.queues.for_peer(&self.setup, &contact.peer);
        session.settle(&store);
        session.keep_partials(&store, true);
        let _ = pipe.farewell.send(farewell);
        if session.is_greeted() {
            tracing::info!("a connection to {} has ended", contact.peer);
        }
        self.publish_connected();
    }

    fn publish_connected(&self) {
        self.connected.send_replace(self.connections.values().map(|it| it.contact.peer.clone()).collect());
    }

    /// Tells the sessions what other roles have written, and says whether they have.
    fn poll_queues(&mut self) -> bool {
        let plans = || self.connections.values().map(|connection| connection.session.plan());
        let is_relay = self.setup.config.routes_through().next().is_some();
        let reads_inbox = is_relay || plans().any(|plan| !plan.takes.is_empty());
        let changes = [
            if plans().any(|plan| !plan.sends.is_empty()) { self.queues.outbox.has_changed() } else { Ok(false) },
            if reads_inbox { self.queues.inbox.has_changed() } else { Ok(false) },
        ];
        self.poll_error = changes.iter().find_map(|change| change.clone().err());
        let [outbox_changed, inbox_changed] = changes.map(|change| change.unwrap_or(false));
        // A relay sends from its inbox, where one session's writes are news to the others.
        let inbox_changed = inbox_changed | (self.queues.has_stored.take() && is_relay);
        let outbox_changed = outbox_changed || inbox_changed && is_relay;
        for Connection { session, .. } in self.connections.values_mut() {
            if outbox_changed {
                session.outbox_changed();
            }
            if inbox_changed {
                session.inbox_changed();
            }
        }
        outbox_changed || inbox_changed
    }

    fn do_chores(&mut self) {
        self.follow_config();
        let cut_short = self.connections.iter().filter(|(_, it)| it.session.is_cut_short()).map(|(id, _)| *id);
        Vec::from_iter(cut_short).into_iter().for_each(|id| self.close(id, Farewell::Replaced));
        for Connection { contact, session, .. } in self.connections.values_mut() {
            session.keep_partials(&self.queues.for_peer(&self.setup, &contact.peer), false);
        }
        let purge_error = self.queues.purge(&self.setup.config).err().map(|error| error.within("cannot clean up"));
        let own = [
            ("keys", self.setup.problem.clone()),
            ("policies", self.config.problem()),
            ("queues", self.poll_error.clone().or(purge_error)),
        ];
        let own = own.into_iter().filter_map(|(subject, error)| Some((subject.to_owned(), error?)));
        let of_streams = self.connections.values().flat_map(|connection| connection.session.troubles());
        let mut troubles: Troubles =
            own.chain(of_streams).map(|(subject, error)| (subject, (Severity::Error, error))).collect();
        let answers = |peer: &str| {
            let connection = self.connections.values().find(|it| it.contact.peer == peer && it.session.is_greeted());
            connection.map(|connection| !connection.is_silent)
        };
        self.reach.report(&self.setup, answers, &mut troubles);
        troubles.extend(self.queues.board.troubles());
        self.conditions.show(&troubles, &self.queues.outbox);

        for Connection { session, .. } in self.connections.values_mut().filter(|it| it.session.has_store_error()) {
            session.outbox_changed();
            session.inbox_changed();
        }
    }

    /// Ends the sessions that an edit concerns. Their successors start from the new routes and keys.
    fn follow_config(&mut self) {
        let config = self.config.current();
        if Arc::ptr_eq(&config, &self.setup.config) {
            return;
        }
        let setup = Arc::new(self.setup.edited(config));
        let has_new_key = setup.key.public != self.setup.key.public;
        let is_outdated = |Connection { contact, session, .. }: &Connection| {
            let links = |setup: &Setup| {
                let links = setup.config.links_to(&contact.peer).filter(|link| link.is_session());
                links.map(|link| (link.kind.clone(), link.rate_bits_per_second, link.round_trip)).collect::<Vec<_>>()
            };
            setup.owner_of(contact.key) != Some(&contact.peer)
                || *session.plan() != setup.plan_for(&contact.peer)
                || links(&setup) != links(&self.setup)
        };
        let outdated = self.connections.iter().filter(|(_, connection)| has_new_key || is_outdated(connection));
        let outdated: Vec<_> = outdated.map(|(id, _)| *id).collect();
        self.published_setup.send_replace(setup.clone());
        self.setup = setup;
        outdated.into_iter().for_each(|id| self.close(id, Farewell::Replaced));
    }
}

impl Connection {
    /// The newest connection wins, since the peer may have restarted. But when both nodes dial at once they may differ
    /// on which is newest, so both keep the one that the node with the lower name dialled.
    fn wins_over(&self, newer: &Contact) -> bool {
        let plan = self.session.plan();
        let is_preferred = |contact: &Contact| contact.is_dialled_here == (plan.node < plan.peer);
        let at_once = Duration::from_secs(1) + 8 * newer.round_trip;
        is_preferred(&self.contact) && !is_preferred(newer) && self.opened_at.elapsed() < at_once
    }
}
