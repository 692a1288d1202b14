//! Where redo rows come from: live LogMiner, or an export.

use redoferry_capture::source::{ReadProgress, Store};
use redoferry_common::config::{Config, Start, TableRule};
use redoferry_common::{LogPosition, Result, TableName};
use redoferry_oracle::Session;
use serde::{Deserialize, Serialize};

use crate::journal::Intake;
use crate::tables::{Effect, Encodings, Table, Tables};

/// What one pass has read, besides the rows that went into the journal.
#[derive(Debug, Default)]
pub(crate) struct Reach {
    pub progress: ReadProgress,
    /// Schema changes that the catalog showed. They are due after the pass's transactions.
    pub effects: Vec<Effect>,
    /// Tables that a policy names and that no DDL brought in, as when a grant first shows them.
    pub newcomers: Vec<Table>,
}

/// Which commits lie before the point where capture began.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Beginning {
    /// Commits up to here are passed over.
    pub skip_through_scn: LogPosition,
    /// Commits up to here may be of transactions that began before the oldest redo.
    pub partial_through_scn: LogPosition,
}

pub(crate) trait RedoReader {
    fn encodings(&self) -> Encodings;

    /// Goes back to the saved position. Returns whether there is one.
    fn restore(&mut self, store: &Store) -> Result<bool>;

    /// Chooses the first position, or a new one in place of the old.
    fn begin(&mut self, _start: Start) -> Result<()> {
        Ok(())
    }

    fn beginning(&self) -> Beginning {
        Beginning::default()
    }

    /// The tables that a rule names, as they are now. Fails if their redo wouldn't be enough to replicate them.
    fn find_tables(&mut self, rule: &TableRule, config: &Config) -> Result<Vec<Table>>;

    /// Reads on from the position, and stops before `below_scn`.
    ///
    /// `None` asks for the pass to be discarded and read again, because the reader has learned how to do better.
    fn read_pass(&mut self, intake: &mut Intake, below_scn: u64) -> Result<Option<Reach>>;

    fn save(&self, store: &mut Store);

    /// Each redo thread with the sequence of its oldest log that is still needed.
    fn needed_logs(&self) -> Vec<(u32, u64)> {
        Vec::new()
    }

    fn has_session(&self) -> bool {
        false
    }

    /// The session that sees the tables, and their database's character set.
    fn session(&mut self) -> Option<(&mut dyn Session, &str)> {
        None
    }

    /// Whether a commit that turns up below one already released may depend on being applied before it.
    fn needs_strict_order(&self) -> bool {
        false
    }

    /// The only tables that DDL may bring in, if there is such a limit.
    fn adoptable(&self) -> Option<Vec<TableName>> {
        None
    }

    /// Has the next pass compare the captured tables with the catalog, however recently that was done.
    fn recheck(&mut self) {}

    /// Brings the tables' object ids up to date before a pass.
    fn refresh(&mut self, _tables: &mut Tables) -> Result<()> {
        Ok(())
    }
}
