//! What the two queue files have in common: how they are opened, written and watched.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use redoferry_common::codec::frame;
use redoferry_common::config::Config;
use redoferry_common::environment::durable_write;
use redoferry_common::{Context, Error, ErrorKind, Instant, Result, Shutdown};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Params, Row, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;

use crate::access::{self, Shut, create_private, create_state_folder};
use crate::{erase, unwritable};

const FORMAT_VERSION: i64 = 2;
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
const DAMAGE_ADVICE: &str = "see \"A damaged queue\" in docs/guides/runbook.md";
pub(crate) const FULL_DISK_FIX: &str =
    "free some space on that disk, or check it for faults; nothing is lost, and work resumes by itself";

pub struct QueueFile {
    pub(crate) connection: Connection,
    pub(crate) path: PathBuf,
    seen_version: Cell<i64>,
    changed_at: Cell<Instant>,
}

/// Who opens a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opener {
    /// Converts a file of an older version.
    Role,
    /// Leaves the version alone, since an older role may still be running on the file.
    Command,
}

/// Lets one closure use `?` on both SQLite's errors and ours.
pub(crate) enum Trouble {
    Sqlite(rusqlite::Error),
    Own(Error),
}

impl From<rusqlite::Error> for Trouble {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

pub(crate) type Outcome<T> = Result<T, Trouble>;

impl QueueFile {
    pub(crate) fn open(folder: &Path, name: &str, schema: &str, opener: Opener) -> Result<Self> {
        create_state_folder(folder)?;
        let path = folder.join(name);
        // Two processes that switch a new file to WAL at once would each see the other's lock and give up.
        let turn = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
        let _turn = turn.context(|| format!("cannot lock {}", folder.display()))?;
        // This tells a file whose making was cut short from one that has been emptied.
        let unfinished = path.with_added_extension("new");
        let is_new = !path.exists() || unfinished.exists();
        if is_new {
            let _sqlite_names_the_cause = create_private(&unfinished);
        }
        if !path.exists() {
            // SQLite gives its `-wal` and `-shm` files the same mode.
            let _sqlite_names_the_cause = create_private(&path);
        }
        let connection = Connection::open(&path).map_err(|error| explain(&path, error.into()))?;
        let file = Self { connection, path, seen_version: Cell::new(-1), changed_at: Cell::new(Instant::now()) };
        let version = file.prepare(schema, is_new).map_err(|trouble| explain(&file.path, trouble))?;
        if opener == Opener::Role || is_new {
            let shut = if is_new || version < FORMAT_VERSION { Shut::AllButOwner } else { Shut::AllButGroup };
            access::restrict(folder, name, shut);
            if version == 1 {
                file.convert().map_err(|trouble| explain(&file.path, trouble))?;
            }
            // A process that was killed may have left removed rows in the log.
            erase::schedule(&file.connection, erase::SOON);
        }
        if is_new {
            let _the_next_opening_tries_again = fs::remove_file(&unfinished);
        }
        Ok(file)
    }

    /// Version 2 has the tables of version 1. It keeps older programs off the kinds of record that they don't know.
    fn convert(&self) -> Outcome<()> {
        // Version 1 zeroed nothing.
        let marked = erase::ask_for_rewrite(&self.connection).context(|| "cannot create a file beside it");
        marked.map_err(|error| error.with_kind(ErrorKind::Unavailable).fix(FULL_DISK_FIX))?;
        self.connection.pragma_update(None, "user_version", FORMAT_VERSION)?;
        self.erase();
        Ok(())
    }

    /// Returns the version that the file had, which is 0 for a new one.
    fn prepare(&self, schema: &str, is_new: bool) -> Outcome<i64> {
        self.connection.busy_timeout(BUSY_TIMEOUT)?;
        self.connection.set_prepared_statement_cache_capacity(64);
        let version: i64 = self.connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version > FORMAT_VERSION {
            // Closing would otherwise move its write-ahead log into it.
            self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            let error = Error::failed(format!("format version {version} is from a newer Redoferry than this one"));
            let fix = "upgrade Redoferry; the file has not been touched. If no newer one has run here";
            return Err(error.fix(format!("{fix}, {DAMAGE_ADVICE}")).into());
        }
        if version <= 0 && !is_new {
            return Err(Error::failed("it is empty, or its header is overwritten").into());
        }
        if version == 0 {
            self.connection.execute_batch(&format!(
                "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
                 BEGIN IMMEDIATE; {schema} {} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;",
                [crate::condition::SCHEMA, crate::pace::SCHEMA, crate::pause::SCHEMA].concat(),
            ))?;
        }
        // A copy made by `VACUUM INTO` has lost WAL mode, without which readers and writers lock each other out.
        self.connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;
             PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;",
        )?;
        Ok(version)
    }

