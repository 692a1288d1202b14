//! The thread that holds the queues and drives every session, whichever kind of link carries it.
//!
//! The hub takes events from the links, moves each session on, and shows alerts. All that arrives while the hub waits
//! for the disk is stored by one write, so a busy hub needs fewer fsyncs.

mod alert_log;
mod queues;
mod reachability;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use redoferry_common::config::LiveConfig;
use redoferry_common::{Error, Result, Shutdown};
use redoferry_queue::{Severity, poll_interval};
use tokio::time::Instant;

use self::alert_log::AlertLog;
use self::queues::Queues;
use crate::connection::{
    CloseReason, ConnectionHandle, ConnectionId, HubHandle, LinkChannels, LinkEvent, Liveness, PeerInfo,
};
use crate::peer_addresses::PeerAddresses;
use crate::session::{KeepPartials, Session};
use crate::{Activity, Alerts, Setup};

pub(crate) use reachability::{GRACE_PERIOD, Reachability, can_dial, misconfigured, session_kinds};

const MAINTENANCE_EVERY: Duration = Duration::from_millis(250);
pub(crate) const EVENTS_PER_STEP_MAX: usize = 4096;
/// The memory for outgoing batches, which all connections share.
const SENDING_MEMORY_BYTES: usize = 48 << 20;

pub struct Hub {
    config: LiveConfig,
    setup: Arc<Setup>,
    queues: Queues,
    peer_addresses: PeerAddresses,
    links: LinkChannels,
    /// There is at most one connection for each peer.
    connections: BTreeMap<ConnectionId, Connection>,
    reachability: Reachability,
    alert_log: AlertLog,
    poll_error: Option<Error>,
    maintenance_at: Instant,
}

struct Connection {
    info: PeerInfo,
    handle: ConnectionHandle,
    session: Session,
    opened_at: Instant,
    room: Option<usize>,
    liveness: Liveness,
}

impl Hub {
    pub fn open(config: LiveConfig, setup: Setup) -> Result<(Self, HubHandle)> {
        let setup = Arc::new(setup);
        let (handle, links) = HubHandle::new(setup.clone());
        let hub = Self {
            queues: Queues::open(&setup.config, handle.status.clone())?,
            peer_addresses: PeerAddresses::read(&setup.config.state_folder),
            config,
            setup,
            links,
            connections: BTreeMap::new(),
            reachability: Reachability::default(),
            alert_log: AlertLog::default(),
            poll_error: None,
            maintenance_at: Instant::now(),
        };
        Ok((hub, handle))
    }

    pub(crate) fn run(mut self, shutdown: &Shutdown) -> Result<()> {
        let mut worked_at = Instant::now();
        while !shutdown.is_requested() {
            if self.step(poll_interval(&self.setup.config, worked_at.elapsed()))? == Activity::Busy {
                worked_at = Instant::now();
            }
        }
        while let Some(id) = self.connections.keys().next().copied() {
            self.close(id, CloseReason::Stopping);
        }
        Ok(())
    }

    /// Waits up to `pause` for an event, then does everything that is due.
    pub fn step(&mut self, pause: Duration) -> Result<Activity> {
        let activities = [self.take_events(pause)?, self.poll_queues()];
        if Instant::now() >= self.maintenance_at {
            self.maintain();
            self.maintenance_at = Instant::now() + MAINTENANCE_EVERY;
        }
        let memory_bytes = SENDING_MEMORY_BYTES / self.connections.len().max(1);
        for Connection { info, handle, session, room, .. } in self.connections.values_mut() {
            session.memory_bytes = memory_bytes;
            let store = self.queues.for_peer(&self.setup, &info.peer);
            session.sync_queues(&store);
            if let Some(bytes) = room.map(|room| session.transmit(&store, room)).filter(|bytes| !bytes.is_empty()) {
                *room = None;
                // If the link is gone, its `Closed` is on the way.
                let _ = handle.bytes.send(bytes);
            }
        }
        Ok(Activity::busy_if(activities.contains(&Activity::Busy)))
    }

