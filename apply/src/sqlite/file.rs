//! The SQLite file: how it is opened and shared between streams, and what its errors mean.

use std::fs::OpenOptions;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use redoferry_common::{Error, Result};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};

use super::migration;
use crate::target::check_format;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// The mode of a new target. SQLite gives its `-wal` and `-shm` files the mode of the target.
pub(super) const OWNER_ONLY: u32 = 0o600;

/// Foreign keys are off so that rebuilding a table can't cascade into its children.
const SETTINGS: &str = "
    PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = OFF;
    PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 4096; PRAGMA journal_size_limit = 67108864;";

const OWN_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS REDOFERRY_CHECKPOINT (
        ORIGIN TEXT NOT NULL, POLICY TEXT NOT NULL, STREAM_ID INTEGER NOT NULL, RUN_ID INTEGER NOT NULL,
        ENTRY INTEGER NOT NULL, SCN INTEGER NOT NULL, APPLIED_AT TEXT, FORMAT_VERSION INTEGER NOT NULL DEFAULT 1,
        PRIMARY KEY (ORIGIN, POLICY));
    CREATE TABLE IF NOT EXISTS REDOFERRY_RECORDS (
        ORIGIN TEXT NOT NULL, POLICY TEXT NOT NULL, KIND TEXT NOT NULL, ID INTEGER NOT NULL, CONTENT BLOB NOT NULL,
        PRIMARY KEY (ORIGIN, POLICY, KIND, ID));
    CREATE TABLE IF NOT EXISTS REDOFERRY_LOG (
        LOGGED_AT TEXT NOT NULL, ORIGIN TEXT NOT NULL, POLICY TEXT NOT NULL, EVENT TEXT NOT NULL,
        FIRST_ENTRY INTEGER, LAST_ENTRY INTEGER, TRANSACTIONS INTEGER, CHANGES INTEGER, XID TEXT, SCN INTEGER,
        TABLE_NAME TEXT, ROW_KEY TEXT, ORA_CODE INTEGER, MESSAGE TEXT);";

pub(crate) struct File {
    pub(super) connection: Connection,
    pub(super) path: PathBuf,
    inode: Option<u64>,
}

impl File {
    pub(crate) fn open(path: &Path, turns: &Turns) -> Result<Self> {
        let _turn = turns.wait();
        if !path.exists() {
            let _sqlite_names_the_cause = OpenOptions::new().append(true).create(true).mode(OWNER_ONLY).open(path);
        }
        let open = || {
            // A bare name such as `file:a.db` or `:memory:` would mean something else to SQLite.
            let connection = Connection::open(Path::new(".").join(path))?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            // Otherwise the quoted name of a missing column is taken for a string.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
            if let Err(refusal) = check_format(format_version(&connection)?) {
                // Closing would otherwise move its write-ahead log into it.
                connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
                return Ok(Err(refusal));
            }
            connection.execute_batch(SETTINGS)?;
            connection.execute_batch(OWN_TABLES)?;
            Ok(Ok(connection))
        };
        let connection = open()
            .map_err(explain)
            .flatten()
            .map_err(|error| error.within(format!("cannot open {}", path.display())))?;
        Ok(Self { connection, path: path.to_owned(), inode: inode(path) })
    }

    /// SQLite would go on writing to a file that was deleted or replaced, where nobody could read the rows.
    pub(super) fn check_still_in_place(&self) -> Result<()> {
        if inode(&self.path) == self.inode {
            return Ok(());
        }
        Err(Error::transient(format!("{} was removed or replaced", self.path.display()))
            .fix("it is opened anew by itself"))
    }
}

/// Whether apply can open this file without changing it: it has apply's own tables, and needs no conversion.
pub fn is_ready_sqlite_target(path: &Path) -> bool {
    let opened = Connection::open_with_flags(Path::new(".").join(path), OpenFlags::SQLITE_OPEN_READ_ONLY);
    opened.is_ok_and(|sql| migration::is_due(&sql).is_ok_and(|is_due| !is_due))
}

fn format_version(connection: &Connection) -> rusqlite::Result<Option<u64>> {
    if !connection.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'REDOFERRY_CHECKPOINT'")?.exists([])? {
        return Ok(None);
    }
    let query = "SELECT max(FORMAT_VERSION) FROM REDOFERRY_CHECKPOINT";
    connection.query_row(query, [], |row| Ok(row.get::<_, Option<i64>>(0)?.map(i64::cast_unsigned)))
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.ino())
}

/// SQLite has one writer at a time and no queue for the others, so a busy stream could starve the rest.
#[derive(Default)]
pub(crate) struct Turns {
    tickets: Mutex<Tickets>,
    changed: Condvar,
}

#[derive(Default)]
struct Tickets {
    issued: u64,
    served: u64,
}

pub(super) struct Turn<'a>(&'a Turns);

impl Turns {
    pub(super) fn wait(&self) -> Turn<'_> {
        let mut tickets = self.tickets.lock().unwrap_or_else(PoisonError::into_inner);
        let mine = tickets.issued;
        tickets.issued += 1;
        drop(self.changed.wait_while(tickets, |tickets| tickets.served != mine));
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.tickets.lock().unwrap_or_else(PoisonError::into_inner).served += 1;
        self.0.changed.notify_all();
    }
}

pub(super) fn explain(cause: rusqlite::Error) -> Error {
    let Some(code) = cause.sqlite_error() else { return Error::failed(cause.to_string()) };
    if let ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_UNIQUE = code.extended_code {
        return Error::failed(format!("ORA-00001: unique constraint violated ({cause})"))
            .with_ora(1)
            .with_kind(redoferry_common::ErrorKind::DuplicateKey)
            .fix("remove or correct the row at the target that has this key; the stream goes on by itself");
    }
    let message = cause.to_string();
    match code.code {
        ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::OutOfMemory => {
            Error::transient(message).fix("free some disk space or memory, or check the disk; work resumes by itself")
        }
        ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked => {
            Error::transient(message).fix("end the other program's write transaction; work resumes by itself")
        }
        ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied => {
            Error::transient(message).fix("create the folder of the `sqlite` file, and let this user write to both")
        }
        ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt => {
            Error::failed(message).fix("check `sqlite` in redoferry.toml, or restore the file from a backup")
        }
        ErrorCode::TooBig => Error::failed(message)
            .fix("the row is larger than SQLite holds: add the column to `exclude_columns` in this node's policy"),
        ErrorCode::ConstraintViolation => {
            Error::failed(message).fix("remove that constraint or trigger at the target; the stream goes on by itself")
        }
        _ => Error::failed(message),
    }
}
