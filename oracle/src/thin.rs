//! [`Session`] over Oracle's pure-Rust driver.

use std::cell::{Cell, OnceCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use oracledb::{Connection, ErrorKind, ToDbValue};
use redoferry_common::config::OracleLogin;
use redoferry_common::{Class, Error, Result};
use secrecy::{ExposeSecret, SecretString};

use crate::codes::{RECONNECT_FIX, ora_error};
use crate::deadline::{self, Abandonable};
use crate::{Bind, Field, Flow, Row, Session, Version};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const FETCH_ROWS: u32 = 2000;
/// Where a reply's end isn't marked, the driver parses it afresh at each 8 KB packet: the cost is its size squared.
const UNMARKED_FETCH_ROWS: u32 = 200;

pub(crate) struct Thin {
    connection: Abandonable<Connection>,
    /// The failure that left the driver out of step with the server, so that a call might get another's reply.
    broken_by: OnceCell<Error>,
    version: Version,
    /// Set once the database character set is known to hold every character.
    holds_unicode: Cell<bool>,
}

pub(crate) fn connect(login: &OracleLogin, password: &SecretString) -> Result<Thin> {
    let config = oracledb::Config::default().set_credentials(&login.user, password.expose_secret());
    let config = config
        .set_connect_string(&login.connect)
        .map_err(|error| Error::usage(error.to_string()).fix("write `connect` as host:port/service"))?;
    let config = config.set_transport_connect_timeout(Some(CONNECT_TIMEOUT));
    let connection = deadline::log_in(login.call_timeout, move || open(config))?;
    connection.set_call_timeout(Some(login.call_timeout)).map_err(convert)?;
    let version = connection.version().map_err(convert)?;
    let version = Version { major: version.0 as u32, minor: version.1 as u32 };
    Ok(Thin { connection, broken_by: OnceCell::new(), version, holds_unicode: Cell::new(false) })
}

/// The driver panics at a greeting that it doesn't know.
fn open(config: oracledb::Config) -> Result<Connection> {
    let opened = catch_unwind(AssertUnwindSafe(|| oracledb::connect(config))).map_err(|_| {
        Error::usage("the thin driver can't follow the server's greeting").fix(
            "check that `connect` leads to an Oracle listener; if the server requires native network encryption, \
             set `driver = \"oci\"` and install Oracle Instant Client",
        )
    });
    opened?.map_err(convert_at_login)
}

/// The driver calls any timeout a call timeout, also that of the TCP connection.
fn convert_at_login(error: oracledb::Error) -> Error {
    match error.kind() {
        ErrorKind::CallTimeoutExceeded => Error::passing("the host doesn't answer").fix(RECONNECT_FIX),
        _ => convert(error),
    }
}

fn convert(error: oracledb::Error) -> Error {
    match error.kind() {
        ErrorKind::DbError(error) => ora_error(error.code() as u32, error.message()),
        ErrorKind::CallTimeoutExceeded => {
            Error::passing(error.to_string()).fix("find what the session waits for, or raise `call_timeout`")
        }
        ErrorKind::DeadConnection
        | ErrorKind::InvalidServiceName(..)
        | ErrorKind::InvalidSid(..)
        | ErrorKind::ListenerRefusedConnection(..)
        | ErrorKind::NotConnected
        | ErrorKind::OutOfData
        | ErrorKind::StreamOperation
        | ErrorKind::TlsOperation
        | ErrorKind::UnableToRecover
        | ErrorKind::UnexpectedRefuse(_) => Error::passing(error.to_string()).fix(RECONNECT_FIX),
        ErrorKind::ServerVersionNotSupported | ErrorKind::NotImplemented(_) => {
            Error::usage(error.to_string()).fix("set `driver = \"oci\"` and install Oracle Instant Client")
        }
        ErrorKind::InvalidEncodedString => Error::failed("the database gave text that its character set doesn't allow")
            .fix("correct that value, or leave its column out with `exclude_columns`"),
        _ => Error::failed(error.to_string()),
    }
}

impl Thin {
    fn call<T>(&self, call: impl FnOnce(&Connection) -> Result<T, oracledb::Error>) -> Result<T> {
        if let Some(cause) = self.broken_by.get() {
            return Err(cause.clone().with_class(Class::Passing).within("the session was given up"));
        }
        call(&self.connection).map_err(|error| {
            // After any other error, the rest of a reply may still be on its way.
            let is_in_step = matches!(
                error.kind(),
                ErrorKind::DbError(_) | ErrorKind::DifferentTypes(..) | ErrorKind::WrongNumPositionalBinds(..)
            );
            let error = convert(error);
            if is_in_step { error } else { self.broken_by.get_or_init(|| error).clone() }
        })
    }

    /// This driver can't bind a LOB locator. Oracle takes a long string or RAW for a LOB column instead.
    fn lend<'a>(&self, binds: &'a [Bind]) -> Result<Vec<&'a dyn ToDbValue>> {
        let lend = |bind: &'a Bind| -> Result<&'a dyn ToDbValue> {
            Ok(match bind {
                Bind::Text(text) => text,
                Bind::Bytes(bytes) => bytes,
                Bind::Integer(number) => number,
                Bind::NClob(text) if !text.is_ascii() => self.check_holds_unicode().map(|()| text)?,
                Bind::Clob(text) | Bind::NClob(text) => text,
                Bind::Blob(bytes) => bytes,
            })
        };
        binds.iter().map(lend).collect()
    }

    /// A string passes through the database character set, which would replace the characters that it lacks.
    fn check_holds_unicode(&self) -> Result<()> {
        if !self.holds_unicode.get() {
            let query = "SELECT VALUE FROM NLS_DATABASE_PARAMETERS WHERE PARAMETER = 'NLS_CHARACTERSET'";
            let name: String = self.call(|connection| connection.query_row(query, &[])?.get(0))?;
            if !matches!(name.as_str(), "AL32UTF8" | "UTF8") {
                return Err(Error::failed(format!("the thin driver can't write this NCLOB to a {name} database"))
                    .fix("set `driver = \"oci\"` and install Oracle Instant Client"));
            }
            self.holds_unicode.set(true);
        }
        Ok(())
    }
}

