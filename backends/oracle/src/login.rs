//! Logs in with the configured driver, and pins the settings of the new session.

use redoferry_common::config::{Driver, OracleLogin};
use redoferry_common::{Class, Error, Result, quoted};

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

/// Logs in once, and pins the session's settings. The caller does any retrying.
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
    // A load must see archived rows, as redo does. A database that refuses the setting is too old to have any.
    match session.execute("ALTER SESSION SET ROW ARCHIVAL VISIBILITY = ALL", &[]) {
        Err(error) if error.class() == Class::Transient => Err(error),
        _ => Ok(()),
    }
}
