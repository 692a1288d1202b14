//! Keeps what was removed from a queue from staying readable in its files.
//!
//! `secure_delete` zeroes it in the pages, and a truncating checkpoint then drops their older copies in the
//! write-ahead log. The process that has written does that shortly afterwards, for all its handles at once.
//!
//! That misses the copies which SQLite leaves in the gaps of a page when it moves rows between pages, for as long as
//! other rows keep that page in use. Only a rewrite of the queue reaches those.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use redoferry_common::Instant;
use rusqlite::Connection;

use crate::QueueFile;
use crate::access::create_private;
use crate::file::{BUSY_TIMEOUT, Outcome, used_bytes};

/// How long after a clean-up the log is truncated.
pub(crate) const SOON: Duration = Duration::from_secs(2);
/// The same after any other write. Each truncation costs a few synced writes, which an idle node should seldom pay.
pub(crate) const LATER: Duration = Duration::from_secs(60);
/// How long a truncation waits for other handles before it is put off. Writers wait for it meanwhile.
const TRUNCATE_PATIENCE: Duration = Duration::from_millis(50);
/// How long after a clean-up the queue is rewritten.
const REWRITE_AFTER: Duration = Duration::from_secs(3600);
/// The largest queue that is rewritten whole, which takes as much memory and disk space.
const REWRITE_BYTES_MAX: u64 = 16 << 20;

/// When this process is to truncate the log of each queue that it has written to.
fn deadlines() -> MutexGuard<'static, BTreeMap<String, Instant>> {
    static DEADLINES: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    DEADLINES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn name_of(sql: &Connection) -> &str {
    sql.path().unwrap_or_default()
}

/// An earlier deadline stands.
pub(crate) fn schedule(sql: &Connection, delay: Duration) {
    let due = Instant::now() + delay;
    deadlines().entry(name_of(sql).to_owned()).and_modify(|known| *known = due.min(*known)).or_insert(due);
}

/// An empty file that lies beside a queue from a clean-up until the rewrite. Its time is that of the clean-up.
fn leftovers_mark(sql: &Connection) -> PathBuf {
    Path::new(name_of(sql)).with_added_extension("leftovers")
}

/// Has the queue rewritten as soon as it is small enough.
pub(crate) fn ask_for_rewrite(sql: &Connection) -> io::Result<()> {
    create_private(&leftovers_mark(sql))?.set_modified(SystemTime::now() - REWRITE_AFTER)
}

/// Runs deletions of any size. The pages that they free are cut off the file, since to zero them would take as much
/// room in the log as they had in the queue.
///
/// Nothing large may be written later in the transaction: it could take over such a page with its old bytes.
pub(crate) fn in_bulk(sql: &Connection, delete: impl FnOnce() -> Outcome<()>) -> Outcome<()> {
    sql.pragma_update(None, "secure_delete", "FAST")?;
    let changes_before = sql.total_changes();
    let outcome = delete().and_then(|()| cut_off_free_pages(sql));
    if sql.total_changes() > changes_before {
        schedule(sql, SOON);
        if !leftovers_mark(sql).exists() {
            let _the_next_clean_up_tries_again = create_private(&leftovers_mark(sql));
        }
    }
    sql.pragma_update(None, "secure_delete", "ON")?;
    outcome
}

fn cut_off_free_pages(sql: &Connection) -> Outcome<()> {
    let mut vacuum = sql.prepare_cached("PRAGMA incremental_vacuum")?;
    let mut steps = vacuum.raw_query();
    while steps.next()?.is_some() {}
    Ok(())
}

impl QueueFile {
    /// Every use of the queue calls this. A role that may leave the queue unused for long must call it too.
    pub fn erase_if_due(&self) {
        let is_due = deadlines().get(name_of(&self.connection)).is_some_and(|due| *due <= Instant::now());
        if is_due {
            self.erase();
        }
    }

    /// Tries again later if the queue is busy or its disk is full.
    pub(crate) fn erase(&self) {
        deadlines().remove(name_of(&self.connection));
        let _ = self.connection.busy_timeout(TRUNCATE_PATIENCE);
        let [is_rid, is_truncated] = [self.remove_leftovers().is_ok(), self.truncate_log().unwrap_or(false)];
        let _ = self.connection.busy_timeout(BUSY_TIMEOUT);
        if !(is_rid && is_truncated) {
            schedule(&self.connection, SOON);
        }
    }

    /// Says whether it could.
    fn truncate_log(&self) -> rusqlite::Result<bool> {
        self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0).map(|is_busy: bool| !is_busy))
    }

    /// A large queue is rewritten once it has drained.
    fn remove_leftovers(&self) -> Outcome<()> {
        let mark = leftovers_mark(&self.connection);
        let Ok(marked_at) = mark.metadata().and_then(|metadata| metadata.modified()) else { return Ok(()) };
        let age = marked_at.elapsed().unwrap_or_else(|ahead| ahead.duration());
        if age < REWRITE_AFTER {
            schedule(&self.connection, REWRITE_AFTER - age);
            return Ok(());
        }
        if used_bytes(&self.connection)? > REWRITE_BYTES_MAX {
            return cut_off_free_pages(&self.connection);
        }
        self.connection.execute_batch("VACUUM")?;
        let _or_else_it_is_done_again = fs::remove_file(mark);
        Ok(())
    }
}

impl Drop for QueueFile {
    /// Closing removes the log only if no other process has the queue open.
    fn drop(&mut self) {
        if self.connection.total_changes() > 0 && deadlines().contains_key(name_of(&self.connection)) {
            self.erase();
        }
    }
}
