//! Logs in with the configured driver, and pins the settings of the new session.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use redoferry_common::config::{Driver, OracleLogin};
use redoferry_common::{Class, Error, ErrorKind, Result, quoted};
use secrecy::{ExposeSecret, SecretString};

use crate::session::Session;

/// The session settings that fix the format of SQL_REDO and of all conversions, whatever the defaults are.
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

/// The codes for a wrong password. Each further try would count towards locking the account.
const WRONG_PASSWORD_CODES: [u32; 2] = [1005, 1017];
/// How long other refusals stand, such as a locked account, which a DBA cures at the database.
const REFUSAL_TIME: Duration = Duration::from_secs(30);

struct Refusal {
    error: Error,
    password: SecretString,
    file_saved_at: Option<SystemTime>,
    at: Instant,
}

/// Each account's last refusal, by its address and user. All roles and streams of the process share it.
type Account = Arc<Mutex<Option<Refusal>>>;
static ACCOUNTS: Mutex<BTreeMap<(String, String), Account>> = Mutex::new(BTreeMap::new());

/// Logs in once, and pins the session's settings. The caller does any retrying.
///
/// A password that the database has refused is not sent again until its file is saved again.
pub fn connect(login: &OracleLogin) -> Result<Box<dyn Session>> {
    let name = (login.connect.clone(), login.user.to_uppercase());
    let account = ACCOUNTS.lock().unwrap_or_else(PoisonError::into_inner).entry(name).or_default().clone();
    let open = || {
        // Sessions of one account log in one at a time, so that a wrong password is tried only once.
        let mut refusal = account.lock().unwrap_or_else(PoisonError::into_inner);
        let (file_saved_at, password) = (login.password_saved_at(), login.password()?);
        let stands = |it: &&Refusal| {
            (it.password.expose_secret(), it.file_saved_at) == (password.expose_secret(), file_saved_at)
                && (it.error.ora().is_some_and(|code| WRONG_PASSWORD_CODES.contains(&code))
                    || it.at.elapsed() < REFUSAL_TIME)
        };
        refusal.as_ref().filter(stands).map_or(Ok(()), |it| Err(it.error.clone()))?;
        let session: Result<Box<dyn Session>> = match login.driver {
            Driver::Thin => crate::thin::connect(login, &password).map(|it| Box::new(it) as _),
            Driver::Oci => crate::oci::connect(login, &password).map(|it| Box::new(it) as _),
        };
        let error = session.as_ref().err().filter(|error| error.kind() == ErrorKind::LoginRefused).cloned();
        *refusal = error.map(|error| Refusal { error, password, file_saved_at, at: Instant::now() });
        drop(refusal);
        session.and_then(|mut session| pin_settings(session.as_mut()).map(|()| session))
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
    if let Some(schema) = &login.control_schema {
        session.execute(&format!("ALTER SESSION SET CURRENT_SCHEMA = {}", quoted(schema)), &[])?;
    }
    Ok(session)
}

fn pin_settings(session: &mut dyn Session) -> Result<()> {
    for setting in PINNED_SETTINGS {
        session.execute(&format!("ALTER SESSION SET {setting}"), &[])?;
    }
    // A load must see archived rows, as redo does. A database that refuses the setting is too old to have any.
    match session.execute("ALTER SESSION SET ROW ARCHIVAL VISIBILITY = ALL", &[]) {
        Err(error) if error.class() == Class::Transient => Err(error),
        _ => Ok(()),
    }
}
