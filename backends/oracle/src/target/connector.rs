//! Logging in to an Oracle target.

use std::sync::{Mutex, PoisonError};

use redoferry_apply::target::{Connector, Work};
use redoferry_common::config::{Config, OracleLogin};
use redoferry_common::{Class, Error, Result, Shutdown, StreamName};

use super::connection::OracleTarget;

pub struct OracleConnector {
    login: OracleLogin,
    /// Streams log in one at a time and share a refusal, since a wrong password from each could lock the account.
    refusal: Mutex<Option<Error>>,
}

impl OracleConnector {
    pub fn new(login: OracleLogin) -> Self {
        Self { login, refusal: Mutex::default() }
    }
}

impl Connector for OracleConnector {
    fn connect(&self, _: &Config, stream: &StreamName, stop: &Shutdown, work: Work) -> Result<()> {
        let mut refusal = self.refusal.lock().unwrap_or_else(PoisonError::into_inner);
        refusal.clone().map_or(Ok(()), Err)?;
        if stop.is_requested() {
            return Ok(());
        }
        let session = crate::connect_to_tables(&self.login);
        *refusal = session.as_ref().err().filter(|error| error.class() == Class::Usage).cloned();
        drop(refusal);
        work(&mut OracleTarget::new(session?, stream)?)
    }
}
