//! A stand-in for the hub that only exchanges greetings. It opens no queue, so no data can move.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use redoferry_common::config::Config;
use redoferry_common::{Class, Error, Result};
use redoferry_queue::Severity;
use tokio::sync::watch;

use super::reach::{self, Reach};
use crate::bundle::Troubles;
use crate::link::{ConnectionId, Event, Farewell, HubHandle, Pipe};
use crate::session::Session;
use crate::setup::Setup;
use crate::{Traffic, network, quic};

const PATIENCE_MAX: Duration = Duration::from_secs(60);
/// Also the time that the last greeting gets to leave.
const TURN: Duration = Duration::from_millis(100);

/// Greets every peer that a session link leads to, and says what stands in the way. Transport must not be running.
pub fn greet_peers(config: Arc<Config>) -> Result<Vec<(Severity, Error)>> {
    let setup = Arc::new(Setup::load(config)?);
    let listener = quic::bind_listener(&setup.config)?;
    let (event_sender, events) = mpsc::channel();
    let (published_setup, connected) = (watch::Sender::new(setup.clone()), watch::Sender::default());
    let handle =
        HubHandle { events: event_sender, setup: published_setup.subscribe(), connected: connected.subscribe() };

    std::thread::scope(|scope| {
        network::spawn(scope, handle, listener, Traffic::default())?;
        let (reach, calls, greeted, troubles) = Default::default();
        let findings = Greeter { setup: &setup, connected, reach, calls, greeted, troubles }.run(events);
        drop(published_setup);
        Ok(findings)
    })
}

struct Greeter<'a> {
    setup: &'a Setup,
    connected: watch::Sender<BTreeSet<String>>,
    reach: Reach,
    calls: BTreeMap<ConnectionId, (Pipe, Session)>,
    greeted: BTreeSet<String>,
    troubles: Troubles,
}

impl Greeter<'_> {
    fn run(mut self, events: mpsc::Receiver<Event>) -> Vec<(Severity, Error)> {
        let (setup, started) = (self.setup, Instant::now());
        let (by_bundle, peers): (Vec<_>, Vec<_>) =
            setup.config.peers().into_iter().partition(|peer| reach::session_kinds(setup, peer).is_empty());
        let subject = |peer: &str| format!("link to {peer}");
        let mut absences = loop {
            let mut absences = Troubles::new();
            self.reach.report(setup, |peer| self.greeted.contains(peer).then_some(true), &mut absences);
            // Another of the pair's links may yet get through.
            let is_final = |error: &Error| error.class() != Class::Transient || started.elapsed() >= reach::PATIENCE;
            let is_settled = |peer: &&str| {
                self.greeted.contains(*peer) || absences.get(&subject(peer)).is_some_and(|(_, error)| is_final(error))
            };
            let is_done = peers.iter().all(is_settled) || started.elapsed() >= PATIENCE_MAX;
            std::thread::sleep(TURN);
            if is_done {
                break absences;
            }
            events.try_iter().take(super::EVENTS_A_TURN_MAX).for_each(|event| self.on_event(event));
        };
        for peer in peers.into_iter().filter(|peer| !self.greeted.contains(*peer)) {
            let is_untried = absences
                .get(&subject(peer))
                .is_none_or(|(_, error)| error.class() == Class::Transient && !reach::can_dial(setup, peer));
            if is_untried {
                let error = Error::transient(format!("the link to {peer} was not tested: it has not called meanwhile"))
                    .fix(format!("start transport here, and run `redoferry check` at {peer}"));
                absences.insert(subject(peer), (Severity::Warning, error));
            }
        }
        for peer in by_bundle.into_iter().filter(|peer| !setup.has_key_of(peer)) {
            let error = reach::misconfigured(setup, peer).map(|error| error.within(format!("cannot reach {peer}")));
            absences.extend(error.map(|error| (subject(peer), (Severity::Error, error))));
        }
        self.calls.into_values().for_each(|(pipe, _)| drop(pipe.farewell.send(Farewell::Stopping)));
        absences.into_values().chain(self.troubles.into_values()).collect()
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Opened(id, contact, pipe) => {
                let session = Session::new(self.setup.plan_for(&contact.peer));
                // If the link is gone, its `Closed` is on the way.
                let _ = pipe.bytes.send(session.greeting());
                self.calls.insert(id, (pipe, session));
            }
            Event::Received(id, bytes, _permit) => self.receive(id, &bytes),
            Event::Closed(id) => drop(self.calls.remove(&id)),
            Event::Failed(peer, cause) => self.reach.failed(&peer, cause),
            Event::Stranger(dispute, address) => self.reach.disputed(dispute, address),
            Event::Room(..) | Event::Silent(..) => return,
        }
        let calling = self.calls.values().map(|(_, session)| session.plan().peer.clone());
        self.connected.send_replace(calling.chain(self.greeted.iter().cloned()).collect());
    }

    fn receive(&mut self, id: ConnectionId, bytes: &[u8]) {
        let Some((_, session)) = self.calls.get_mut(&id).filter(|(_, session)| !session.is_greeted()) else { return };
        let (peer, received) = (session.plan().peer.clone(), session.receive(bytes));
        if session.is_greeted() {
            self.troubles.extend(session.disagreement().map(|error| (peer.clone(), (Severity::Error, error))));
            self.greeted.insert(peer);
        } else if let Err(error) = received {
            self.reach.failed(&peer, error);
            self.calls.remove(&id);
        }
    }
}
