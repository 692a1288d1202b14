//! Finds out what a login may do, without changing anything.

use std::collections::BTreeSet;

use redoferry_common::{Class, Result, TableName};

use crate::Session;

/// The system privileges in force, those from roles included.
pub fn held(session: &mut dyn Session) -> Result<BTreeSet<String>> {
    Ok(session.rows("SELECT PRIVILEGE FROM SESSION_PRIVS", &[])?.iter().map(|row| row.text(0).to_owned()).collect())
}

/// Whether the login may query `source`. Oracle checks privileges first, so any other error proves that it may.
pub fn may_query(session: &mut dyn Session, source: &str) -> Result<bool> {
    match session.rows(&format!("SELECT 1 FROM {source} WHERE 1 = 0"), &[]) {
        Err(error) if matches!(error.ora(), Some(942 | 1031 | 41900)) => Ok(false),
        Err(error) if error.ora().is_none() || error.class() == Class::Transient => Err(error),
        _ => Ok(true),
    }
}

/// Whether the login may run a statement. The statement is only compiled, so it takes no lock and fires no trigger.
pub fn may_run(session: &mut dyn Session, statement: &str) -> Result<bool> {
    match session.execute(&format!("BEGIN IF 1 = 0 THEN {statement}; END IF; END;"), &[]) {
        Err(error) if error.ora() == Some(6550) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// An owner's tables of which Virtual Private Database may hide rows or values from this login.
pub fn filtered_tables(session: &mut dyn Session, owner: &str) -> Result<BTreeSet<TableName>> {
    let query = "SELECT OBJECT_NAME FROM ALL_POLICIES WHERE OBJECT_OWNER = :1 AND ENABLE = 'YES' AND SEL = 'YES'";
    let rows = session.rows(query, &[owner.into()])?;
    let is_exempt = !rows.is_empty() && held(session)?.contains("EXEMPT ACCESS POLICY");
    Ok(rows.iter().filter(|_| !is_exempt).map(|row| TableName::new(owner, row.text(0))).collect())
}

/// Whether the login's own tables can take space anywhere.
pub fn has_quota(session: &mut dyn Session) -> Result<bool> {
    let quotas = session.rows("SELECT TABLESPACE_NAME FROM USER_TS_QUOTAS WHERE MAX_BYTES <> 0", &[])?;
    Ok(!quotas.is_empty() || held(session)?.contains("UNLIMITED TABLESPACE"))
}

/// The login's name as the catalog spells it.
pub fn user(session: &mut dyn Session) -> Result<String> {
    Ok(session.one_row("SELECT SYS_CONTEXT('USERENV', 'SESSION_USER') FROM DUAL", &[])?.text(0).to_owned())
}
