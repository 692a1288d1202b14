//! Creates the tables of a new queue file, and migrates a file of format version 1 to version 2.
//!
//! Version 2 has the same tables. It stores private state with tagged fields, where version 1 stored each struct's
//! fields in order and without names. A role migrates a file in one transaction, so a crash leaves version 1 whole.
//! A command leaves the file alone, and reads it through [`preview`].

pub mod capture;
mod link_states;
mod progress;
pub(crate) mod rewrite;

use rusqlite::{Connection, TransactionBehavior};
use rusqlite_migration::{HookError, M, Migrations};

use crate::sql::{SqlError, SqlResult};

pub(crate) const FORMAT_VERSION: i64 = 2;

#[derive(Clone, Copy)]
pub(crate) enum Queue {
    Outbox,
    Inbox,
}

/// One part of the migration, which re-encodes the rows of some tables.
struct Step {
    /// The tables and blob columns that have tagged fields afterwards.
    tagged: &'static [(&'static str, &'static str)],
    /// For each other table that the step writes to, its name and an SQL condition for the rows that a preview needs.
    also_writes: &'static [(&'static str, &'static str)],
    convert: fn(&Connection) -> SqlResult<()>,
}

const PROGRESS: Step = Step { tagged: &[("paces", "content")], also_writes: &[], convert: progress::convert };
const LINK_STATES: Step =
    Step { tagged: &[("link_states", "content")], also_writes: &[], convert: link_states::convert };

/// A preview leaves out the journal, which may be very large and which only capture reads.
const CAPTURE: Step = Step {
    tagged: &[("state", "content"), ("requests", "request")],
    also_writes: &[("journal_head", "true")],
    convert: capture::state_and_requests,
};

impl Queue {
    pub(crate) fn file_name(self) -> &'static str {
        match self {
            Self::Outbox => "outbox.db",
            Self::Inbox => "inbox.db",
        }
    }

    pub(crate) fn version_1_tables(self) -> &'static str {
        match self {
            Self::Outbox => concat!(include_str!("outbox_v1.sql"), include_str!("shared_v1.sql")),
            Self::Inbox => concat!(include_str!("inbox_v1.sql"), include_str!("shared_v1.sql")),
        }
    }

    /// The steps also run on the empty tables of a new file.
    fn steps(self) -> &'static [Step] {
        match self {
            Self::Outbox => &[CAPTURE, PROGRESS, LINK_STATES],
            Self::Inbox => &[PROGRESS],
        }
    }
}

/// The file's format version, which is 0 before its tables are created.
pub(crate) fn version(sql: &Connection) -> rusqlite::Result<i64> {
    sql.pragma_query_value(None, "user_version", |row| row.get(0))
}

pub(crate) fn is_pending(sql: &Connection) -> SqlResult<bool> {
    Ok(version(sql)? < FORMAT_VERSION)
}

/// Brings the file to the current version. The caller must keep other processes from doing so at the same time.
pub(crate) fn run(connection: &mut Connection, queue: Queue) -> SqlResult<()> {
    let guards: String = queue.steps().iter().flat_map(|step| step.tagged).map(guard).collect();
    // The library passes on only the text of a hook's error, so the error itself goes through this channel.
    let (keep_error, step_errors) = std::sync::mpsc::channel();
    let to_version_2 = M::up_with_hook(&guards, move |sql: &rusqlite::Transaction| {
        let journal = matches!(queue, Queue::Outbox).then_some(capture::journal as fn(&Connection) -> _);
        let converted =
            queue.steps().iter().map(|step| step.convert).chain(journal).try_for_each(|convert| convert(sql));
        converted.map_err(|error| {
            let _the_receiver_outlives_the_hook = keep_error.send(error);
            HookError::Hook(String::new())
        })
    });
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    let migrations = Migrations::new(vec![M::up(queue.version_1_tables()), to_version_2]);
    migrations.to_latest(connection).map_err(|error| {
        let cause = match (step_errors.try_recv(), error) {
            (Ok(SqlError::Sqlite(err)), _) | (_, rusqlite_migration::Error::RusqliteError { err, .. }) => {
                return err.into();
            }
            (Ok(SqlError::Own(cause)), _) => cause,
            (_, other) => redoferry_common::Error::failed(other.to_string()),
        };
        cause.within(format!("cannot convert it to format version {FORMAT_VERSION}")).into()
    })
}

/// A trigger that refuses a record of version 1. An older role may still have the file open during an upgrade, and its
/// whole transaction must then fail.
fn guard((table, column): &(&str, &str)) -> String {
    format!(
        "CREATE TRIGGER {table}_are_tagged BEFORE INSERT ON {table} WHEN substr(NEW.{column}, 1, 1) = x'01'
         BEGIN SELECT RAISE(ABORT, 'a newer Redoferry has converted this file: restart this role'); END;"
    )
}

/// Runs `read` as if the file were migrated, without writing to the file.
///
/// The steps work on temporary copies of their tables, which hide the real tables of the same names.
pub(crate) fn preview<T>(
    sql: &Connection,
    queue: Queue,
    read: impl FnOnce(&Connection) -> SqlResult<T>,
) -> SqlResult<T> {
    if !is_pending(sql)? {
        return read(sql);
    }
    sql.execute_batch("SAVEPOINT preview")?;
    for step in queue.steps() {
        for (table, rows) in
            step.tagged.iter().map(|(table, _)| (*table, "true")).chain(step.also_writes.iter().copied())
        {
            sql.execute_batch(&format!("CREATE TEMP TABLE {table} AS SELECT * FROM main.{table} WHERE {rows}"))?;
        }
        (step.convert)(sql)?;
    }
    let found = read(sql)?;
    sql.execute_batch("ROLLBACK TO preview")?;
    Ok(found)
}
