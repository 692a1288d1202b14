//! One QUIC connection, from the end of its handshake to the reason that it closed.

use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, ConnectionError, TransportErrorCode, VarInt};
use redoferry_common::{Error, printable};
use rustls::AlertDescription;
use tokio::time::{Instant, sleep};

use super::mux::{StreamMux, demux};
use super::pacer::Pacer;
use super::profile::LinkProfile;
use super::settings;
use super::socket::Socket;
use super::window::WindowFactory;
use crate::PeerVerifier;
use crate::connection::{CloseReason, HubConnection, HubHandle, LinkEvent, Liveness, PeerInfo};

pub(super) const STOPPING: VarInt = VarInt::from_u32(0);
const REPLACED: VarInt = VarInt::from_u32(1);
const FAULT: VarInt = VarInt::from_u32(2);

/// How a connection, or the attempt at one, ended.
pub(super) enum Outcome {
    /// There is no error to report.
    Ordinary,
    /// The same failure would happen again until somebody acts.
    Failure(Error),
}

/// The parts of a connection that were made before the peer was known.
pub(super) struct ConnectionParts<'a> {
    pub(super) verifier: &'a PeerVerifier,
    pub(super) socket: &'a Socket,
    pub(super) pacer: &'a Arc<Pacer>,
    pub(super) window: &'a WindowFactory,
}

/// Carries a session over the connection.
pub(super) async fn serve(hub: &HubHandle, connection: Connection, parts: ConnectionParts<'_>) -> Outcome {
    let ConnectionParts { verifier, socket, pacer, window } = parts;
    let Some((peer, key)) = verifier.accepted_peer() else { return Outcome::Ordinary };
    let setup = hub.current_setup();
    let Some(profile) = LinkProfile::to(&setup, peer) else {
        let error = Error::failed(format!("{} has no quic link to {peer} in its nodes.toml", setup.config.node));
        connection.close(FAULT, error.message().as_bytes());
        return Outcome::Failure(error.fix("give both nodes the same [[link]] blocks"));
    };
    pacer.set_rate(profile.bits_per_second);
    window.0.get_or_init(|| profile);
    let is_dialled_here = connection.side().is_client();
    let dialler = is_dialled_here.then_some(socket);
    let opened = if is_dialled_here { connection.open_bi().await } else { connection.accept_bi().await };
    let (mut writer, main_reader) = match opened {
        Ok((main, reader)) => (StreamMux::new(&connection, pacer, main), reader),
        Err(cause) => return explain(hub, peer, &cause),
    };
    let called_from = (!is_dialled_here).then(|| connection.remote_address());
    let info = PeerInfo { peer: peer.to_owned(), key, is_dialled_here, round_trip: connection.rtt(), called_from };
    let hub_connection = HubConnection::new(hub);
    let (mut reader, demuxed) = tokio::io::duplex(256 << 10);
    let room = || settings::fit_send_buffer(&connection, profile, hub.connected.borrow().len());
    let report = |liveness| hub.report(LinkEvent::Liveness(hub_connection.id, liveness));
    let reason = tokio::select! {
        reason = hub_connection.run(info, &mut reader, &mut writer, room) => reason,
        () = watch_for_silence(&connection, dialler, report) => None,
        () = demux(&connection, main_reader, demuxed) => None,
        () = follow_moves(&connection, socket, pacer), if !is_dialled_here => None,
    };
    if let Some(cause) = connection.close_reason() {
        return explain(hub, peer, &cause);
    }
    match reason {
        Some(CloseReason::Fault(error)) => {
            connection.close(FAULT, error.message().as_bytes());
            return Outcome::Failure(error);
        }
        Some(CloseReason::Stopping) => connection.close(STOPPING, b""),
        Some(CloseReason::Replaced) | None => connection.close(REPLACED, b""),
    }
    Outcome::Ordinary
}

