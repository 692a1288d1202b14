//! The replication slot, and the connection on which it sends the log.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use postgres_protocol::message::frontend;
use redoferry_capture::source::{log_lost, restart_fix, source_rewound};
use redoferry_common::config::PostgresLogin;
use redoferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::pgoutput::{Message, Parser};
use crate::errors::{from_server, malformed};
use crate::login::connect_with;
use crate::names::own_name;
use crate::session::Session;
use crate::wire::{Fields, Wire};

/// A tag, two positions and a time come before each message of the plug-in.
const DATA_HEADER_BYTES: usize = 25;

pub(super) fn publication_name(node: &str) -> String {
    own_name(node, 52)
}

/// The slots of all of a server's databases share one set of names.
pub(super) fn slot_name(session: &mut Session, node: &str) -> Result<String> {
    let database = session.number("SELECT oid FROM pg_database WHERE datname = current_database()")?;
    Ok(format!("{}_{database}", publication_name(node)))
}

pub(super) fn lsn_text(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

/// Tells one server's log from that of a copy which was restored or promoted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct History {
    system: String,
    timeline: String,
}

fn connect_for_log(login: &PostgresLogin) -> Result<(Session, History)> {
    // Capture answers only between passes, and the keep-alives of TCP find a node that has vanished.
    let mut session = connect_with(login, &[("replication", "database"), ("wal_sender_timeout", "0")])?;
    let row = session.rows("IDENTIFY_SYSTEM")?.pop().unwrap_or_default();
    let [Some(system), Some(timeline), ..] = &row[..] else { return Err(malformed()) };
    Ok((session, History { system: system.clone(), timeline: timeline.clone() }))
}

/// Makes the slot anew, once the open transactions have ended. Returns the position from which it has every commit.
pub(super) fn create(login: &PostgresLogin, slot: &str) -> Result<(History, u64)> {
    let (mut session, history) = connect_for_log(login)?;
    session.run(&format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{slot}'"
    ))?;
    let created =
        session.number(&format!("SELECT lsn - '0/0' FROM pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    Ok((history, created.map_err(|error| error.within(format!("cannot create the replication slot {slot}")))?))
}

/// Drops a node's slot and publication. The slot stays busy for a moment after its capture has ended.
pub fn remove_slot(session: &mut Session, node: &str) -> Result<()> {
    let slot = slot_name(session, node)?;
    session.run(&format!(
        "SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots WHERE slot_name = '{slot}' AND active;
         SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{slot}'"
    ))?;
    session.run(&format!("DROP PUBLICATION IF EXISTS {}", publication_name(node))).map(drop)
}

pub(super) struct LogStream {
    wire: Wire,
    parser: Parser,
    /// The server has sent every commit that starts before this.
    pub reached: u64,
}

impl LogStream {
    /// Asks for the commits that start at `from` or later.
    pub(super) fn open(login: &PostgresLogin, slot: &str, node: &str, known: &History, from: u64) -> Result<Self> {
        let (mut session, history) = connect_for_log(login)?;
        if history != *known || session.number("SELECT pg_current_wal_flush_lsn() - '0/0'")? < from {
            return Err(source_rewound("the server is another one now, or was restored or failed over")
                .fix(restart_fix("check the `postgres` URL; if it is right, ")));
        }
        let state = format!(
            "SELECT CASE WHEN wal_status = 'lost' THEN 'has lost the log that capture needs'
                 WHEN confirmed_flush_lsn > '{}' THEN 'has let go of changes that the outbox lacks' ELSE 'sound' END
             FROM pg_replication_slots WHERE slot_name = '{slot}'",
            lsn_text(from)
        );
        match session.value(&state)?.as_str() {
            "sound" => {}
            "" => return Err(log_lost(format!("the replication slot {slot} is gone")).fix(restart_fix(""))),
            fault => return Err(log_lost(format!("the replication slot {slot} {fault}")).fix(restart_fix(""))),
        }
        let (mut wire, publication) = (session.wire, publication_name(node));
        let options = format!("proto_version '1', publication_names '{publication}', messages 'true'");
        wire.send(|out| {
            frontend::query(&format!("START_REPLICATION SLOT {slot} LOGICAL {} ({options})", lsn_text(from)), out)
        })?;
        Ok(Self { wire, parser: Parser::default(), reached: from })
    }

    /// `None` if the server has nothing to send within this time, or has only said how far it is.
    pub(super) fn next(&mut self, patience: Option<Duration>) -> Result<Option<Message>> {
        loop {
            let received = match patience {
                Some(patience) => self.wire.receive_within(patience)?,
                None => Some(self.wire.receive()?),
            };
            let Some((tag, mut body)) = received else { return Ok(None) };
            match (tag, body.first()) {
                (b'd', Some(b'w')) if body.len() > DATA_HEADER_BYTES => body.advance(DATA_HEADER_BYTES),
                (b'd', Some(b'k')) => {
                    self.reached = self.reached.max(Fields(&body[1..]).u64()?);
                    return Ok(None);
                }
                (b'E', _) => return Err(explain(from_server(&body))),
                (b'c' | b'C', _) => {
                    return Err(Error::transient("the server is shutting down").fix("it is tried again by itself"));
                }
                _ => continue,
            }
            let Some(message) = self.parser.parse(body)? else { continue };
            if let Message::Commit { end_lsn } = message {
                self.reached = self.reached.max(end_lsn);
            }
            return Ok(Some(message));
        }
    }

    /// Lets the server remove the log before `saved`, and asks how far it is.
    pub(super) fn confirm(&mut self, saved: u64) -> Result<()> {
        let mut status = vec![b'r'];
        // These are the positions written, flushed and applied, and a time.
        [saved, saved, saved, 0].into_iter().for_each(|number| status.put_u64(number));
        status.put_u8(1);
        self.wire.send(|out| {
            frontend::CopyData::new(Bytes::from(status))?.write(out);
            Ok(())
        })
    }
}

/// The slot can never get past a place where its publication or a log file is missing.
fn explain(error: Error) -> Error {
    match error.sqlstate() {
        Some("42704" | "58P01") => {
            log_lost(error.message()).fix(restart_fix("run the script that `redoferry check --sql` prints, and then "))
        }
        _ => error,
    }
}
