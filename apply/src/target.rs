//! What apply asks of a database, and how a stream gets its connection to one.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use redoferry_common::config::{Config, Database, OracleLogin};
use redoferry_common::{
    Cell, Change, Class, Error, Key, KeyRange, LogPosition, Result, RowFilter, Shutdown, StreamName, StreamPosition,
    TableName, TableSchema, Value,
};
use redoferry_oracle::Session;

use crate::log::LogLine;
use crate::oracle::OracleTarget;
use crate::records::RecordKind;
use crate::sqlite::{self, SqliteTarget, Turns};
use crate::table::{Former, Table};

/// How far a stream has got, as the target itself records it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    pub position: StreamPosition,
    pub scn: LogPosition,
}

/// Why a change had no effect, or the wrong one.
#[derive(Clone)]
pub(crate) enum Refusal {
    NoRow,
    ManyRows,
    Error(Error),
}

impl Refusal {
    pub(crate) fn unless_one(rows: u64) -> Result<(), Self> {
        match rows {
            0 => Err(Self::NoRow),
            1 => Ok(()),
            _ => Err(Self::ManyRows),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    Keys,
    Hashes,
}

impl Reading {
    /// What there is to read of a table of this schema.
    pub(crate) fn of(self, schema: &TableSchema) -> TableSchema {
        let mut schema = schema.clone();
        schema.columns.retain(|column| self == Self::Hashes || schema.key.contains(&column.id));
        schema
    }
}

/// The rows of a table that pass one filter, and none of some others.
#[derive(Clone, Copy)]
pub(crate) struct RowSet<'a> {
    pub within: &'a RowFilter,
    pub except: &'a [RowFilter],
}

impl<'a> RowSet<'a> {
    pub(crate) fn owned(table: &'a Table) -> Self {
        Self { within: &table.owned_rows, except: &[] }
    }
}

/// One stream's connection to the target. All that changes it lies between `begin` and `commit`.
pub(crate) trait Target {
    /// Waits out an earlier session whose commit may still be under way, and converts a target of an older format.
    fn checkpoint(&mut self) -> Result<Checkpoint>;

    /// The records of one kind, or the one of them with this id, in rising order of id.
    fn records(&mut self, kind: RecordKind, id: Option<u64>) -> Result<Vec<(u64, Vec<u8>)>>;

    /// Starts a transaction by writing the checkpoint's row, which must still stand at `from`.
    fn begin(&mut self, from: StreamPosition) -> Result<()>;

    fn commit(&mut self, reached: Checkpoint) -> Result<()>;

    fn rollback(&mut self) -> Result<()>;

    /// Forgets what was known of the target's tables, since somebody may have altered them.
    fn forget_tables(&mut self);

    /// `None` removes the record.
    fn save_record(&mut self, kind: RecordKind, id: u64, record: Option<&[u8]>) -> Result<()>;

    fn log(&mut self, lines: &[LogLine]) -> Result<()>;

    fn prune_log(&mut self, older_than: Duration) -> Result<()>;

    fn has_table(&mut self, name: &TableName) -> Result<bool>;

