//! Finds the other end on a byte stream that may start with anything, such as a modem's messages or the rest of an
//! earlier session.
//!
//! The preamble authenticates nothing. It only agrees on the byte at which TLS begins.

use std::io;
use std::time::Duration;

use redoferry_common::Backoff;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

const CALL: &str = "redoferry? ";
const ANSWER: &str = "redoferry! ";
const BEGIN: &str = "redoferry.";
/// Breaks a session that the other end still takes to be open.
const ARRIVAL: &str = "redoferry~";
const LINE_BYTES_MAX: u64 = 256;
const PAUSE_MAX: Duration = Duration::from_secs(30);

async fn write_line(stream: &mut (impl AsyncWrite + Unpin), words: &str) -> io::Result<()> {
    stream.write_all(format!("\n{words}\n").as_bytes()).await?;
    stream.flush().await
}

async fn read_line(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<String> {
    let mut line = Vec::new();
    match stream.take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await? {
        0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the program closed its output")),
        _ => Ok(String::from_utf8_lossy(&line).trim_end_matches('\n').to_owned()),
    }
}

/// Sends numbered calls until one is answered. Only the answer to the last call counts, so that no answer can arrive
/// after TLS has begun. `first_number` should be random.
pub(super) async fn call(
    stream: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
    first_number: u64,
    round_trip: Duration,
) -> io::Result<()> {
    let mut number = first_number;
    let mut backoff = Backoff::between(Duration::from_secs(1) + 3 * round_trip, PAUSE_MAX + 4 * round_trip);
    loop {
        write_line(stream, &format!("{CALL}{number}")).await?;
        let answered = async {
            while read_line(stream).await? != format!("{ANSWER}{number}") {}
            io::Result::Ok(())
        };
        if let Ok(outcome) = timeout(backoff.delay(), answered).await {
            outcome?;
            return write_line(stream, BEGIN).await;
        }
        number = number.wrapping_add(1);
    }
}

pub(super) async fn answer(stream: &mut (impl AsyncBufRead + AsyncWrite + Unpin)) -> io::Result<()> {
    write_line(stream, ARRIVAL).await?;
    let mut has_answered = false;
    loop {
        let line = read_line(stream).await?;
        if let Some(number) = line.strip_prefix(CALL) {
            write_line(stream, &format!("{ANSWER}{number}")).await?;
            has_answered = true;
        } else if line == BEGIN && has_answered {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{BufReader, duplex};
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn both_ends_agree_on_the_first_byte_whatever_came_before() {
        let (near, far) = duplex(1 << 16);
        let [mut near, mut far] = [near, far].map(BufReader::new);
        near.write_all(b"\x17\x03\xff\nredoferry.\nCONNECT 9600").await.unwrap();
        far.write_all(&[b"redoferry! 1\n".as_slice(), &[0xff; 1000]].concat()).await.unwrap();
        let caller = async {
            call(&mut near, 7, Duration::ZERO).await.unwrap();
            near.write_u8(1).await.unwrap();
            near.read_u8().await.unwrap()
        };
        let late_answerer = async {
            sleep(Duration::from_secs(100)).await;
            answer(&mut far).await.unwrap();
            far.write_u8(2).await.unwrap();
            far.read_u8().await.unwrap()
        };
        assert_eq!(tokio::join!(caller, late_answerer), (2, 1));
    }
}
