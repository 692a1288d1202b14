//! [`Session`] over Oracle's pure-Rust driver.

mod lobs;
mod relay;

use std::cell::{Cell, OnceCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use oracledb::{Connection, Cursor, ErrorKind, StatementBuilder, ToDbValue};
use redoferry_common::config::OracleLogin;
use redoferry_common::{Error, Result};
use secrecy::{ExposeSecret, SecretString};

use self::relay::Relay;
use crate::codes::{RECONNECT_FIX, invalid_text, ora_error};
use crate::deadline::{self, Abandonable};
use crate::{Bind, Field, Flow, Row, Select, Session, Version};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const FETCH_ROWS: u32 = 2000;
/// Where a reply's end isn't marked, the driver parses it afresh at each 8 KB packet: the cost is its size squared.
const UNMARKED_FETCH_ROWS: u32 = 200;

thread_local! {
    static IS_GREETING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Thin {
    link: Arc<Link>,
    version: Version,
    character_sets: OnceCell<CharacterSets>,
}

struct CharacterSets {
    database: String,
    national: String,
}

/// The connection, which a session shares with the LOBs that it has fetched.
struct Link {
    connection: Abandonable<Connection>,
    relay: Relay,
    /// The failure that left the driver out of step with the server, so that a call might get another's reply.
    broken_by: OnceLock<Error>,
}

pub(crate) fn connect(login: &OracleLogin, password: &SecretString) -> Result<Thin> {
    let relay = Relay::default();
    let connection = log_in(login, password, &relay);
    relay.close();
    // An address may have failed before another one answered.
    relay.take_fault();
    let link = Link { connection: connection?, relay, broken_by: OnceLock::new() };
    link.call(|connection| connection.set_call_timeout(Some(login.call_timeout)))?;
    let version = link.call(Connection::version)?;
    let version = Version { major: version.0 as u32, minor: version.1 as u32 };
    Ok(Thin { link: Arc::new(link), version, character_sets: OnceCell::new() })
}

fn log_in(login: &OracleLogin, password: &SecretString, relay: &Relay) -> Result<Abandonable<Connection>> {
    let configure = |connect: &str| {
        let config = oracledb::Config::default().set_credentials(&login.user, password.expose_secret());
        config
            .set_connect_string(connect)
            .map_err(|error| Error::usage(error.to_string()).fix("write `connect` as host:port/service"))
    };
    let direct = configure(&login.connect)?;
    let descriptor = direct.get_connect_descriptor();
    let diverted = relay.divert(&descriptor).map_err(|cause| {
        Error::transient(format!("cannot listen on 127.0.0.1: {cause}"))
            .fix("let this process use the loopback interface")
    })?;
    let config = if diverted == descriptor { direct } else { configure(&diverted)? };
    let (config, relay) = (config.set_transport_connect_timeout(Some(CONNECT_TIMEOUT)), relay.clone());
    deadline::log_in(login.call_timeout, move || open(config, &relay))
}

/// Whether a panic on this thread would be caught, and become an error of the login.
pub fn expects_panic() -> bool {
    IS_GREETING.get()
}

/// The driver panics at a greeting that it doesn't know.
fn open(config: oracledb::Config, relay: &Relay) -> Result<Connection> {
    IS_GREETING.set(true);
    let opened = catch_unwind(AssertUnwindSafe(|| oracledb::connect(config)));
    IS_GREETING.set(false);
    let opened = opened.map_err(|_| {
        Error::usage("the thin driver can't follow the server's greeting").fix(
            "check that `connect` leads to an Oracle listener; if the server requires native network encryption, \
             set `driver = \"oci\"` and install Oracle Instant Client",
        )
    });
    opened?.map_err(|error| match error.kind() {
        ErrorKind::DeadConnection | ErrorKind::StreamOperation => relay.take_fault().unwrap_or_else(|| convert(error)),
        _ => convert_at_login(error),
    })
}

/// The driver calls any timeout a call timeout, and would name the relay's address as the listener's.
fn convert_at_login(error: oracledb::Error) -> Error {
    let message = match error.kind() {
        ErrorKind::CallTimeoutExceeded => "the host doesn't answer".to_owned(),
        ErrorKind::InvalidServiceName(_, name, ..) => {
            format!("the listener doesn't know the service {name} (ORA-12514)")
        }
        ErrorKind::InvalidSid(_, name, ..) => format!("the listener doesn't know the SID {name} (ORA-12505)"),
        ErrorKind::ListenerRefusedConnection(.., code) => {
            format!("the listener refused the connection (ORA-{code:05})")
        }
        _ => return convert(error),
    };
    Error::transient(message).fix(RECONNECT_FIX)
}

fn convert(error: oracledb::Error) -> Error {
    match error.kind() {
        ErrorKind::DbError(error) => ora_error(error.code() as u32, error.message()),
        ErrorKind::CallTimeoutExceeded => {
            Error::transient(error.to_string()).fix("find what the session waits for, or raise `call_timeout`")
        }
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

impl Link {
    fn call<T>(&self, call: impl FnOnce(&Connection) -> Result<T, oracledb::Error>) -> Result<T> {
        self.check_in_step()?;
        call(&self.connection).map_err(|error| match error.kind() {
            ErrorKind::DbError(_) | ErrorKind::DifferentTypes(..) | ErrorKind::WrongNumPositionalBinds(..) => {
                convert(error)
            }
            // The rest of a reply may still be on its way.
            _ => self.give_up(convert(error)),
        })
    }

    fn check_in_step(&self) -> Result<()> {
        let Some(cause) = self.broken_by.get() else { return Ok(()) };
        Err(Error::transient(format!("the session was given up: {}", cause.message()))
            .fix("it is tried again by itself"))
    }

    /// Gives the server's own error, if the relay hung up because of one.
    fn give_up(&self, error: Error) -> Error {
        self.broken_by.get_or_init(|| self.relay.take_fault().unwrap_or(error)).clone()
    }

    /// Queries aren't cached. The driver misreads repeated columns in a cursor that it runs again, and sends nonsense
    /// for a query of LOBs that has failed once. It closes every cursor that is read to its end, so little is lost.
    fn open(
        &self,
        sql: &str,
        binds: &[&dyn ToDbValue],
        options: impl FnOnce(StatementBuilder) -> StatementBuilder,
    ) -> Result<Cursor> {
        self.call(|connection| options(connection.statement(sql)?.exclude_from_cache()).build()?.query(binds))
    }

    fn each_row(&self, cursor: &mut Cursor, each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        while let Some(mut row) = self.call(|_| cursor.next().transpose())? {
            let fields = (0..row.columns().len()).map(|index| take(&mut row, index)).collect::<Result<_, _>>();
            if each(Row(fields.map_err(convert)?))? == Flow::Stop {
                break;
            }
        }
        Ok(())
    }
}

impl Thin {
    /// A string passes through the database character set, which would replace the characters that it lacks.
    fn lend<'a>(&self, binds: &'a [Bind]) -> Result<Vec<&'a dyn ToDbValue>> {
        if binds.iter().any(|bind| matches!(bind, Bind::NClob(text) if !text.is_ascii())) {
            let name = &self.character_sets()?.database;
            if !matches!(name.as_str(), "AL32UTF8" | "UTF8") {
                return Err(Error::failed(format!("the thin driver can't write this NCLOB to a {name} database"))
                    .fix("set `driver = \"oci\"` and install Oracle Instant Client"));
            }
        }
        Ok(binds.iter().map(lend).collect())
    }

    /// Asked when first needed, because each container has its own.
    fn character_sets(&self) -> Result<&CharacterSets> {
        if let Some(known) = self.character_sets.get() {
            return Ok(known);
        }
        let ask = |parameter: &str| {
            let query = "SELECT VALUE FROM NLS_DATABASE_PARAMETERS WHERE PARAMETER = :1";
            self.link.call(|connection| connection.query_row(query, &[&parameter])?.get(0))
        };
        let found = CharacterSets { database: ask("NLS_CHARACTERSET")?, national: ask("NLS_NCHAR_CHARACTERSET")? };
        Ok(self.character_sets.get_or_init(|| found))
    }
}

/// This driver can't bind a LOB locator. Oracle takes a long string or RAW for a LOB column instead.
fn lend(bind: &Bind) -> &dyn ToDbValue {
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

impl Session for Thin {
    fn version(&self) -> Version {
        self.version
    }

    fn execute(&mut self, sql: &str, binds: &[Bind]) -> Result<u64> {
        let binds = self.lend(binds)?;
        Ok(self.link.call(|connection| connection.execute(sql, &binds))?.rows_affected())
    }

    fn execute_many(&mut self, sql: &str, rows: &[Vec<Bind>]) -> Result<u64> {
        let lent = rows.iter().map(|row| self.lend(row)).collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = lent.iter().map(Vec::as_slice).collect();
        Ok(self.link.call(|connection| connection.execute_batch(sql, rows.as_slice()))?.rows_affected())
    }

    fn query(&mut self, sql: &str, binds: &[Bind], each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        let binds = self.lend(binds)?;
        let fetch_rows = if self.version.marks_end_of_reply() { FETCH_ROWS } else { UNMARKED_FETCH_ROWS };
        let mut cursor = self.link.open(sql, &binds, |it| it.fetch_array_size(fetch_rows).prefetch_rows(100))?;
        self.link.each_row(&mut cursor, each)
    }

    fn select(&mut self, select: &Select, each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        lobs::select(self, select, each)
    }

    fn commit(&mut self) -> Result<()> {
        self.link.call(Connection::commit)
    }

    fn rollback(&mut self) -> Result<()> {
        self.link.call(Connection::rollback)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Write, copy, sink};
    use std::net::TcpListener;

    use redoferry_common::Class;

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
        assert_eq!((error.class(), error.next_step()), (Class::Transient, Some(RECONNECT_FIX)));
    }
}
