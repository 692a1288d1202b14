//! What the logins of all databases share: where the password is, and how long an answer may take.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;

use super::file::read_text;
use crate::{Error, Result};

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(600);

/// Whether a connection to this host stays within the machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum PasswordSource {
    File(PathBuf),
    Variable(String),
}

impl PasswordSource {
    pub(super) fn read(&self) -> Result<SecretString> {
        match self {
            Self::File(path) => Ok(read_text(path)?.trim_matches(['\r', '\n']).into()),
            Self::Variable(name) => std::env::var(name).map(Into::into).map_err(|_| {
                Error::usage(format!("the environment variable {name}, named by `password_env`, is not set"))
                    .fix("set it to the database password, or use `password_file`")
            }),
        }
    }
}