    /// Runs the DDL that the last failure waits for, if the policy allows it, and says whether there was any.
    ///
    /// This comes between transactions, because Oracle commits with each DDL statement.
    fn run_awaited_ddl(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Succeeds only if the target's table has this schema afterwards.
    fn reach_schema(&mut self, former: Option<&Former>, table: &Table) -> Result<()>;

    /// Succeeds only if the table, or the stream's share of it, is gone afterwards.
    fn drop_table(&mut self, table: &Table) -> Result<()>;

    fn has_rows(&mut self, table: &Table, rows: RowSet) -> Result<bool>;

    fn delete_rows(&mut self, table: &Table, rows: RowSet) -> Result<()>;

    fn delete_owned_rows(&mut self, table: &Table) -> Result<()> {
        self.delete_rows(table, RowSet::owned(table))
    }

    fn fill_owned_rows(&mut self, table: &Table, set: &[Cell]) -> Result<()>;

    /// Whether the target itself refuses, at once, a second row with the same key.
    fn enforces_key(&mut self, _table: &Table) -> Result<bool> {
        Ok(true)
    }

    /// Applies an insert, update or delete at once.
    fn apply(&mut self, table: &Table, change: &Change) -> Result<(), Refusal>;

    /// Keeps a change that leaves its row's key alone for later, if that is safe and quicker, and says whether it did.
    ///
    /// Any later call may apply it. If it fails, so does that call, with no ORA code and no word of which change it was.
    fn gather(&mut self, _table: &Table, _change: &Change) -> Result<bool> {
        Ok(false)
    }

    /// Applies updates to different rows as one, so that they may trade unique values.
    fn update_together(&mut self, table: &Table, updates: &[&Change]) -> Result<(), Refusal>;

    /// Gives the key of each owned row in the range, and its hash if asked for that.
    fn scan(&mut self, table: &Table, range: &KeyRange, reading: Reading, each: &mut dyn FnMut(Key, u64))
    -> Result<()>;

    /// Adds a piece to a LOB where it lies, or returns `false` if this column can only be written whole.
    fn append_in_place(&mut self, table: &Table, key: &[Cell], piece: &Cell) -> Result<bool, Refusal>;

    fn read_value(&mut self, table: &Table, key: &[Cell], column: u16) -> Result<Value, Refusal>;
}

pub(crate) fn checkpoint_moved() -> Error {
    Error::transient("the checkpoint in the target is not where this node left it").fix(
        "it is read again by itself, as it should be after a restore; if this comes back, stop the other node that \
         applies this stream to the same database",
    )
}

/// Of apply's own tables, and of the forms in which a SQLite target holds values.
pub(crate) const FORMAT_VERSION: u32 = 2;

/// Takes the highest `FORMAT_VERSION` in `REDOFERRY_CHECKPOINT`, which speaks for all of apply's own tables.
pub(crate) fn check_format(version: Option<u64>) -> Result<()> {
    match version {
        Some(newer) if newer > FORMAT_VERSION.into() => {
            Err(Error::newer(format!("format version {newer}")).within("REDOFERRY_CHECKPOINT"))
        }
        _ => Ok(()),
    }
}

/// What the streams of a node share in reaching its target.
#[derive(Default)]
pub(crate) struct Connector {
    /// Logins take turns and remember a refusal: a wrong password tried once by each stream could lock the account.
    refused_login: Mutex<Option<Error>>,
    turns: Turns,
}

impl Connector {
    /// Connects, and lends the connection to `work`.
    pub(crate) fn with_target(
        &self,
        config: &Config,
        stream: &StreamName,
        stop: &Shutdown,
        work: impl FnOnce(&mut dyn Target) -> Result<()>,
    ) -> Result<()> {
        match &config.apply.database {
            Some(Database::Sqlite(path)) => {
                let file = sqlite::File::open(path, &self.turns)?;
                work(&mut SqliteTarget::new(&file, &self.turns, config, stream))
            }
            Some(Database::Oracle(login)) => match self.log_in(login, stop)? {
                Some(session) => work(&mut OracleTarget::new(session, stream)?),
                None => Ok(()),
            },
            Some(Database::Export(_)) | None => {
                Err(Error::usage("a stream is routed to this node, which has no database to apply it to")
                    .fix("give `connect` or `sqlite` under [apply.database] in redoferry.toml"))
            }
        }
    }

    fn log_in(&self, login: &OracleLogin, stop: &Shutdown) -> Result<Option<Box<dyn Session>>> {
        let mut refused = self.refused_login.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(refusal) = &*refused {
            return Err(refusal.clone());
        }
        if stop.is_requested() {
            return Ok(None);
        }
        let session = redoferry_oracle::connect_to_tables(login);
        *refused = session.as_ref().err().filter(|error| error.class() == Class::Usage).cloned();
        session.map(Some)
    }
}
