//! A socket that lets small messages gather before it reads them.
//!
//! The server sends each change of its log in a packet of its own, which takes most of its time. Once the reader's
//! buffer is full, the server's kernel joins the changes instead. So the buffer is small, and a busy reader pauses.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

const BUFFER_BYTES: usize = 64 << 10;
const SHORT_READ_BYTES: usize = 8 << 10;
/// A quiet log takes fewer reads than this in a pass, and so is seldom delayed.
const SHORT_READS_PER_PAUSE: u32 = 32;
const PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Socket {
    stream: TcpStream,
    /// `None` if it doesn't gather.
    short_reads: Option<u32>,
}

impl Socket {
    pub(crate) fn plain(stream: TcpStream) -> Self {
        Self { stream, short_reads: None }
    }

    pub(crate) fn gathering(stream: TcpStream) -> io::Result<Self> {
        socket2::SockRef::from(&stream).set_recv_buffer_size(BUFFER_BYTES)?;
        Ok(Self { stream, short_reads: Some(0) })
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(short_reads) = &mut self.short_reads else { return self.stream.read(buffer) };
        if *short_reads >= SHORT_READS_PER_PAUSE {
            *short_reads = 0;
            std::thread::sleep(PAUSE);
        }
        let outcome = self.stream.read(buffer);
        match outcome {
            Ok(count) => *short_reads += u32::from(count < SHORT_READ_BYTES.min(buffer.len())),
            Err(_) => *short_reads = 0,
        }
        outcome
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
