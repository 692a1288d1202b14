//! Whether a destination follows its stream, is detached from it, or is ordered to jump ahead in it.

use redoferry_common::{Instruction, unix_seconds};
use rusqlite::{Connection, params};

use crate::sql::{SqlResult, all, number, one, run};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Attachment {
    #[default]
    Attached,
    /// The destination gets nothing, and nothing is kept for it.
    Detached { by: String },
    /// The destination is ordered to skip the entries up to `to`, and no receipt has shown the jump yet.
    Resetting { to: u64 },
}

pub(super) fn read(sql: &Connection, stream: i64, destination: &str) -> SqlResult<Attachment> {
    let query = "SELECT detached_by, reset_to FROM standings WHERE stream = ? AND destination = ?";
    let found = one(sql, query, params![stream, destination], |row| {
        let to = number(row, 1)?;
        Ok(row.get::<_, Option<String>>(0)?.map_or(Attachment::Resetting { to }, |by| Attachment::Detached { by }))
    });
    found.map(Option::unwrap_or_default)
}

/// Updates the attachment for a new order. An attachment changes only with an order, because the order's receipt makes
/// every link read the attachment again.
pub(super) fn follow_order(
    sql: &Connection,
    stream: i64,
    destination: &str,
    instruction: &Instruction,
    given_by: &str,
) -> SqlResult<()> {
    let (detached_by, reset_to) = match instruction {
        Instruction::Detach => (Some(given_by), 0),
        Instruction::Reset { to, .. } => (None, to.entry as i64),
        Instruction::Retry | Instruction::Skip { .. } | Instruction::Suspect { .. } => return Ok(()),
    };
    let values = params![stream, destination, detached_by, reset_to, unix_seconds()];
    run(sql, "INSERT OR REPLACE INTO standings VALUES (?, ?, ?, ?, ?)", values).map(drop)
}

/// The lowest entry that a destination outside `routed` has just been ordered to jump to.
///
/// Capture may follow a new route, and load its destination, a moment before the purge learns of that route.
pub(super) fn newly_reset_to(sql: &Connection, stream: i64, now: i64, routed: &[&str]) -> SqlResult<Option<i64>> {
    const NEW_FOR_SECONDS: i64 = 60;
    let query = "SELECT destination, reset_to FROM standings
                 WHERE stream = ? AND detached_by IS NULL AND abs(? - since) <= ?";
    let resets: Vec<(String, i64)> =
        all(sql, query, [stream, now, NEW_FOR_SECONDS], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(resets.into_iter().filter(|(name, _)| !routed.contains(&name.as_str())).map(|(_, entry)| entry).min())
}

pub(super) fn note_applied(sql: &Connection, stream: i64, destination: &str, entry: u64) -> SqlResult<()> {
    let done = "DELETE FROM standings WHERE stream = ? AND destination = ? AND detached_by IS NULL AND reset_to <= ?";
    run(sql, done, params![stream, destination, entry as i64]).map(drop)
}
