//! The `postgres` URL in `redoferry.toml`.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::SecretString;

use super::login::{PasswordSource, is_loopback};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Tls {
    Off,
    /// The server's certificate must name its host, and come from this CA or else from a public one.
    Verified {
        authority: Option<PathBuf>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PostgresLogin {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub tls: Tls,
    pub call_timeout: Duration,
    /// The schema of apply's control tables. Only `selftest` names another than `REDOFERRY`.
    pub control_schema: String,
    pub(super) password: Option<PasswordSource>,
}

impl Display for PostgresLogin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}/{} as {}", self.host, self.port, self.database, self.user)
    }
}

impl PostgresLogin {
    /// Whether rows cross a network unencrypted.
    pub fn is_in_clear(&self) -> bool {
        self.tls == Tls::Off && !is_loopback(&self.host)
    }

    pub fn with_password_file(url: &str, file: PathBuf) -> Result<Self> {
        Ok(Self { password: Some(PasswordSource::File(file)), ..Self::parse(url, None, Path::new(""))? })
    }

    /// No error quotes the URL, since it may hold a password. `user` is for a URL that names none.
    pub(super) fn parse(url: &str, user: Option<&str>, folder: &Path) -> Result<Self> {
        let unclear = || {
            Error::usage("`postgres` is not a URL with a user, a host and a database")
                .fix("write it like \"postgres://ferry@db.example:5432/shop\"")
        };
        let has_password = || {
            Error::usage("`postgres` seems to hold a password")
                .fix("take it out, and use `password_file` or `password_env`")
        };
        let decode = |part: &str| {
            percent_encoding::percent_decode_str(part).decode_utf8().map(String::from).map_err(|_| unclear())
        };
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(unclear)?;
        if rest
            .rsplit_once('@')
            .is_some_and(|(login, _)| login.split('?').next().is_some_and(|it| it.contains(':') && !it.contains('/')))
        {
            return Err(has_password());
        }
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').ok_or_else(unclear)?;
        let (user, address) = authority.rsplit_once('@').or(user.map(|user| (user, authority))).ok_or_else(unclear)?;
        let (host, port) =
            address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((address, "5432"));
        let (host, port) = (host.trim_matches(['[', ']']).to_owned(), port.parse().map_err(|_| unclear())?);
        if !["postgres", "postgresql"].contains(&scheme.to_lowercase().as_str())
            || [user, &host, database].contains(&"")
        {
            return Err(unclear());
        }
        let (mut wants_tls, mut authority) = (None, None);
        for (name, value) in
            options.split('&').filter(|it| !it.is_empty()).map(|it| it.split_once('=').unwrap_or((it, "")))
        {
            match (name, value) {
                ("sslmode", "disable") => wants_tls = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") => wants_tls = Some(true),
                ("sslrootcert", file) => authority = Some(folder.join(decode(file)?)),
                ("password", _) => return Err(has_password()),
                _ => {
                    return Err(Error::usage(format!(
                        "`postgres` has an option `{name}` that can't be used as it is given"
                    ))
                    .fix("it takes `sslmode=verify-full` or `sslmode=disable`, and `sslrootcert=FILE`"));
                }
            }
        }
        let tls = if wants_tls.unwrap_or(!is_loopback(&host) || authority.is_some()) {
            Tls::Verified { authority }
        } else {
            Tls::Off
        };
        let (database, user) = (decode(database)?, decode(user)?);
        Ok(Self {
            host,
            port,
            database,
            user,
            tls,
            call_timeout: super::login::CALL_TIMEOUT,
            control_schema: "REDOFERRY".to_owned(),
            password: None,
        })
    }

    /// Reads the password. This is done at each login, so that a changed password file needs no restart.
    pub fn password(&self) -> Result<SecretString> {
        let missing = || {
            Error::new(ErrorKind::LoginRefused, "the server asks for a password")
                .fix("give `password_file` or `password_env`")
        };
        self.password.as_ref().ok_or_else(missing)?.read()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<PostgresLogin> {
        PostgresLogin::parse(url, None, Path::new("node"))
    }

    #[test]
    fn only_loopback_goes_without_tls_unasked() {
        let verified = |file: Option<&str>| Tls::Verified { authority: file.map(Into::into) };
        for (url, shown, tls) in [
            ("postgres://ferry@db.example/shop", "db.example:5432/shop as ferry", verified(None)),
            ("PostgreSQL://a%40b@[::1]:6/my%20db", "::1:6/my db as a@b", Tls::Off),
            ("postgres://u@localhost/d?sslrootcert=ca.pem", "localhost:5432/d as u", verified(Some("node/ca.pem"))),
            ("postgres://u@10.0.0.1/d?sslmode=disable", "10.0.0.1:5432/d as u", Tls::Off),
        ] {
            assert_eq!(parse(url).map(|login| (login.to_string(), login.tls)).unwrap(), (shown.to_owned(), tls));
        }
    }

    #[test]
    fn a_password_is_refused_and_not_repeated() {
        for url in
            ["postgres://u:secret@h/d", "postgres://u@h/d?password=secret", "postgres://u:sec/secret@h/d", "secret"]
        {
            assert!(!parse(url).unwrap_err().to_string().contains("secret"), "{url}");
        }
    }
}
