//! The `tcp` kind of link, for paths that pass no UDP.

use std::net::SocketAddr;
use std::time::Duration;

use redoferry_common::{Error, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;
use tokio_rustls::TlsStream;

use super::meter::Metered;
use super::{Line, is_tcp, link_to, secured};
use crate::Traffic;
use crate::link::{Dispute, Event, HubHandle};
use crate::setup::Setup;
use crate::stream::handshakes::{CALLER_PATIENCE, Handshakes};
use crate::tls::Gate;

/// IPv4 and TCP, with time stamps.
const HEADER_BYTES: usize = 52;
const CONNECT_PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

fn metered(stream: TcpStream, traffic: &Traffic, bits_per_second: Option<u64>) -> Metered<TcpStream> {
    // Neither is needed to deliver. Without the second, the system would queue megabytes ahead of an urgent stream.
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(16 << 10);
    Metered::new(stream, traffic, HEADER_BYTES, bits_per_second)
}

fn advice(peer: &str) -> String {
    format!("check the line, that transport runs at {peer} with the same [[link]], and that TCP passes")
}

pub(super) async fn dial(line: &Line<'_>, address: &str) -> Result<()> {
    let (gate, advice) = (Gate::new(line.hub.current_setup(), Some(line.peer)), advice(line.peer));
    let explain = |cause| secured::explain(line, &gate, &cause, &advice).within(format!("TCP to {address}"));
    let handshake = async {
        let stream = secured::within(CONNECT_PATIENCE, TcpStream::connect(address)).await.map_err(explain)?;
        secured::connect(&gate, line, metered(stream, line.traffic, line.link.rate_bits_per_second))
            .await?
            .map_err(explain)
    };
    let Some(secured) = line.unless_connected(handshake).await else { return Ok(()) };
    secured::serve(line, &gate, secured?, &advice).await
}

fn tcp_peers(setup: &Setup) -> Vec<String> {
    setup.config.peers().into_iter().filter(|peer| link_to(setup, peer, is_tcp).is_some()).map(str::to_owned).collect()
}

/// The port is open only while some link is of this kind.
pub(super) async fn listen(mut hub: HubHandle, address: SocketAddr, traffic: Traffic) {
    let mut handshakes = Handshakes::new();
    while hub.setup.wait_for(|setup| !tcp_peers(setup).is_empty()).await.is_ok() {
        let mut edits = hub.setup.clone();
        let accepting = async {
            let listener = TcpListener::bind(address).await?;
            tracing::info!("listening on TCP {address}");
            loop {
                let Ok((stream, from)) = listener.accept().await else {
                    // Out of files, most likely.
                    sleep(RETRY_PAUSE).await;
                    continue;
                };
                if let Some(place) = handshakes.admit(from) {
                    tokio::spawn(answer(hub.clone(), stream, from, place, traffic.clone()));
                }
            }
        };
        let refusal: std::io::Result<()> = tokio::select! {
            refusal = accepting => refusal,
            _ = edits.wait_for(|setup| tcp_peers(setup).is_empty()) => Ok(()),
        };
        if let Err(cause) = refusal {
            let error = Error::failed(format!("cannot listen on TCP {address}: {cause}"))
                .fix("stop the program that has this port, or give this node another");
            tcp_peers(&hub.current_setup()).into_iter().for_each(|peer| hub.tell(Event::Failed(peer, error.clone())));
            sleep(RETRY_PAUSE).await;
        }
        if hub.setup.has_changed().is_err() {
            break;
        }
    }
}

async fn answer(hub: HubHandle, stream: TcpStream, from: SocketAddr, place: OwnedSemaphorePermit, traffic: Traffic) {
    let setup = hub.current_setup();
    let gate = Gate::new(setup.clone(), None);
    let Ok(handshake) = secured::accept(&gate, metered(stream, &traffic, None), CALLER_PATIENCE).await else { return };
    drop(place);
    match (handshake, gate.admitted(), gate.refused()) {
        (Ok(mut secured), Some((peer, _)), _) => {
            let Some(link) = link_to(&setup, peer, is_tcp) else { return };
            if let TlsStream::Server(server) = &mut secured {
                server.get_mut().0.bits_per_second = link.rate_bits_per_second;
            }
            let line = Line { hub: &hub, traffic: &traffic, peer, link: &link };
            if let Err(error) = secured::serve(&line, &gate, secured, &advice(peer)).await {
                hub.tell(Event::Failed(peer.to_owned(), error));
            }
        }
        (_, _, Some(key)) => hub.tell(Event::Stranger(Dispute::ItsKey(key), from)),
        (Err(cause), ..) if secured::is_own_key_refused(&cause) => hub.tell(Event::Stranger(Dispute::OwnKey, from)),
        _ => {}
    }
}
