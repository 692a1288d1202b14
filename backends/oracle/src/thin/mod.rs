//! [`Session`] over Oracle's pure-Rust driver.

mod driver;
mod lobs;
mod login;
mod relay;

use std::cell::OnceCell;
use std::sync::Arc;

use oracledb::{Connection, ToDbValue};
use redoferry_common::config::OracleLogin;
use redoferry_common::{Error, Result};
use secrecy::SecretString;

use self::driver::{Driver, to_driver};
use self::lobs::LobExpressions;
pub(crate) use self::login::address;
pub use self::login::expects_panic;
use self::login::log_in;
use self::relay::Relay;
use crate::{Bind, Flow, Row, Select, Session, Version};

const FETCH_ROWS: u32 = 2000;
/// Fewer rows for older servers, because the driver parses their reply again after each 8 KB packet.
const UNMARKED_FETCH_ROWS: u32 = 200;

pub(crate) struct ThinSession {
    driver: Arc<Driver>,
    version: Version,
    character_sets: OnceCell<CharacterSets>,
}

struct CharacterSets {
    database: String,
    national: String,
}

pub(crate) fn connect(login: &OracleLogin, password: &SecretString) -> Result<ThinSession> {
    let relay = Relay::default();
    let connection = log_in(login, password, &relay);
    relay.close();
    // The fault is cleared, because one address may have failed before another answered.
    relay.take_fault();
    let driver = Driver::new(connection?, relay, login.call_timeout);
    driver.call(|connection| connection.set_call_timeout(Some(login.call_timeout)))?;
    let version = driver.call(Connection::version)?;
    let version = Version { major: version.0 as u32, minor: version.1 as u32 };
    Ok(ThinSession { driver: Arc::new(driver), version, character_sets: OnceCell::new() })
}

impl ThinSession {
    /// Converts binds for the driver. Refuses NCLOB text that might not survive the database character set.
    fn to_driver<'a>(&self, binds: &'a [Bind]) -> Result<Vec<&'a dyn ToDbValue>> {
        if binds.iter().any(|bind| matches!(bind, Bind::NClob(text) if !text.is_ascii())) {
            let name = &self.character_sets()?.database;
            if !matches!(name.as_str(), "AL32UTF8" | "UTF8") {
                return Err(Error::failed(format!("the thin driver can't write this NCLOB to a {name} database"))
                    .fix("set `driver = \"oci\"` and install Oracle Instant Client"));
            }
        }
        Ok(binds.iter().map(to_driver).collect())
    }

    /// The character sets are read when first needed, because each container has its own.
    fn character_sets(&self) -> Result<&CharacterSets> {
        if let Some(known) = self.character_sets.get() {
            return Ok(known);
        }
        let ask = |parameter: &str| {
            let query = "SELECT VALUE FROM NLS_DATABASE_PARAMETERS WHERE PARAMETER = :1";
            self.driver.call(|connection| connection.query_row(query, &[&parameter])?.get(0))
        };
        let found = CharacterSets { database: ask("NLS_CHARACTERSET")?, national: ask("NLS_NCHAR_CHARACTERSET")? };
        Ok(self.character_sets.get_or_init(|| found))
    }
}

impl Session for ThinSession {
    fn version(&self) -> Version {
        self.version
    }

    fn execute(&mut self, sql: &str, binds: &[Bind]) -> Result<u64> {
        let binds = self.to_driver(binds)?;
        Ok(self.driver.call(|connection| connection.execute(sql, &binds))?.rows_affected())
    }

    fn execute_many(&mut self, sql: &str, rows: &[Vec<Bind>]) -> Result<u64> {
        let lent = rows.iter().map(|row| self.to_driver(row)).collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = lent.iter().map(Vec::as_slice).collect();
        Ok(self.driver.call(|connection| connection.execute_batch(sql, rows.as_slice()))?.rows_affected())
    }

    fn query(&mut self, sql: &str, binds: &[Bind], each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        let binds = self.to_driver(binds)?;
        let fetch_rows = if self.version.marks_end_of_reply() { FETCH_ROWS } else { UNMARKED_FETCH_ROWS };
        let mut cursor = self.driver.open(sql, &binds, |it| it.fetch_array_size(fetch_rows).prefetch_rows(100))?;
        self.driver.each_row(&mut cursor, each)
    }

    fn select(&mut self, select: &Select, each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        let has_national = select.columns.iter().any(|column| column.column_type.kind.is_national());
        let is_national_utf16 = !has_national || self.character_sets()?.national == "AL16UTF16";
        let expressions =
            Vec::from_iter(select.columns.iter().map(|column| LobExpressions::of(column, is_national_utf16)));
        if expressions.iter().all(Option::is_none) {
            let sql = select.sql(&select.plain_list());
            return self.query(&sql.text, &sql.binds, each);
        }
        lobs::select(&self.driver, select, &expressions, &self.to_driver(&select.sql(&[]).binds)?, each)
    }

    fn commit(&mut self) -> Result<()> {
        self.driver.call(Connection::commit)
    }

    fn rollback(&mut self) -> Result<()> {
        self.driver.call(Connection::rollback)
    }
}