    /// Waits up to `pause` for an event from a link, and handles all that have come.
    fn take_events(&mut self, pause: Duration) -> Result<Activity> {
        let first = match self.links.events.recv_timeout(pause) {
            Ok(event) => event,
            Err(RecvTimeoutError::Timeout) => return Ok(Activity::Idle),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::failed("the network thread has ended").fix("start again, and report this as a bug"));
            }
        };
        let further: Vec<_> = self.links.events.try_iter().take(EVENTS_PER_STEP_MAX).collect();
        [first].into_iter().chain(further).for_each(|event| self.on_event(event));
        Ok(Activity::Busy)
    }

    fn on_event(&mut self, event: LinkEvent) {
        match event {
            LinkEvent::Opened(id, info, handle) => self.accept(id, info, handle),
            LinkEvent::Received(id, bytes, _permit) => self.receive(id, &bytes),
            LinkEvent::Writable(id, room) => {
                self.connections.entry(id).and_modify(|connection| connection.room = Some(room));
            }
            LinkEvent::Liveness(id, liveness) => {
                self.connections.entry(id).and_modify(|connection| connection.liveness = liveness);
            }
            LinkEvent::Closed(id) => self.close(id, CloseReason::Replaced),
            LinkEvent::Failed(peer, cause) => self.reachability.failed(&peer, cause),
            LinkEvent::UnknownPeer(rejection, address) => self.reachability.key_rejected(rejection, address),
        }
    }

    fn accept(&mut self, id: ConnectionId, info: PeerInfo, handle: ConnectionHandle) {
        let rival = self.connections.iter().find(|(_, connection)| connection.info.peer == info.peer);
        let is_revoked = self.setup.owner_of(info.key) != Some(&info.peer);
        if is_revoked || rival.is_some_and(|(_, rival)| rival.wins_over(&info)) {
            let _ = handle.close.send(CloseReason::Replaced);
            return;
        }
        let rival = rival.map(|(id, _)| *id);
        if let Some(address) = info.called_from {
            self.peer_addresses.note(&info.peer, address);
        }
        let session = Session::new(self.setup.plan_for(&info.peer));
        let connection =
            Connection { info, handle, session, opened_at: Instant::now(), room: None, liveness: Liveness::Responding };
        self.connections.insert(id, connection);
        if let Some(rival) = rival {
            self.close(rival, CloseReason::Replaced);
        }
        self.publish_connected();
    }

    fn receive(&mut self, id: ConnectionId, bytes: &[u8]) {
        let Some(Connection { info, session, .. }) = self.connections.get_mut(&id) else { return };
        let had_peer_hello = session.has_peer_hello;
        if let Err(error) = session.receive(bytes) {
            self.reachability.failed(&info.peer, error.clone());
            self.close(id, CloseReason::Fault(error));
        } else if session.has_peer_hello && !had_peer_hello {
            tracing::info!("connected to {}", info.peer);
            self.reachability.connected(info);
        }
    }

    fn close(&mut self, id: ConnectionId, reason: CloseReason) {
        let Some(Connection { info, handle, mut session, .. }) = self.connections.remove(&id) else { return };
        // Everything that has arrived is stored first, so that it need not cross the link again.
        let store = self.queues.for_peer(&self.setup, &info.peer);
        session.sync_queues(&store);
        session.keep_partials(&store, KeepPartials::All);
        let _ = handle.close.send(reason);
        if session.has_peer_hello {
            tracing::info!("a connection to {} has ended", info.peer);
        }
        self.publish_connected();
    }

    fn publish_connected(&self) {
        self.links.connected.send_replace(self.connections.values().map(|it| it.info.peer.clone()).collect());
    }

    /// Tells the sessions when another role has written to a queue.
    fn poll_queues(&mut self) -> Activity {
        let plans = || self.connections.values().map(|connection| &connection.session.plan);
        let is_relay = self.setup.config.routes_through().next().is_some();
        let reads_inbox = is_relay || plans().any(|plan| !plan.receives.is_empty());
        let changes = [
            if plans().any(|plan| !plan.sends.is_empty()) { self.queues.outbox.has_changed() } else { Ok(false) },
            if reads_inbox { self.queues.inbox.has_changed() } else { Ok(false) },
        ];
        self.poll_error = changes.iter().find_map(|change| change.clone().err());
        let [outbox_changed, inbox_changed] = changes.map(|change| change.unwrap_or(false));
        // A relay sends from its inbox, so one session's writes concern the other sessions.
        let inbox_changed = inbox_changed | (self.queues.status.stored.take() && is_relay);
        let outbox_changed = outbox_changed || inbox_changed && is_relay;
        for Connection { session, .. } in self.connections.values_mut() {
            if outbox_changed {
                session.outbox_changed();
            }
            if inbox_changed {
                session.inbox_changed();
            }
        }
        Activity::busy_if(outbox_changed || inbox_changed)
    }

    fn maintain(&mut self) {
        self.follow_config();
        self.restart_sessions(|connection| connection.session.needs_restart());
        for Connection { info, session, .. } in self.connections.values_mut() {
            session.keep_partials(&self.queues.for_peer(&self.setup, &info.peer), KeepPartials::Slow);
        }
        let purge_error = self.queues.purge(&self.setup.config).err().map(|error| error.within("cannot clean up"));
        let own = [
            ("keys", self.setup.problem.clone()),
            ("policies", self.config.problem()),
            ("queues", self.poll_error.clone().or(purge_error)),
        ];
        let own = own.into_iter().filter_map(|(subject, error)| Some((subject.to_owned(), error?)));
        let of_streams = self.connections.values().flat_map(|connection| connection.session.alerts());
        let mut alerts: Alerts =
            own.chain(of_streams).map(|(subject, error)| (subject, (Severity::Error, error))).collect();
        let liveness = |peer: &str| {
            let connection = self.connections.values().find(|it| it.info.peer == peer && it.session.has_peer_hello);
            connection.map(|connection| connection.liveness)
        };
        self.reachability.report(&self.setup, liveness, &mut alerts);
        alerts.extend(self.queues.status.alerts());
        self.alert_log.show(&alerts, &self.queues.outbox);

        for Connection { session, .. } in self.connections.values_mut().filter(|it| it.session.has_store_error()) {
            session.outbox_changed();
            session.inbox_changed();
        }
    }

    /// Closes the sessions that an edit affects. New sessions then start with the new routes and keys.
    fn follow_config(&mut self) {
        let config = self.config.current();
        if Arc::ptr_eq(&config, &self.setup.config) {
            return;
        }
        let setup = Arc::new(self.setup.edited(config));
        let before = self.links.setup.send_replace(setup.clone());
        self.setup = setup.clone();
        self.restart_sessions(|Connection { info, session, .. }| {
            let links = |setup: &Setup| {
                let links = setup.config.links_to(&info.peer).filter(|link| link.is_session());
                links.map(|link| (link.kind.clone(), link.rate_bits_per_second, link.round_trip)).collect::<Vec<_>>()
            };
            setup.key.public != before.key.public
                || setup.owner_of(info.key) != Some(&info.peer)
                || session.plan != setup.plan_for(&info.peer)
                || links(&setup) != links(&before)
        });
    }

    /// Closes the connections that `is_outdated` picks, so that their links connect again.
    fn restart_sessions(&mut self, is_outdated: impl Fn(&Connection) -> bool) {
        let outdated = self.connections.iter().filter(|(_, connection)| is_outdated(connection)).map(|(id, _)| *id);
        Vec::from_iter(outdated).into_iter().for_each(|id| self.close(id, CloseReason::Replaced));
    }
}

impl Connection {
    /// Whether to keep this connection in place of a newer one. The newer one usually wins, because the peer may have
    /// restarted. But two nodes that dial at once may disagree on which is newer, so both keep the connection that the
    /// node with the lower name dialled.
    fn wins_over(&self, newer: &PeerInfo) -> bool {
        let plan = &self.session.plan;
        let is_preferred = |info: &PeerInfo| info.is_dialled_here == (plan.node < plan.peer);
        let at_once = Duration::from_secs(1) + 8 * newer.round_trip;
        is_preferred(&self.info) && !is_preferred(newer) && self.opened_at.elapsed() < at_once
    }
}
