//! Destinations that are outside a stream's ordinary flow: detached from it, or ordered to jump ahead in it.

use redoferry_common::{Instruction, Result, unix_seconds};
use rusqlite::{Connection, params};

use crate::delivery::insert_order;
use crate::file::{Outcome, all, number, one, run};
use crate::{OutStream, Outbox};

/// A row is either of the two.
pub(crate) const SCHEMA: &str = "
    CREATE TABLE standings (
        stream INTEGER NOT NULL, destination TEXT NOT NULL, detached_by TEXT, reset_to INTEGER NOT NULL,
        since INTEGER NOT NULL, PRIMARY KEY (stream, destination));";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Attached,
    /// It gets nothing, and nothing is kept for it.
    Detached { by: String },
    /// No receipt has shown the jump yet. The entries up to `to` are of no use to it.
    Resetting { to: u64 },
}

pub(crate) fn read(sql: &Connection, stream: i64, destination: &str) -> Outcome<Standing> {
    let query = "SELECT detached_by, reset_to FROM standings WHERE stream = ? AND destination = ?";
    let found = one(sql, query, params![stream, destination], |row| {
        let to = number(row, 1)?;
        Ok(row.get::<_, Option<String>>(0)?.map_or(Standing::Resetting { to }, |by| Standing::Detached { by }))
    });
    found.map(Option::unwrap_or_default)
}

/// A standing changes only together with an order, whose receipt makes every link look at it again.
pub(crate) fn follow_order(
    sql: &Connection,
    stream: i64,
    destination: &str,
    instruction: &Instruction,
    given_by: &str,
) -> Outcome<()> {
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
/// Capture may follow a new route, and load its destination, a moment before the clean-up learns of that route.
pub(crate) fn newly_reset_to(sql: &Connection, stream: i64, now: i64, routed: &[&str]) -> Outcome<Option<i64>> {
    const NEW_FOR_SECONDS: i64 = 60;
    let query = "SELECT destination, reset_to FROM standings
                 WHERE stream = ? AND detached_by IS NULL AND abs(? - since) <= ?";
    let resets: Vec<(String, i64)> =
        all(sql, query, [stream, now, NEW_FOR_SECONDS], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(resets.into_iter().filter(|(name, _)| !routed.contains(&name.as_str())).map(|(_, entry)| entry).min())
}

pub(crate) fn note_applied(sql: &Connection, stream: i64, destination: &str, entry: u64) -> Outcome<()> {
    let done = "DELETE FROM standings WHERE stream = ? AND destination = ? AND detached_by IS NULL AND reset_to <= ?";
    run(sql, done, params![stream, destination, entry as i64]).map(drop)
}

impl Outbox {
    /// Says whether the destination was attached until now.
    pub fn detach(&self, stream: &OutStream, destination: &str, by: &str) -> Result<bool> {
        self.write(|sql| match read(sql, stream.id, destination)? {
            Standing::Detached { .. } => Ok(false),
            _ => insert_order(sql, stream.id, destination, Instruction::Detach, by).map(|()| true),
        })
    }
}
