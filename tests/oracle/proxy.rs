//! A TCP proxy in front of the lab, which cuts or hangs a connection at a chosen call.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::database::{is_lab, section};
use crate::support::eventually;

/// Function codes of the wire protocol.
const COMMIT: u8 = 14;
const LOG_OFF: u8 = 9;
/// How apply and capture first ask for a row that an unfinished commit of theirs has locked.
const LOCKING: [&str; 2] = ["FOR UPDATE", "DELETE FROM"];
const LONG_ANSWER_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    CutBeforeCommit,
    /// The commit takes effect, and its answer is lost.
    CutAfterCommit,
    /// The client is cut off, and its commit arrives only once it is back and waits for those rows.
    LateCommit,
    /// The commit is late as above, and the client is left hanging. So is each new login, until [`Proxy::heal`].
    HangAtCommit,
    HangAtLogoff,
    CutInLongAnswer,
}

#[derive(Default)]
struct State {
    armed: Option<Fault>,
    is_hung: bool,
    /// These are never answered.
    hanging_logins: Vec<TcpStream>,
    late_commit: Option<(TcpStream, Vec<u8>)>,
}

pub(crate) struct Proxy {
    /// For `redoferry.toml`.
    pub section: String,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub(crate) fn before(database: &str) -> Self {
        assert!(is_lab(), "the proxy knows only the lab's packets; pass --skip lab_");
        let server = std::env::var(database).unwrap().split('/').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let section = section(database).replace(&server, &listener.local_addr().unwrap().to_string());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let mut state = shared.lock().unwrap();
                if state.is_hung {
                    state.hanging_logins.push(client);
                    continue;
                }
                let server = TcpStream::connect(&server).unwrap();
                for carry in [carry_calls, carry_answers] {
                    let (ends, shared) = ([&client, &server].map(|end| end.try_clone().unwrap()), shared.clone());
                    ends.iter().for_each(|end| end.set_nodelay(true).unwrap());
                    thread::spawn(move || {
                        if carry(&ends[0], &ends[1], &shared).is_err() {
                            ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
                        }
                    });
                }
            }
        });
        Self { section, state }
    }

    pub(crate) fn arm(&self, fault: Fault) {
        self.state.lock().unwrap().armed = Some(fault);
    }

    #[track_caller]
    pub(crate) fn await_strike(&self) {
        eventually(|| self.state.lock().unwrap().armed.map_or(Ok(()), |fault| Err(format!("no chance for {fault:?}"))));
    }

    /// Lets new logins through, and waits until no commit is held back.
    #[track_caller]
    pub(crate) fn heal(&self) {
        self.state.lock().unwrap().is_hung = false;
        let is_delivered = || self.state.lock().unwrap().late_commit.is_none();
        eventually(|| is_delivered().then_some(()).ok_or("the client has not come back".to_owned()));
    }
}

fn cut() -> io::Result<()> {
    Err(io::ErrorKind::ConnectionAborted.into())
}

/// An error cuts both ends.
fn carry_calls(mut client: &TcpStream, mut server: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = client.read(&mut buffer)? {
        let call = &buffer[..length];
        // A call with no arguments ends its packet: 3, the function, a sequence number of 0, and from 23 on a token.
        let calls = |function| call.ends_with(&[3, function, 0]) || call.ends_with(&[3, function, 0, 0]);
        let is_due = |fault: &mut Fault| match fault {
            Fault::CutInLongAnswer => false,
            Fault::HangAtLogoff => calls(LOG_OFF),
            _ => calls(COMMIT),
        };
        let mut shared = state.lock().unwrap();
        let Some(fault) = shared.armed.take_if(is_due) else {
            let is_locking = LOCKING.iter().any(|words| String::from_utf8_lossy(call).contains(words));
            let late = shared.late_commit.take_if(|_| is_locking);
            drop(shared);
            server.write_all(call)?;
            if let Some((mut session, commit)) = late {
                // So that the new session is usually the first to ask.
                thread::sleep(std::time::Duration::from_millis(100));
                session.write_all(&commit).and_then(|()| session.shutdown(Shutdown::Write))?;
            }
            continue;
        };
        shared.is_hung = fault == Fault::HangAtCommit;
        if matches!(fault, Fault::LateCommit | Fault::HangAtCommit) {
            shared.late_commit = Some((server.try_clone()?, call.to_vec()));
        }
        drop(shared);
        return match fault {
            Fault::CutBeforeCommit | Fault::CutInLongAnswer => cut(),
            Fault::CutAfterCommit => client.shutdown(Shutdown::Both).and_then(|()| server.write_all(call)),
            Fault::LateCommit => client.shutdown(Shutdown::Both),
            Fault::HangAtCommit | Fault::HangAtLogoff => {
                let _the_client_gives_up = io::copy(&mut client, &mut io::sink());
                Ok(())
            }
        };
    }
    cut()
}

fn carry_answers(mut client: &TcpStream, mut server: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = server.read(&mut buffer)? {
        let is_due = |fault: &mut Fault| *fault == Fault::CutInLongAnswer && length >= LONG_ANSWER_BYTES;
        if state.lock().unwrap().armed.take_if(is_due).is_some() {
            return client.write_all(&buffer[..length / 2]).and(cut());
        }
        client.write_all(&buffer[..length])?;
    }
    cut()
}
