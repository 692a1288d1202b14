//! Spreads a session's frames over QUIC streams, so that a lost packet holds up only the stream that it was part of.
//!
//! Hellos and receipts use the connection's main stream. Each sender uses a QUIC stream of its own. A sender's frames
//! cannot overtake the hello, because a sender writes nothing until the receiver has answered the hello.

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use quinn::{Connection, RecvStream, SendStream};
use tokio::io::{AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::pacer::Pacer;
use crate::session::frame::first_frame;

/// Any further senders share these QUIC streams.
pub(super) const SENDER_STREAMS_MAX: u8 = 64;

/// Writes each frame to its QUIC stream. It must be given whole frames. A flush waits for the pacer.
pub(super) struct StreamMux<'a> {
    connection: &'a Connection,
    pacer: &'a Pacer,
    /// The main stream is under `None`.
    streams: HashMap<Option<u64>, SendStream>,
    /// Where the frame that is being written goes, and how much of it is left.
    stream_index: Option<u64>,
    frame_bytes_left: usize,
}

impl<'a> StreamMux<'a> {
    pub(super) fn new(connection: &'a Connection, pacer: &'a Pacer, main: SendStream) -> Self {
        Self { connection, pacer, streams: HashMap::from([(None, main)]), stream_index: None, frame_bytes_left: 0 }
    }
}

impl AsyncWrite for StreamMux<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { connection, pacer, streams, stream_index, frame_bytes_left } = self.get_mut();
        if *frame_bytes_left == 0 {
            let (length, sender) = first_frame(bytes).unwrap_or((bytes.len(), None));
            (*frame_bytes_left, *stream_index) = (length, sender.map(|handle| handle % u64::from(SENDER_STREAMS_MAX)));
        }
        let stream = match streams.entry(*stream_index) {
            Entry::Occupied(known) => known.into_mut(),
            // The peer grants all of these streams in its handshake.
            Entry::Vacant(place) => match pin!(connection.open_uni()).poll(cx) {
                Poll::Ready(opened) => place.insert(opened?),
                Poll::Pending => return Poll::Ready(Err(io::Error::other("the peer grants too few streams"))),
            },
        };
        let written = ready!(Pin::new(stream).poll_write(cx, &bytes[..bytes.len().min(*frame_bytes_left)]))?;
        *frame_bytes_left -= written;
        pacer.note_written();
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.pacer.poll_drained(cx).map(Ok)
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Writes the frames of all streams to `sink`, each whole, until one of the streams ends.
pub(super) async fn demux(connection: &Connection, main: RecvStream, sink: DuplexStream) {
    let (sink, mut readers) = (Arc::new(Mutex::new(sink)), JoinSet::new());
    readers.spawn(pass_frames(main, sink.clone()));
    loop {
        tokio::select! {
            Ok(stream) = connection.accept_uni() => drop(readers.spawn(pass_frames(stream, sink.clone()))),
            _ = readers.join_next() => return,
        }
    }
}

async fn pass_frames(mut stream: RecvStream, sink: Arc<Mutex<DuplexStream>>) {
    let mut unpassed = Vec::new();
    while let Ok(Some(chunk)) = stream.read_chunk(usize::MAX, true).await {
        unpassed.extend_from_slice(&chunk.bytes);
        let mut whole_bytes = 0;
        while let Some((length, _)) = first_frame(&unpassed[whole_bytes..]) {
            whole_bytes += length;
        }
        if whole_bytes > 0 && sink.lock().await.write_all(&unpassed[..whole_bytes]).await.is_err() {
            return;
        }
        unpassed.drain(..whole_bytes);
    }
}
