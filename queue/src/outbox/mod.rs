//! The outbox: each stream's batches, stored once for all destinations, and the state of capture and of the links.

mod delivery;
mod destination;
mod pass;
mod purge;
mod streams;

use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

pub(crate) use delivery::Via;
pub use delivery::{Attachment, Delivery, SendProgress};
use destination::Destination;
pub use pass::{PassCommit, SegmentId};
use redoferry_common::codec::frame;
use redoferry_common::{Batch, Error, Instruction, Order, Receipt, ReceiptVersion, Result, StreamPosition, random_id};
use rusqlite::{Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use streams::OutStream;
use streams::{save_stream, stream_by_id};

use crate::batches::{self, Backlog};
use crate::checksum;
use crate::file::{Opener, QueueFile};
use crate::lock::{Role, RoleLock};
use crate::migration::{self, Queue};
use crate::sql::{WriteOutcome, all, number, one, record, run, tagged};

/// Something that an operator asked of capture.
pub struct Request<T> {
    pub id: u64,
    pub content: T,
}

/// An operator's request to send entries again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resend {
    /// Rises with each request.
    pub id: u64,
    pub stream: i64,
    pub first: u64,
    pub last: u64,
}

pub struct Outbox(QueueFile);

impl Deref for Outbox {
    type Target = QueueFile;

    fn deref(&self) -> &QueueFile {
        &self.0
    }
}

impl Outbox {
    /// Opens the file for a role, and migrates a file of format version 1.
    pub fn open(state_folder: &Path) -> Result<Self> {
        QueueFile::open(state_folder, Queue::Outbox, Opener::Role).map(Self)
    }

    /// Opens the file for a command. The format version is left alone, because an older role may still be running.
    pub fn open_unconverted(state_folder: &Path) -> Result<Self> {
        QueueFile::open(state_folder, Queue::Outbox, Opener::Command).map(Self)
    }

    pub fn streams(&self) -> Result<Vec<OutStream>> {
        self.read(streams::streams)
    }

    pub fn stream(&self, policy: &str) -> Result<Option<OutStream>> {
        self.read(|sql| streams::stream_by_policy(sql, policy))
    }

    /// Creates the stream, with a fresh identity, unless it exists.
    pub fn open_stream(&self, policy: &str) -> Result<OutStream> {
        if let Some(stream) = self.stream(policy)? {
            return Ok(stream);
        }
        let head = StreamPosition { identity: random_id()?, ..StreamPosition::default() };
        self.write(|sql| {
            run(sql, "INSERT INTO streams VALUES (NULL, ?, ?, 0, 0, 0, 0)", params![policy, head.identity as i64])?;
            let stream = OutStream { id: sql.last_insert_rowid(), policy: policy.to_owned(), head, purged: 0 };
            save_stream(sql, &stream).map(|()| stream)
        })
    }

    /// The batch that holds `entry`, unless the entry is purged or beyond the head.
    pub fn batch_holding(&self, stream: i64, entry: u64) -> Result<Option<Batch>> {
        self.read(|sql| match entry <= stream_by_id(sql, stream)?.head.entry {
            true => batches::holding(sql, stream, entry),
            false => Ok(None),
        })
    }

    /// The batches that hold entries above `after`.
    pub fn backlog(&self, stream: &OutStream, after: u64) -> Result<Backlog> {
        self.backlog_between(stream.id, after, stream.head.entry)
    }

    /// Leaves a request for capture, which deletes the request in the commit that accepts it.
    pub fn add_request<T: Serialize>(&self, request: &T) -> Result<u64> {
        self.migrate_unless_in_use()?;
        self.write(|sql| {
            run(sql, "INSERT INTO requests (request) VALUES (?)", [frame::encode_tagged(request)])?;
            Ok(sql.last_insert_rowid() as u64)
        })
    }

    /// A command can't write a request in format version 1, and an older role can't read one of version 2.
    fn migrate_unless_in_use(&self) -> Result<()> {
        let folder = self.path.parent().unwrap_or(&self.path);
        if !self.read(migration::is_pending)? {
            return Ok(());
        }
        if [Role::Capture, Role::Transport].into_iter().any(|role| RoleLock::is_held(folder, role)) {
            return Err(Error::failed("an older Redoferry is still running on this node")
                .fix("restart Redoferry on this node, then run this command again"));
        }
        Self::open(folder).map(drop)
    }

    pub fn requests<T: DeserializeOwned>(&self) -> Result<Vec<Request<T>>> {
        let read = |row: &Row| Ok(Request { id: number(row, 0)?, content: tagged(row, 1)? });
        self.read_migrated(|sql| all(sql, "SELECT id, request FROM requests ORDER BY id", [], read))
    }

    /// Checks that everything which the last pass saved is here, and removes what an unfinished pass staged. Returns
    /// the last segment id in use.
    pub fn discard_staged(&self) -> Result<SegmentId> {
        self.write(pass::discard_staged)
    }

    /// Moves the pass's batches and segments out of memory. No reader sees them until the commit.
    pub fn stage(&self, pass: &mut PassCommit) -> Result<()> {
        self.write(|sql| pass::write_bulk(sql, pass))?;
        pass.batches.clear();
        pass.segments.clear();
        Ok(())
    }

    pub fn commit_pass(&self, pass: &PassCommit) -> Result<()> {
        self.write(|sql| pass::commit(sql, pass))
    }

    pub fn segment(&self, id: SegmentId) -> Result<Vec<u8>> {
        self.read(|sql| pass::segment(sql, id))
    }