fn take(row: &mut oracledb::Row, index: usize) -> Result<Field, oracledb::Error> {
    let of_type = row.columns()[index].db_type();
    let field = if [oracledb::DB_TYPE_CLOB, oracledb::DB_TYPE_NCLOB, oracledb::DB_TYPE_BLOB].contains(&of_type) {
        row.take::<Option<oracledb::Lob>>(index)?.map(|lob| Field::Lob(Box::new(lob)))
    } else if [oracledb::DB_TYPE_RAW, oracledb::DB_TYPE_LONG_RAW].contains(&of_type) {
        row.take::<Option<Vec<u8>>>(index)?.map(Field::Bytes)
    } else {
        row.take::<Option<String>>(index)?.map(Field::Text)
    };
    Ok(field.unwrap_or(Field::Null))
}

impl Session for Thin {
    fn version(&self) -> Version {
        self.version
    }

    fn execute(&mut self, sql: &str, binds: &[Bind]) -> Result<u64> {
        let binds = self.lend(binds)?;
        Ok(self.call(|connection| connection.execute(sql, &binds))?.rows_affected())
    }

    fn execute_many(&mut self, sql: &str, rows: &[Vec<Bind>]) -> Result<u64> {
        let lent = rows.iter().map(|row| self.lend(row)).collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = lent.iter().map(Vec::as_slice).collect();
        Ok(self.call(|connection| connection.execute_batch(sql, rows.as_slice()))?.rows_affected())
    }

    fn query(&mut self, sql: &str, binds: &[Bind], each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        let binds = self.lend(binds)?;
        let fetch_rows = if self.version.marks_end_of_reply() { FETCH_ROWS } else { UNMARKED_FETCH_ROWS };
        let mut cursor = self.call(|connection| {
            connection
                .statement(sql)?
                .fetch_lobs()
                .fetch_array_size(fetch_rows)
                .prefetch_rows(100)
                .build()?
                .query(&binds)
        })?;
        while let Some(mut row) = self.call(|_| cursor.next().transpose())? {
            let fields = (0..row.columns().len()).map(|index| take(&mut row, index)).collect::<Result<_, _>>();
            if each(Row(fields.map_err(convert)?))? == Flow::Stop {
                break;
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.call(Connection::commit)
    }

    fn rollback(&mut self) -> Result<()> {
        self.call(Connection::rollback)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Write, copy, sink};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_server_that_requires_native_encryption_is_an_error_with_a_way_out() {
        let _alone = crate::deadline::tests::LOGGING_IN.lock();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let login = OracleLogin::with_password_env(&format!("{}/none", listener.local_addr().unwrap()), "FERRY", "");
        std::thread::spawn(move || {
            // An ACCEPT packet of protocol 318, with the flag that demands the negotiation.
            let mut accept = [0; 48];
            (accept[1], accept[4], accept[8], accept[9], accept[22]) = (48, 2, 1, 62, 0x10);
            let (mut client, _) = listener.accept().unwrap();
            client.write_all(&accept).and_then(|()| copy(&mut client, &mut sink()))
        });
        let error = connect(&login, &"unused".into()).err().unwrap();
        assert!(error.next_step().unwrap().contains("native network encryption"), "{error}");
    }

    #[test]
    fn a_host_that_never_answers_is_not_blamed_on_the_call_timeout() {
        let error = convert_at_login(std::io::Error::from(std::io::ErrorKind::TimedOut).into());
        assert_eq!((error.class(), error.next_step()), (Class::Passing, Some(RECONNECT_FIX)));
    }
}
