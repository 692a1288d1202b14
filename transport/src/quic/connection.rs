//! One QUIC connection, from the end of its handshake to the reason that it closed.

use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, ConnectionError, TransportErrorCode, VarInt};
use redoferry_common::{Error, printable};
use rustls::AlertDescription;
use tokio::time::{Instant, sleep};

use super::lanes::{Lanes, gather};
use super::line::Line;
use super::pacer::{Feed, Pacer};
use super::settings;
use super::socket::Socket;
use super::window::Window;
use crate::link::{Carrier, Contact, Event, Farewell, HubHandle};
use crate::tls::Gate;

pub(super) const STOPPING: VarInt = VarInt::from_u32(0);
const REPLACED: VarInt = VarInt::from_u32(1);
const FAULT: VarInt = VarInt::from_u32(2);

/// How a connection, or the attempt at one, ended.
pub(super) enum Ending {
    /// Nothing speaks against dialling again at once.
    Ordinary,
    /// It would go the same way again until somebody acts.
    Failure(Error),
}

/// What a connection was set up with, before its peer was certain.
pub(super) struct Fittings<'a> {
    pub(super) gate: &'a Gate,
    pub(super) socket: &'a Socket,
    pub(super) pacer: &'a Arc<Pacer>,
    pub(super) window: &'a Window,
}

/// Carries a session over the connection.
pub(super) async fn serve(hub: &HubHandle, connection: Connection, fittings: Fittings<'_>) -> Ending {
    let Fittings { gate, socket, pacer, window } = fittings;
    let Some((peer, key)) = gate.admitted() else { return Ending::Ordinary };
    let setup = hub.current_setup();
    let Some(line) = Line::to(&setup, peer) else {
        let error = Error::failed(format!("{} has no quic link to {peer} in its nodes.toml", setup.config.node));
        connection.close(FAULT, error.message().as_bytes());
        return Ending::Failure(error.fix("give both nodes the same [[link]] blocks"));
    };
    pacer.set_rate(line.bits_per_second);
    window.0.get_or_init(|| line);
    let is_dialled_here = connection.side().is_client();
    let dialler = is_dialled_here.then_some(socket);
    let opened = if is_dialled_here { connection.open_bi().await } else { connection.accept_bi().await };
    let (mut writer, main_reader) = match opened {
        Ok((main, reader)) => (Feed { stream: Lanes::new(&connection, main), pacer }, reader),
        Err(cause) => return explain(hub, peer, &cause),
    };
    let called_from = (!is_dialled_here).then(|| connection.remote_address());
    let contact = Contact { peer: peer.to_owned(), key, is_dialled_here, round_trip: connection.rtt(), called_from };
    let carrier = Carrier::new(hub);
    let (mut reader, gathered) = tokio::io::duplex(256 << 10);
    let room = || settings::fit_send_buffer(&connection, line, hub.connected.borrow().len());
    let farewell = tokio::select! {
        farewell = carrier.carry(contact, &mut reader, &mut writer, room) => farewell,
        () = watch_for_silence(&connection, dialler, |is_silent| hub.tell(Event::Silent(carrier.id, is_silent))) => None,
        () = gather(&connection, main_reader, gathered) => None,
        () = follow_moves(&connection, socket, pacer), if !is_dialled_here => None,
    };
    if let Some(cause) = connection.close_reason() {
        return explain(hub, peer, &cause);
    }
    match farewell {
        Some(Farewell::Fault(error)) => {
            connection.close(FAULT, error.message().as_bytes());
            return Ending::Failure(error);
        }
        Some(Farewell::Stopping) => connection.close(STOPPING, b""),
        Some(Farewell::Replaced) | None => connection.close(REPLACED, b""),
    }
    Ending::Ordinary
}

/// A caller's address may change in mid-connection, and its rate must go with it.
async fn follow_moves(connection: &Connection, socket: &Socket, pacer: &Arc<Pacer>) {
    loop {
        socket.pace(connection.remote_address(), pacer);
        sleep(Duration::from_secs(1)).await;
    }
}

/// Reports when the peer stops and starts answering, long before the idle timeout would. Returns if the connection
/// is better given up.
async fn watch_for_silence(connection: &Connection, dialler: Option<&Socket>, report: impl Fn(bool)) {
    const LOOK_EVERY: Duration = Duration::from_secs(1);
    const PATIENCE: Duration = Duration::from_secs(3);
    /// QUIC's tries grow ever further apart, so after this a new connection finds a mended line sooner.
    const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
    /// Fewer could be acknowledgements, which get no answer.
    const UNANSWERED_DATAGRAMS: u64 = 3;
    let mut when_heard = connection.stats();
    let (mut unanswered_since, mut is_silent) = (None, false);
    loop {
        let is_knocked = tokio::select! {
            () = sleep(LOOK_EVERY) => false,
            () = async { if let Some(socket) = dialler { socket.knocked.notified().await } }, if dialler.is_some() => true,
        };
        let (stats, was_silent) = (connection.stats(), is_silent);
        if stats.udp_rx.datagrams > when_heard.udp_rx.datagrams {
            (when_heard, unanswered_since, is_silent) = (stats, None, false);
        } else if stats.udp_tx.datagrams >= when_heard.udp_tx.datagrams + UNANSWERED_DATAGRAMS {
            let since = unanswered_since.get_or_insert_with(Instant::now);
            is_silent |= since.elapsed() >= PATIENCE + 4 * connection.rtt();
            if since.elapsed() >= GIVE_UP_AFTER + 20 * connection.rtt() {
                return;
            }
        }
        if is_silent != was_silent {
            report(is_silent);
        }
        if is_knocked && is_silent {
            return;
        }
        if is_knocked {
            // A restarted peer answers this with a stateless reset. The pause keeps forged knocks cheap.
            let _ = connection.send_datagram(vec![0; 16].into());
            sleep(LOOK_EVERY / 2).await;
        }
    }
}

pub(super) fn explain(hub: &HubHandle, peer: &str, cause: &ConnectionError) -> Ending {
    Ending::Failure(match cause {
        _ if is_own_key_refused(cause) => hub.current_setup().key_refused_by(peer),
        ConnectionError::ApplicationClosed(close) if close.error_code == FAULT => {
            Error::failed(format!("it ended the session: {}", printable(&String::from_utf8_lossy(&close.reason))))
                .fix(format!("see `redoferry status` at {peer}, and run the same version of Redoferry at both ends"))
        }
        ConnectionError::ConnectionClosed(close) if is_routine(close.error_code) => return Ending::Ordinary,
        ConnectionError::ApplicationClosed(_)
        | ConnectionError::LocallyClosed
        | ConnectionError::Reset
        | ConnectionError::TimedOut => return Ending::Ordinary,
        _ => Error::failed(format!("QUIC failed: {}", printable(&cause.to_string())))
            .fix(format!("check that the address of {peer} in nodes.toml leads to Redoferry, and see its log")),
    })
}

/// The peer is stopping, or gave up a handshake that it no longer needs.
fn is_routine(code: TransportErrorCode) -> bool {
    [TransportErrorCode::APPLICATION_ERROR, TransportErrorCode::CONNECTION_REFUSED].contains(&code)
}

/// Whether the other end broke off the handshake because it doesn't list this node's key.
pub(super) fn is_own_key_refused(cause: &ConnectionError) -> bool {
    let access_denied = TransportErrorCode::crypto(AlertDescription::AccessDenied.into());
    matches!(cause, ConnectionError::ConnectionClosed(close) if close.error_code == access_denied)
}
