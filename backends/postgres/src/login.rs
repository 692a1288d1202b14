//! Logs in, with the settings that fix the text form of every value.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use redoferry_common::config::{PostgresLogin, Tls};
use redoferry_common::{Error, ErrorKind, Result};
use secrecy::ExposeSecret;

use crate::errors::{from_server, malformed};
use crate::session::Session;
use crate::wire::{Fields, Wire};

const RELEASE_MIN: u32 = 14;

const SETTINGS: [(&str, &str); 19] = [
    ("application_name", "redoferry"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "iso_8601"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("xmloption", "content"),
    ("array_nulls", "on"),
    ("standard_conforming_strings", "on"),
    // A query then fails where a policy would hide rows from it.
    ("row_security", "off"),
    ("default_transaction_isolation", "read committed"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("jit", "off"),
    // The server lets go of the slot and the locks of a node that has vanished.
    ("tcp_keepalives_idle", "30"),
    ("tcp_keepalives_interval", "10"),
    ("tcp_user_timeout", "600000"),
];

pub fn connect(login: &PostgresLogin) -> Result<Session> {
    connect_with(login, &[("lock_timeout", "10s")])
}

pub(crate) fn connect_with(login: &PostgresLogin, settings: &[(&str, &str)]) -> Result<Session> {
    log_in(login, settings).map(Session::new).map_err(|error| error.within(format!("cannot log in to {login}")))
}

fn log_in(login: &PostgresLogin, settings: &[(&str, &str)]) -> Result<Wire> {
    let mut wire = Wire::open(login, settings.iter().any(|(name, _)| *name == "replication"))?;
    let names = [("user", login.user.as_str()), ("database", &login.database)];
    wire.send(|out| frontend::startup_message(names.iter().chain(&SETTINGS).chain(settings).copied(), out))?;
    let mut scram = None;
    loop {
        let (tag, body) = wire.receive()?;
        let mut fields = Fields(&body);
        match tag {
            b'R' => authenticate(&mut wire, login, fields, &mut scram)?,
            b'S' => check_setting(&fields.name()?, &fields.name()?)?,
            b'E' => return Err(from_server(&body)),
            b'Z' if scram.is_none() => return Ok(wire),
            b'K' | b'N' => {}
            _ => return Err(malformed()),
        }
    }
}

fn check_setting(name: &str, value: &str) -> Result<()> {
    let release = value.split(|it: char| !it.is_ascii_digit()).next().and_then(|it| it.parse().ok());
    match name {
        "server_version" if release.is_some_and(|release: u32| release < RELEASE_MIN) => {
            Err(Error::usage(format!("it is PostgreSQL {value}")).fix(format!("use release {RELEASE_MIN} or later")))
        }
        "server_encoding" if value != "UTF8" => {
            Err(Error::usage(format!("its encoding is {value}")).fix("use a database with the encoding UTF8"))
        }
        _ => Ok(()),
    }
}

/// Answers one request of the server. `scram` is an exchange in which the server has yet to prove itself.
fn authenticate(
    wire: &mut Wire,
    login: &PostgresLogin,
    mut request: Fields,
    scram: &mut Option<ScramSha256>,
) -> Result<()> {
    let refusal = |cause: String, fix: &str| Error::new(ErrorKind::LoginRefused, cause).fix(fix);
    let unproved = |error| refusal(format!("SCRAM failed: {error}"), "check the host in the `postgres` URL");
    let password = || login.password();
    match (request.u32()?, scram.as_mut()) {
        (0, None) => Ok(()),
        (3, None) if login.tls != Tls::Off => {
            let password = password()?;
            wire.send(|out| frontend::password_message(password.expose_secret().as_bytes(), out))
        }
        (5, None) => {
            let salt = request.u32()?.to_be_bytes();
            let hash = md5_hash(login.user.as_bytes(), password()?.expose_secret().as_bytes(), salt);
            wire.send(|out| frontend::password_message(hash.as_bytes(), out))
        }
        (10, None) => {
            let begun = ScramSha256::new(password()?.expose_secret().as_bytes(), ChannelBinding::unsupported());
            wire.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.insert(begun).message(), out))
        }
        (11, Some(exchange)) => {
            exchange.update(request.0).map_err(unproved)?;
            wire.send(|out| frontend::sasl_response(exchange.message(), out))
        }
        (12, Some(exchange)) => exchange.finish(request.0).map(|()| *scram = None).map_err(unproved),
        _ => Err(refusal(
            "the server asks for a password in clear, or for a method other than a password".to_owned(),
            "use `scram-sha-256` for this user in pg_hba.conf",
        )),
    }
}