    pub fn state<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.read_migrated(|sql| one(sql, "SELECT content FROM state WHERE name = ?", [name], |row| tagged(row, 0)))
    }

    /// Every piece of state whose name starts with `prefix`, in name order.
    pub fn states<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        let query = "SELECT content FROM state WHERE name >= ?1 AND name < ?1 || char(1114111) ORDER BY name";
        self.read_migrated(|sql| all(sql, query, [prefix], |row| tagged(row, 0)))
    }

    pub fn delivery(&self, stream: i64, destination: &str) -> Result<Delivery> {
        self.read(|sql| Destination { sql, stream, name: destination }.delivery())
    }

    /// The destinations that have ever answered for this stream.
    pub fn destinations(&self, stream: i64) -> Result<Vec<String>> {
        let query = "SELECT destination FROM deliveries WHERE stream = ? ORDER BY 1";
        self.read(|sql| all(sql, query, [stream], |row| Ok(row.get(0)?)))
    }

    /// Records a receipt from a session, even if it is lower than the last one, unless a bundle has overtaken it.
    pub fn record_receipt(&self, stream: i64, destination: &str, receipt: &Receipt) -> Result<Delivery> {
        self.write(|sql| Destination { sql, stream, name: destination }.record_session_receipt(receipt))
    }

    /// Records a receipt from a bundle, unless the receipt that is already here is newer.
    pub fn record_carried_receipt(
        &self,
        stream: i64,
        destination: &str,
        receipt: &Receipt,
        follows: Option<ReceiptVersion>,
    ) -> Result<WriteOutcome> {
        self.write(|sql| {
            let to = Destination { sql, stream, name: destination };
            if !to.delivery()?.is_superseded_by(receipt, follows) {
                return Ok(WriteOutcome::Unchanged);
            }
            to.replace_receipt(receipt, Via::Bundle).map(|_| WriteOutcome::Changed)
        })
    }

    pub fn add_order(&self, stream: &OutStream, to: &str, instruction: Instruction, given_by: &str) -> Result<()> {
        self.write(|sql| Destination { sql, stream: stream.id, name: to }.add_order(instruction, given_by))
    }

    /// The orders that no receipt has confirmed, oldest first.
    pub fn orders(&self, stream: i64, destination: &str) -> Result<Vec<Order>> {
        let query = "SELECT content, checksum FROM orders WHERE stream = ? AND destination = ? ORDER BY id";
        let read = |row: &Row| {
            checksum::verify(row, checksum::of(&(stream, destination)), "an order's address")?;
            record(row, 0)
        };
        self.read(|sql| all(sql, query, params![stream, destination], read))
    }

    pub fn detach(&self, stream: &OutStream, destination: &str, by: &str) -> Result<WriteOutcome> {
        self.write(|sql| {
            let to = Destination { sql, stream: stream.id, name: destination };
            if matches!(to.attachment()?, Attachment::Detached { .. }) {
                return Ok(WriteOutcome::Unchanged);
            }
            to.add_order(Instruction::Detach, by).map(|()| WriteOutcome::Changed)
        })
    }

    /// Removes some of the batches that every `two_way` destination applied at least `grace` ago, and that the link of
    /// every `one_way` destination has released. A detached destination holds nothing back.
    ///
    /// With no destinations nothing is removed, so that a route which was deleted by mistake can be put back.
    pub fn purge(&self, stream: i64, two_way: &[&str], one_way: &[&str], grace: Duration) -> Result<WriteOutcome> {
        self.write(|sql| purge::purge(sql, stream, two_way, one_way, grace))
    }

    pub fn link_state<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let query = "SELECT content FROM link_states WHERE name = ?";
        self.read_migrated(|sql| one(sql, query, [name], |row| tagged(row, 0)))
    }

    pub fn save_link_state<T: Serialize>(&self, name: &str, state: &T) -> Result<()> {
        let values = params![name, frame::encode_tagged(state)];
        self.execute("INSERT OR REPLACE INTO link_states VALUES (?, ?)", values).map(drop)
    }

    /// Each link to the destination reads requests for itself, so they stay until their entries are purged.
    pub fn add_resends(&self, stream: i64, destination: &str, spans: &[(u64, u64)]) -> Result<()> {
        self.write(|sql| {
            run(sql, "DELETE FROM resends WHERE last <= (SELECT purged FROM streams WHERE id = stream)", [])?;
            for (first, last) in spans {
                let values = params![stream, destination, *first as i64, *last as i64];
                run(sql, "INSERT INTO resends (stream, destination, first, last) VALUES (?, ?, ?, ?)", values)?;
            }
            Ok(())
        })
    }

    /// The oldest request for this destination whose id is above `after`.
    pub fn next_resend(&self, destination: &str, after: u64) -> Result<Option<Resend>> {
        let query = "SELECT id, stream, first, last FROM resends WHERE id > ? AND destination = ? ORDER BY id LIMIT 1";
        let read = |row: &Row| {
            Ok(Resend { id: number(row, 0)?, stream: row.get(1)?, first: number(row, 2)?, last: number(row, 3)? })
        };
        self.read(|sql| one(sql, query, params![after as i64, destination], read))
    }

    pub fn send_progress(&self, stream: i64, destination: &str) -> Result<SendProgress> {
        self.read(|sql| Destination { sql, stream, name: destination }.send_progress())
    }

    pub fn save_send_progress(&self, stream: i64, destination: &str, reached: SendProgress) -> Result<()> {
        self.write(|sql| Destination { sql, stream, name: destination }.save_send_progress(reached))
    }
}