    /// Runs `work` on one consistent view of the file.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Connection) -> Outcome<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work).map_err(|trouble| explain(&self.path, trouble))
    }

    /// Runs `work` in one transaction, which is on disk when this returns.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&Connection) -> Outcome<T>) -> Result<T> {
        durable_write(&self.path, || self.write_and_mark(work))
    }

    fn write_and_mark<T>(&self, work: impl FnOnce(&Connection) -> Outcome<T>) -> Result<T> {
        let changes_before = self.connection.total_changes();
        let outcome = self.transact(TransactionBehavior::Immediate, work);
        // One that was rolled back may have written to the log too.
        let has_written = self.connection.total_changes() > changes_before;
        if has_written {
            erase::schedule(&self.connection, erase::LATER);
        }
        let _the_log_says_it_too = match &outcome {
            Ok(_) if has_written => unwritable::clear(&self.path),
            Err(Trouble::Sqlite(cause)) if is_of_disk(cause) => unwritable::mark(&self.path),
            _ => Ok(()),
        };
        outcome.map_err(|trouble| explain(&self.path, trouble))
    }

    fn transact<T>(&self, behavior: TransactionBehavior, work: impl FnOnce(&Connection) -> Outcome<T>) -> Outcome<T> {
        self.erase_if_due();
        let transaction = Transaction::new_unchecked(&self.connection, behavior)?;
        let result = work(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }

    /// Whether another handle has written since the last call. The first call says yes.
    pub fn has_changed(&self) -> Result<bool> {
        self.erase_if_due();
        let version = one(&self.connection, "PRAGMA data_version", [], |row| Ok(row.get(0)?));
        let version = version.map_err(|trouble| explain(&self.path, trouble))?.unwrap_or_default();
        let has_changed = self.seen_version.replace(version) != version;
        if has_changed {
            self.changed_at.set(Instant::now());
        }
        Ok(has_changed)
    }

    /// Returns when another handle has written, `patience` has run out, or a stop is requested.
    pub fn wait_for_change(&self, config: &Config, shutdown: &Shutdown, patience: Duration) -> Result<()> {
        let started = Instant::now();
        while !self.has_changed()? {
            let (waited, pause) = (started.elapsed(), poll_pause(config, self.changed_at.get().elapsed()));
            if waited >= patience || shutdown.wait(pause.min(patience - waited)) {
                break;
            }
        }
        Ok(())
    }

    /// The bytes in use, which the queue's size limit is about.
    pub fn used_bytes(&self) -> Result<u64> {
        self.read(used_bytes)
    }
}

/// Looks at a queue quicken after a change and slow down while it is `quiet`, since waking is all that an idle node
/// spends. A short `cycle` asks for low latency, and keeps them quicker.
pub fn poll_pause(config: &Config, quiet: Duration) -> Duration {
    const LONGEST: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(50)];
    let cycle = config.policies.iter().map(|policy| policy.cycle).min().unwrap_or(Duration::MAX);
    (quiet / 16).clamp(Duration::from_millis(1), (cycle / 10).clamp(LONGEST[0], LONGEST[1]))
}

pub(crate) fn used_bytes(sql: &Connection) -> Outcome<u64> {
    let pragma = |name| sql.pragma_query_value(None, name, |row| number(row, 0));
    Ok(pragma("page_count")?.saturating_sub(pragma("freelist_count")?) * pragma("page_size")?)
}

fn is_of_disk(cause: &rusqlite::Error) -> bool {
    matches!(cause.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
}

fn explain(path: &Path, trouble: Trouble) -> Error {
    let error = match trouble {
        Trouble::Own(error) => error,
        Trouble::Sqlite(cause) => match cause.sqlite_error_code() {
            _ if is_of_disk(&cause) => Error::transient(cause.to_string()).fix(FULL_DISK_FIX),
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                Error::transient(cause.to_string()).fix("close any other program that has this file open")
            }
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                let fix = "run Redoferry as the user who owns the state folder, on a disk that can be written";
                Error::failed(cause.to_string()).fix(format!("{fix}; if that is so already, {DAMAGE_ADVICE}"))
            }
            _ => Error::failed(cause.to_string()),
        },
    };
    error.within(path.display()).fix(format!("the file seems damaged: {DAMAGE_ADVICE}"))
}

/// SQLite has no unsigned type, so numbers are stored bit for bit as signed ones.
pub(crate) fn number(row: &Row, index: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(index).map(i64::cast_unsigned)
}

pub(crate) fn record<T: DeserializeOwned>(row: &Row, index: usize) -> Outcome<T> {
    Ok(frame::decode_record(&row.get::<_, Vec<u8>>(index)?)?)
}

pub(crate) fn run(sql: &Connection, statement: &str, params: impl Params) -> Outcome<usize> {
    Ok(sql.prepare_cached(statement)?.execute(params)?)
}

pub(crate) fn all<T>(
    sql: &Connection,
    query: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> Outcome<T>,
) -> Outcome<Vec<T>> {
    sql.prepare_cached(query)?.query_and_then(params, read)?.collect()
}

pub(crate) fn one<T>(
    sql: &Connection,
    query: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> Outcome<T>,
) -> Outcome<Option<T>> {
    sql.prepare_cached(query)?.query_and_then(params, read)?.next().transpose()
}
