//! A stream of bytes that is counted, and written no faster than a rate.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use crate::Traffic;

const SEGMENT_BYTES: usize = 1400;
/// Timers are no finer than a millisecond, so a fast line must be given several segments at once.
const BURST: Duration = Duration::from_millis(20);

pub(super) struct Metered<S> {
    inner: S,
    traffic: Traffic,
    /// The bytes that lower layers add to each segment.
    header_bytes: usize,
    pub(super) bits_per_second: Option<u64>,
    next_write_at: Pin<Box<Sleep>>,
}

impl<S> Metered<S> {
    pub(super) fn new(inner: S, traffic: &Traffic, header_bytes: usize, bits_per_second: Option<u64>) -> Self {
        let next_write_at = Box::pin(sleep(Duration::ZERO));
        Self { inner, traffic: traffic.clone(), header_bytes, bits_per_second, next_write_at }
    }

    fn wire_bytes(&self, length: usize) -> usize {
        length + self.header_bytes * length.div_ceil(SEGMENT_BYTES)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.inner).poll_read(context, buffer))?;
        self.traffic.count_received(self.wire_bytes(buffer.filled().len() - before));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, mut bytes: &[u8]) -> Poll<io::Result<usize>> {
        let bytes_per_second = self.bits_per_second.map(|bits| bits as f64 / 8.0);
        if let Some(rate) = bytes_per_second {
            ready!(self.next_write_at.as_mut().poll(context));
            let segments = ((rate * BURST.as_secs_f64()) as usize / SEGMENT_BYTES).max(1);
            bytes = &bytes[..bytes.len().min(segments.saturating_mul(SEGMENT_BYTES))];
        }
        let written = ready!(Pin::new(&mut self.inner).poll_write(context, bytes))?;
        let cost = self.wire_bytes(written);
        self.traffic.count_sent(cost);
        if let Some(rate) = bytes_per_second {
            self.next_write_at.as_mut().reset(Instant::now() + Duration::from_secs_f64(cost as f64 / rate));
        }
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_rate_is_reached_and_never_passed_headers_included() {
        for bits_per_second in [9_600, 2_000_000] {
            let (traffic, started) = (Traffic::default(), Instant::now());
            let mut line = Metered::new(tokio::io::sink(), &traffic, 52, Some(bits_per_second));
            line.write_all(&vec![0; 1 << 20]).await.unwrap();
            line.next_write_at.await;
            let share = traffic.sent_bytes() as f64 * 8.0 / started.elapsed().as_secs_f64() / bits_per_second as f64;
            assert!((0.9..=1.0).contains(&share), "{share} of {bits_per_second}");
        }
    }
}
