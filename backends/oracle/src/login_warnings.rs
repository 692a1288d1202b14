//! What is unsafe about a login that works, or will soon stop it from working.

use redoferry_common::config::{Driver, OracleLogin, is_loopback};
use redoferry_common::{Class, Error, Result};

use crate::Session;

const EXPIRY_WARNING_DAYS: u32 = 30;

pub fn login_warnings(session: &mut dyn Session, login: &OracleLogin) -> Result<Vec<Error>> {
    Ok(password_warning(session)?.into_iter().chain(clear_text_warning(login)).collect())
}

/// Oracle's own warning, ORA-28002, comes only at a login in the last days, and a session may last for months.
pub fn password_warning(session: &mut dyn Session) -> Result<Option<Error>> {
    let query = format!(
        "SELECT USERNAME, TO_CHAR(EXPIRY_DATE, 'YYYY-MM-DD') FROM USER_USERS WHERE EXPIRY_DATE < SYSDATE + {EXPIRY_WARNING_DAYS}"
    );
    let row = match session.rows(&query, &[]) {
        Err(error) if error.class() == Class::Transient => return Err(error),
        rows => rows.unwrap_or_default().pop(),
    };
    Ok(row.map(|row| {
        Error::failed(format!("the database password of {} expires on {}", row.text(0), row.text(1)))
            .fix("change it and save it in the `password_file`, or give the user a profile with PASSWORD_LIFE_TIME UNLIMITED")
    }))
}

fn clear_text_warning(login: &OracleLogin) -> Option<Error> {
    let descriptor = crate::thin::address(login, &login.connect).ok()?.get_connect_descriptor().to_ascii_lowercase();
    let plain = descriptor.split("(address=").filter(|address| address.contains("(protocol=tcp)"));
    let host =
        plain.filter_map(|address| address.split_once("(host=")?.1.split(')').next()).find(|it| !is_loopback(it))?;
    let unless = if login.driver == Driver::Oci { ", unless native network encryption is on" } else { "" };
    let warning = Error::usage(format!("rows cross the network to {host} in clear{unless}"));
    Some(warning.fix("connect with tcps:// and a `wallet`, or run this node on the database's machine"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_addresses_of_other_machines_are_in_clear() {
        let warning = |connect| clear_text_warning(&OracleLogin::with_password_env(connect, "FERRY", ""));
        let mixed = "(DESCRIPTION=(ADDRESS=(PROTOCOL=TCPS)(HOST=a)(PORT=1))(ADDRESS=(PROTOCOL=TCP)(HOST=b)(PORT=2))(CONNECT_DATA=(SID=x)))";
        assert!(warning(mixed).unwrap().message().contains("to b in clear") && warning("db.example/shop").is_some());
        assert!(["127.0.0.1:1/x", "LocalHost/x", "tcps://db.example/shop"].into_iter().all(|it| warning(it).is_none()));
    }
}