/// Keeps the pacer attached to the peer's address, which may change during a connection.
async fn follow_moves(connection: &Connection, socket: &Socket, pacer: &Arc<Pacer>) {
    loop {
        socket.pace(connection.remote_address(), pacer);
        sleep(Duration::from_secs(1)).await;
    }
}

/// Reports when the peer stops and starts answering, long before the idle timeout would. Returns if the connection
/// is better given up.
async fn watch_for_silence(connection: &Connection, dialler: Option<&Socket>, report: impl Fn(Liveness)) {
    const POLL_EVERY: Duration = Duration::from_secs(1);
    const SILENT_AFTER: Duration = Duration::from_secs(3);
    /// QUIC's retries get further and further apart, so after this time a new connection finds a restored link sooner.
    const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
    /// Fewer datagrams could all be acknowledgements, which get no answer.
    const UNANSWERED_DATAGRAMS: u64 = 3;
    let mut when_heard = connection.stats();
    let (mut unanswered_since, mut is_silent) = (None, false);
    loop {
        let knocked = async {
            dialler?.knocked.notified().await;
            Some(())
        };
        let is_knocked = tokio::select! {
            () = sleep(POLL_EVERY) => false,
            Some(()) = knocked => true,
        };
        let (stats, was_silent) = (connection.stats(), is_silent);
        if stats.udp_rx.datagrams > when_heard.udp_rx.datagrams {
            (when_heard, unanswered_since, is_silent) = (stats, None, false);
        } else if stats.udp_tx.datagrams >= when_heard.udp_tx.datagrams + UNANSWERED_DATAGRAMS {
            let since = unanswered_since.get_or_insert_with(Instant::now);
            is_silent |= since.elapsed() >= SILENT_AFTER + 4 * connection.rtt();
            if since.elapsed() >= GIVE_UP_AFTER + 20 * connection.rtt() {
                return;
            }
        }
        if is_silent != was_silent {
            report(if is_silent { Liveness::Silent } else { Liveness::Responding });
        }
        if is_knocked && is_silent {
            return;
        }
        if is_knocked {
            // A restarted peer answers this with a stateless reset. The pause keeps forged knocks cheap.
            let _ = connection.send_datagram(vec![0; 16].into());
            sleep(POLL_EVERY / 2).await;
        }
    }
}

pub(super) fn explain(hub: &HubHandle, peer: &str, cause: &ConnectionError) -> Outcome {
    Outcome::Failure(match cause {
        _ if is_own_key_refused(cause) => hub.current_setup().key_refused_by(peer),
        ConnectionError::ApplicationClosed(close) if close.error_code == FAULT => {
            Error::failed(format!("it ended the session: {}", printable(&String::from_utf8_lossy(&close.reason))))
                .fix(format!("see `redoferry status` at {peer}, and run the same version of Redoferry at both ends"))
        }
        ConnectionError::ConnectionClosed(close) if is_routine(close.error_code) => return Outcome::Ordinary,
        ConnectionError::ApplicationClosed(_)
        | ConnectionError::LocallyClosed
        | ConnectionError::Reset
        | ConnectionError::TimedOut => return Outcome::Ordinary,
        _ => Error::failed(format!("QUIC failed: {}", printable(&cause.to_string())))
            .fix(format!("check that the address of {peer} in nodes.toml leads to Redoferry, and see its log")),
    })
}

/// Whether the code means that the peer is stopping, or dropped a handshake that it no longer needs.
fn is_routine(code: TransportErrorCode) -> bool {
    [TransportErrorCode::APPLICATION_ERROR, TransportErrorCode::CONNECTION_REFUSED].contains(&code)
}

/// Whether the other end broke off the handshake because it doesn't list this node's key.
pub(super) fn is_own_key_refused(cause: &ConnectionError) -> bool {
    let access_denied = TransportErrorCode::crypto(AlertDescription::AccessDenied.into());
    matches!(cause, ConnectionError::ConnectionClosed(close) if close.error_code == access_denied)
}
