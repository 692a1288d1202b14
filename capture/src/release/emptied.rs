//! Clearing the tables that a statement such as TRUNCATE CLUSTER has left alone.

use redoferry_common::{Class, Result};
use redoferry_oracle::Session;

use crate::tables::Effect;

/// Redo doesn't name the tables that such a statement emptied. One that still had a row at its commit is none of them.
pub(super) fn settle(effect: Effect, commit_scn: u64, session: Option<&mut dyn Session>) -> Result<Option<Effect>> {
    let Effect::MayBeEmptied { table, statement } = effect else { return Ok(Some(effect)) };
    let query = format!("SELECT 1 FROM {} AS OF SCN :1 WHERE ROWNUM = 1", table.quoted());
    match session.map(|session| session.rows(&query, &[commit_scn.into()])) {
        Some(Ok(rows)) if !rows.is_empty() => Ok(None),
        Some(Err(error)) if error.class() == Class::Passing => Err(error),
        _ => Ok(Some(Effect::Lost { table, cause: format!("{statement} may have removed its rows") })),
    }
}
