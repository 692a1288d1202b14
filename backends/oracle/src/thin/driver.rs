//! Calls into the thin driver, and converts the driver's values and errors.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use oracledb::{Connection, Cursor, ErrorKind, StatementBuilder, ToDbValue};
use redoferry_common::{Error, Result};

use super::relay::Relay;
use crate::codes::{RECONNECT_FIX, TIMEOUT_FIX, invalid_text, ora_error};
use crate::deadline::Abandonable;
use crate::{Bind, Field, Flow, Row};

/// The connection, which a session shares with the LOBs that it has fetched.
pub(super) struct Driver {
    connection: Abandonable<Connection>,
    relay: Relay,
    call_timeout: Duration,
    /// The failure that left the driver out of step with the server. A further call might get an earlier call's reply.
    broken_by: OnceLock<Error>,
}

pub(super) fn convert(error: oracledb::Error) -> Error {
    match error.kind() {
        ErrorKind::DbError(error) => ora_error(error.code() as u32, error.message()),
        ErrorKind::CallTimeoutExceeded => Error::transient(error.to_string()).fix(TIMEOUT_FIX),
        ErrorKind::DeadConnection
        | ErrorKind::IntegerTooLarge(..)
        | ErrorKind::NotConnected
        | ErrorKind::OutOfData
        | ErrorKind::StreamOperation
        | ErrorKind::TlsOperation
        | ErrorKind::UnableToRecover
        | ErrorKind::UnexpectedNegativeInteger
        | ErrorKind::UnknownServerSidePiggyback(_)
        | ErrorKind::UnknownTtcMessageType(..)
        | ErrorKind::UnexpectedRefuse(_) => Error::transient(error.to_string()).fix(RECONNECT_FIX),
        ErrorKind::ServerVersionNotSupported | ErrorKind::NotImplemented(_) => {
            Error::usage(error.to_string()).fix("set `driver = \"oci\"` and install Oracle Instant Client")
        }
        ErrorKind::InvalidEncodedString => invalid_text(),
        _ => Error::failed(error.to_string()),
    }
}

impl Driver {
    pub(super) fn new(connection: Abandonable<Connection>, relay: Relay, call_timeout: Duration) -> Self {
        Self { connection, relay, call_timeout, broken_by: OnceLock::new() }
    }

    pub(super) fn call<T>(&self, call: impl FnOnce(&Connection) -> Result<T, oracledb::Error>) -> Result<T> {
        self.check_usable()?;
        let began = Instant::now();
        call(&self.connection).map_err(|error| match error.kind() {
            ErrorKind::DbError(_) | ErrorKind::DifferentTypes(..) | ErrorKind::WrongNumPositionalBinds(..) => {
                convert(error)
            }
            // A busy server may not answer the interrupt that follows a timeout either.
            ErrorKind::UnableToRecover if began.elapsed() >= self.call_timeout => {
                self.give_up(Error::transient("the database gave no answer within `call_timeout`").fix(TIMEOUT_FIX))
            }
            // The session is given up, because the rest of a reply may still be on its way.
            _ => self.give_up(convert(error)),
        })
    }

    pub(super) fn check_usable(&self) -> Result<()> {
        let Some(cause) = self.broken_by.get() else { return Ok(()) };
        Err(Error::transient(format!("the session was closed after an error: {}", cause.message()))
            .fix("it is tried again by itself"))
    }

    /// Marks the session as broken. Returns the server's own error, if the relay hung up because of one.
    pub(super) fn give_up(&self, error: Error) -> Error {
        self.broken_by.get_or_init(|| self.relay.take_fault().unwrap_or(error)).clone()
    }

    /// Opens a cursor without the statement cache. The driver misreads repeated columns in a reused cursor, and
    /// corrupts a LOB query that has failed once. The cache would save little, because the driver closes every finished
    /// cursor.
    pub(super) fn open(
        &self,
        sql: &str,
        binds: &[&dyn ToDbValue],
        options: impl FnOnce(StatementBuilder) -> StatementBuilder,
    ) -> Result<Cursor> {
        self.call(|connection| options(connection.statement(sql)?.exclude_from_cache()).build()?.query(binds))
    }

    pub(super) fn each_row(&self, cursor: &mut Cursor, each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        while let Some(mut row) = self.call(|_| cursor.next().transpose())? {
            let fields = (0..row.columns().len()).map(|index| take(&mut row, index)).collect::<Result<_, _>>();
            if each(Row(fields.map_err(convert)?))? == Flow::Stop {
                break;
            }
        }
        Ok(())
    }
}

/// Converts one bind. The driver cannot bind a LOB locator, but Oracle takes a long string or RAW for a LOB column.
pub(super) fn to_driver(bind: &Bind) -> &dyn ToDbValue {
    match bind {
        Bind::Text(text) => text,
        Bind::Bytes(bytes) => bytes,
        Bind::Integer(number) => number,
        Bind::Clob(text) | Bind::NClob(text) => text,
        Bind::Blob(bytes) => bytes,
    }
}

fn take(row: &mut oracledb::Row, index: usize) -> Result<Field, oracledb::Error> {
    let field = if [oracledb::DB_TYPE_RAW, oracledb::DB_TYPE_LONG_RAW].contains(&row.columns()[index].db_type()) {
        row.take::<Option<Vec<u8>>>(index)?.map(Field::Bytes)
    } else {
        row.take::<Option<String>>(index)?.map(Field::Text)
    };
    Ok(field.unwrap_or(Field::Null))
}
