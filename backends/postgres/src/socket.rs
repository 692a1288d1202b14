//! A socket that lets small messages gather before it reads them.
//!
//! The server sends each change of its log in a packet of its own. A reader that takes each at once makes the server
//! spend most of its time on packets and wake-ups.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(2);

pub(crate) struct Socket {
    stream: TcpStream,
    gathers: bool,
    is_drained: bool,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, gathers: bool) -> Self {
        Self { stream, gathers, is_drained: false }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.gathers && self.is_drained {
            std::thread::sleep(PAUSE);
        }
        self.stream.read(buffer).inspect(|count| self.is_drained = *count < buffer.len())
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
