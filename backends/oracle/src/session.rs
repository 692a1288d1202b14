//! The one interface to an Oracle connection.

use std::str::FromStr;

pub use redoferry_capture::source::Flow;
use redoferry_common::config::{Driver, OracleLogin};
use redoferry_common::{Class, Error, Result, quoted};

use crate::{Lob, Select, Version};

/// SQL_REDO's values and all conversions follow these, whatever the database's or the client's defaults.
const PINNED_SETTINGS: [&str; 8] = [
    "NLS_CALENDAR = 'GREGORIAN'",
    "NLS_DATE_FORMAT = 'SYYYY-MM-DD HH24:MI:SS'",
    "NLS_TIMESTAMP_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9'",
    "NLS_TIMESTAMP_TZ_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9 TZR TZD'",
    "NLS_NUMERIC_CHARACTERS = '.,'",
    "NLS_SORT = BINARY",
    "NLS_COMP = BINARY",
    "TIME_ZONE = '+00:00'",
];

/// A bind value. NULLs are typed, because a driver takes each array column's type from its first row.
#[derive(Clone, Debug, PartialEq)]
pub enum Bind {
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    Integer(u64),
    /// These three are for LOB columns in INSERT and UPDATE. OCI sends temporary LOBs, and the thin driver long values.
    Clob(String),
    NClob(String),
    Blob(Vec<u8>),
}

impl From<&str> for Bind {
    fn from(text: &str) -> Self {
        Self::Text(Some(text.to_owned()))
    }
}

impl From<redoferry_common::LogPosition> for Bind {
    fn from(scn: redoferry_common::LogPosition) -> Self {
        scn.0.into()
    }
}

impl From<u64> for Bind {
    fn from(number: u64) -> Self {
        Self::Integer(number)
    }
}

/// A fetched value. Numbers come as exact text; queries turn dates and the like into text themselves.
pub enum Field {
    Null,
    Text(String),
    Bytes(Vec<u8>),
    /// Valid until the query returns.
    Lob(Lob),
}

pub struct Row(pub Vec<Field>);

impl Row {
    /// NULL is the empty text, as it is to Oracle.
    pub fn text(&self, index: usize) -> &str {
        if let Some(Field::Text(text)) = self.0.get(index) { text } else { "" }
    }

    pub fn bytes(&self, index: usize) -> &[u8] {
        if let Some(Field::Bytes(bytes)) = self.0.get(index) { bytes } else { self.text(index).as_bytes() }
    }

    pub fn optional<T: FromStr>(&self, index: usize) -> Option<T> {
        self.text(index).trim().parse().ok()
    }

    pub fn number<T: FromStr>(&self, index: usize) -> Result<T> {
        self.optional(index).ok_or_else(|| {
            Error::failed(format!(
                "the database gave \"{}\" in column {} where a number belongs",
                self.text(index),
                index + 1
            ))
        })
    }
}

/// A blocking connection. Binds are positional, and each placeholder appears once in a statement.
pub trait Session: Send {
    fn version(&self) -> Version;

    /// Returns the number of rows changed.
    fn execute(&mut self, sql: &str, binds: &[Bind]) -> Result<u64>;

    /// Array DML in one round trip. Stops at the first error, and returns only the total of rows changed.
    fn execute_many(&mut self, sql: &str, rows: &[Vec<Bind>]) -> Result<u64>;

    /// Not for LOBs or national text, which only [`Session::select`] fetches exactly.
    fn query(&mut self, sql: &str, binds: &[Bind], each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()>;

    /// Gives each row with a field for each column, as [`crate::values::read`] takes them.
    fn select(&mut self, select: &Select, each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        let sql = select.sql(&select.plain_list());
        self.query(&sql.text, &sql.binds, each)
    }

    fn commit(&mut self) -> Result<()>;

    fn rollback(&mut self) -> Result<()>;

    /// For results that are known to be small and to hold no LOB.
    fn rows(&mut self, sql: &str, binds: &[Bind]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.query(sql, binds, &mut |row| {
            rows.push(row);
            Ok(Flow::Continue)
        })?;
        Ok(rows)
    }

    fn one_row(&mut self, sql: &str, binds: &[Bind]) -> Result<Row> {
        self.rows(sql, binds)?.pop().ok_or_else(|| Error::failed(format!("the database gave no row for `{sql}`")))
    }
}

/// Logs in once, and pins the session's settings. Retrying is the caller's business.
pub fn connect(login: &OracleLogin) -> Result<Box<dyn Session>> {
    let open = || {
        let password = login.password()?;
        let mut session: Box<dyn Session> = match login.driver {
            Driver::Thin => Box::new(crate::thin::connect(login, &password)?),
            Driver::Oci => Box::new(crate::oci::connect(login, &password)?),
        };
        pin_settings(session.as_mut())?;
        Ok(session)
    };
    open().map_err(|error: Error| error.within(format!("cannot log in to {} as {}", login.connect, login.user)))
}

/// Like [`connect`], then enters the login's `container`, if it has one.
pub fn connect_to_tables(login: &OracleLogin) -> Result<Box<dyn Session>> {
    let mut session = connect(login)?;
    if let Some(container) = &login.container {
        session.execute(&format!("ALTER SESSION SET CONTAINER = {}", quoted(container)), &[]).map_err(|error| {
            error
                .within(format!("cannot enter the container {container}"))
                .fix("check `container`, and GRANT SET CONTAINER to this user with CONTAINER=ALL")
        })?;
        pin_settings(session.as_mut())?;
    }
    Ok(session)
}

fn pin_settings(session: &mut dyn Session) -> Result<()> {
    for setting in PINNED_SETTINGS {
        session.execute(&format!("ALTER SESSION SET {setting}"), &[])?;
    }
    // Redo shows archived rows, so a load must too. A database that refuses the setting is too old to have any.
    match session.execute("ALTER SESSION SET ROW ARCHIVAL VISIBILITY = ALL", &[]) {
        Err(error) if error.class() == Class::Transient => Err(error),
        _ => Ok(()),
    }
}
