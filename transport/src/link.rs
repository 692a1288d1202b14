//! Where a kind of link meets the hub. A kind finds the peer, proves its key, and hands over a pair of byte streams.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use redoferry_common::Error;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use crate::keys::SigningKey;
use crate::setup::Setup;

const READ_BYTES_MAX: usize = 64 << 10;
/// How much one connection may have read that the hub has yet to look at.
const UNSEEN_BYTES_MAX: usize = 2 << 20;

pub type ConnectionId = u64;

/// What links tell the hub.
pub enum Event {
    Opened(ConnectionId, Contact, Pipe),
    Received(ConnectionId, Vec<u8>, OwnedSemaphorePermit),
    /// The link would take about this many bytes.
    Room(ConnectionId, usize),
    /// Whether the peer has stopped answering on a connection that may yet recover.
    Silent(ConnectionId, bool),
    Closed(ConnectionId),
    /// Why there is no connection to this peer.
    Failed(String, Error),
    /// A handshake with an unknown caller failed over a key.
    Stranger(Dispute, SocketAddr),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dispute {
    /// The caller showed this key, which is not listed here.
    ItsKey(SigningKey),
    /// The caller doesn't list this node's key, and left before showing its own.
    OwnKey,
}

/// Who is at the other end of a connection.
pub struct Contact {
    pub peer: String,
    pub key: SigningKey,
    pub is_dialled_here: bool,
    pub round_trip: Duration,
    /// Where a peer that dialled this node did so from.
    pub called_from: Option<SocketAddr>,
}

/// The hub's end of a connection.
pub struct Pipe {
    /// One message for each [`Event::Room`].
    pub bytes: UnboundedSender<Vec<u8>>,
    pub farewell: oneshot::Sender<Farewell>,
}

/// Why this node ends a connection.
pub enum Farewell {
    Stopping,
    /// Another connection takes its place, or should, because the configuration changed.
    Replaced,
    Fault(Error),
}

/// A link's view of the hub.
#[derive(Clone)]
pub struct HubHandle {
    pub(crate) events: mpsc::Sender<Event>,
    pub setup: watch::Receiver<Arc<Setup>>,
    /// The peers that have a connection, of whatever kind.
    pub(crate) connected: watch::Receiver<BTreeSet<String>>,
}

impl HubHandle {
    pub fn tell(&self, event: Event) {
        // The hub is gone only when the process is stopping.
        let _ = self.events.send(event);
    }

    pub(crate) fn current_setup(&self) -> Arc<Setup> {
        self.setup.borrow().clone()
    }
}

/// A link's end of a connection. The hub knows that it is closed once this is dropped.
pub(crate) struct Carrier<'a> {
    pub(crate) id: ConnectionId,
    hub: &'a HubHandle,
}

impl<'a> Carrier<'a> {
    pub(crate) fn new(hub: &'a HubHandle) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Relaxed), hub }
    }

    /// Moves bytes until the hub says farewell or a stream ends.
    ///
    /// `room` says how much to take from the hub at once. What is taken can no longer be overtaken, so a slow link
    /// asks for little.
    pub(crate) async fn carry(
        &self,
        contact: Contact,
        reader: &mut (impl AsyncRead + Unpin),
        writer: &mut (impl AsyncWrite + Unpin),
        room: impl Fn() -> usize,
    ) -> Option<Farewell> {
        let ((bytes, mut outgoing), (farewell, said_farewell)) = (unbounded_channel(), oneshot::channel());
        self.hub.tell(Event::Opened(self.id, contact, Pipe { bytes, farewell }));
        let writing = async {
            self.hub.tell(Event::Room(self.id, room()));
            while let Some(bytes) = outgoing.recv().await {
                self.hub.tell(Event::Room(self.id, room()));
                if writer.write_all(&bytes).await.is_err() || writer.flush().await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            farewell = said_farewell => Some(farewell.unwrap_or(Farewell::Stopping)),
            () = writing => None,
            () = self.read(reader) => None,
        }
    }

    async fn read(&self, reader: &mut (impl AsyncRead + Unpin)) {
        let unseen = Arc::new(Semaphore::new(UNSEEN_BYTES_MAX));
        let mut buffer = vec![0; READ_BYTES_MAX];
        while let Ok(length @ 1..) = reader.read(&mut buffer).await {
            let Ok(permit) = unseen.clone().acquire_many_owned(length.max(256) as u32).await else { break };
            self.hub.tell(Event::Received(self.id, buffer[..length].to_vec(), permit));
        }
    }
}

impl Drop for Carrier<'_> {
    fn drop(&mut self) {
        self.hub.tell(Event::Closed(self.id));
    }
}
