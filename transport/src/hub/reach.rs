//! Who can't be reached and why, and who was turned away.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use redoferry_common::config::LinkKind;
use redoferry_common::{Error, Instant};
use redoferry_queue::Severity;

use crate::bundle::Troubles;
use crate::link::{Contact, Dispute};
use crate::setup::Setup;

/// A peer may be away for this long, and for a handshake's round trips, before that is an error.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
const STRANGER_SHOWN_FOR: Duration = Duration::from_secs(600);
/// Keeps a flood of strange keys from becoming a flood of writes and log lines.
const STRANGER_REPLACED_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Reach {
    absences: BTreeMap<String, Absence>,
    stranger: Option<Stranger>,
}

struct Absence {
    since: Instant,
    cause: Option<Error>,
}

struct Stranger {
    dispute: Dispute,
    address: SocketAddr,
    seen_at: Instant,
}

impl Reach {
    fn absence(&mut self, peer: &str) -> &mut Absence {
        self.absences.entry(peer.to_owned()).or_insert_with(|| Absence { since: Instant::now(), cause: None })
    }

    pub(super) fn failed(&mut self, peer: &str, cause: Error) {
        self.absence(peer).cause = Some(cause);
    }

    pub(super) fn disputed(&mut self, dispute: Dispute, address: SocketAddr) {
        let may_replace =
            |known: &Stranger| known.dispute == dispute || known.seen_at.elapsed() >= STRANGER_REPLACED_AFTER;
        if self.stranger.as_ref().is_none_or(may_replace) {
            self.stranger = Some(Stranger { dispute, address, seen_at: Instant::now() });
        }
    }

    /// A peer that gets through from a stranger's host was most likely that stranger. If not, it will call again.
    pub(super) fn welcomed(&mut self, contact: &Contact) {
        self.stranger.take_if(|stranger| contact.called_from.is_some_and(|from| from.ip() == stranger.address.ip()));
    }

    /// `answers` says of a peer whether it answers on its connection, or `None` if it has none.
    pub(super) fn report(&mut self, setup: &Setup, answers: impl Fn(&str) -> Option<bool>, troubles: &mut Troubles) {
        let mut peers = setup.config.peers();
        peers.retain(|peer| !session_kinds(setup, peer).is_empty());
        self.absences.retain(|peer, _| peers.contains(peer.as_str()) && answers(peer).is_none());
        for peer in peers {
            let error = match answers(peer) {
                Some(true) => None,
                Some(false) => Some(no_answer(setup, peer)),
                None => {
                    let Absence { since, cause } = self.absence(peer);
                    let is_overdue = since.elapsed() >= PATIENCE + 4 * setup.round_trip_to(peer);
                    let overdue = || is_overdue.then(|| no_answer(setup, peer));
                    misconfigured(setup, peer).or_else(|| cause.clone()).or_else(overdue)
                }
            };
            let error = error.map(|error| error.within(format!("cannot reach {peer}")));
            troubles.extend(error.map(|error| (format!("link to {peer}"), (Severity::Error, error))));
        }

        self.stranger.take_if(|stranger| stranger.seen_at.elapsed() >= STRANGER_SHOWN_FOR);
        if let Some(error) = self.stranger.as_ref().and_then(|stranger| stranger.to_error(setup)) {
            // Anybody can cause this, so it must not make the node unhealthy. A peer that is missing does.
            troubles.insert("unlisted key".to_owned(), (Severity::Warning, error));
        }
    }
}

impl Stranger {
    fn to_error(&self, setup: &Setup) -> Option<Error> {
        let (from, node) = (self.address.ip().to_canonical(), &setup.config.node);
        Some(match self.dispute {
            Dispute::ItsKey(key) if setup.owner_of(key) == Some(node) => {
                Error::failed(format!("refused a caller at {from}: it has this node's own key"))
                    .fix("give each node its own key, and check the addresses in nodes.toml")
            }
            Dispute::ItsKey(key) if setup.owner_of(key).is_some() => return None,
            Dispute::ItsKey(key) => {
                Error::failed(format!("refused a caller at {from}: its key {key} is not listed in nodes.toml"))
                    .fix("if it is one of your nodes, add its whole public key to its `keys`; else block the address")
            }
            Dispute::OwnKey => {
                Error::failed(format!("a caller at {from} refused this node's key, which is not listed there"))
                    .fix(format!("in that node's nodes.toml, add \"{}\" to the `keys` of {node}", setup.key.public))
            }
        })
    }
}

pub(super) fn can_dial(setup: &Setup, peer: &str) -> bool {
    let has_command = session_kinds(setup, peer).iter().any(|kind| matches!(kind, LinkKind::Command { .. }));
    has_command || setup.address_of(peer).is_some()
}

pub(super) fn misconfigured(setup: &Setup, peer: &str) -> Option<Error> {
    let config = &setup.config;
    let listens = config.listen.is_some() || config.node_named(&config.node).is_some_and(|own| own.address.is_some());
    if !setup.has_key_of(peer) {
        let fix = format!("add the public key that `redoferry init` printed at {peer} to its `keys` in nodes.toml");
        Some(Error::failed("no key of it is listed").fix(fix))
    } else if !listens && !can_dial(setup, peer) {
        Some(Error::failed("neither node has an address").fix("give one of the two an `address` in nodes.toml"))
    } else {
        None
    }
}

/// The kinds of link that can carry a session to `peer`.
pub(super) fn session_kinds<'a>(setup: &'a Setup, peer: &'a str) -> Vec<&'a LinkKind> {
    let mut links = setup.config.links_to(peer).peekable();
    if links.peek().is_none() {
        return vec![&LinkKind::Quic];
    }
    links.filter(|link| link.is_session()).map(|link| &link.kind).collect()
}

fn no_answer(setup: &Setup, peer: &str) -> Error {
    let kinds = session_kinds(setup, peer);
    let protocols = match [LinkKind::Quic, LinkKind::Tcp].map(|kind| kinds.contains(&&kind)) {
        [true, true] => Some("UDP or TCP"),
        [true, false] => Some("UDP"),
        [false, true] => Some("TCP"),
        [false, false] => None,
    };
    let (message, path) = match (protocols, setup.address_of(peer)) {
        (None, _) => ("no answer through the link's command".to_owned(), "the command works at both ends".to_owned()),
        (Some(protocols), Some(address)) => {
            (format!("no answer from {address}"), format!("{protocols} passes to that address"))
        }
        (Some(protocols), None) => (
            "nothing is heard from it, and it has no address to dial".to_owned(),
            format!("{protocols} passes from there to this node"),
        ),
    };
    Error::transient(message).fix(format!(
        "check the line, that transport runs at {peer}, and that {path}; data waits and then goes by itself"
    ))
}
