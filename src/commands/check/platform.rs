//! The release and kind of an Oracle database, which decide how things are granted.

use redoferry_common::config::OracleLogin;
use redoferry_common::{Error, Result};
use redoferry_oracle::{Version, catalog};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Kind {
    NonCdb,
    Cdb,
    Rds,
}

#[derive(Clone, Copy)]
pub(super) struct Platform {
    pub version: Version,
    pub kind: Kind,
}

impl Platform {
    pub(super) fn detect(login: &OracleLogin) -> Result<Self> {
        let mut session = redoferry_oracle::connect(login).map_err(offer_script)?;
        let is_rds = !session.rows("SELECT USERNAME FROM ALL_USERS WHERE USERNAME = 'RDSADMIN'", &[])?.is_empty();
        let kind = match catalog::container_id(session.as_mut())? {
            _ if is_rds => Kind::Rds,
            0 => Kind::NonCdb,
            _ => Kind::Cdb,
        };
        Ok(Self { version: session.version(), kind })
    }
}

/// Takes `19`, `19c`, `19.10` or `11.2.0.4`.
pub(super) fn release(text: &str) -> Result<Version> {
    let mut numbers = text.trim_end_matches(char::is_alphabetic).split('.').map(str::parse);
    let fix = "write it like 11.2, 19.10 or 23";
    match (numbers.next(), numbers.next().unwrap_or(Ok(0))) {
        (Some(Ok(major @ 10..)), Ok(minor)) => Ok(Version { major, minor }),
        _ => Err(Error::usage("this is not a release number of Oracle 10 or later").fix(fix)),
    }
}

/// Adds the setup script to the advice for a refused login, because the login may not be set up yet.
pub(super) fn offer_script(error: Error) -> Error {
    if !matches!(error.ora(), Some(1017 | 1031 | 1045)) {
        return error;
    }
    let offer = "for a new login, run what `redoferry check --sql --oracle RELEASE --kind KIND` prints";
    let fix = error.next_step().map_or_else(|| offer.to_owned(), |advice| format!("{advice}; {offer}"));
    error.replace_fix(fix)
}
