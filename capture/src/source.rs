//! Where redo rows come from: live LogMiner, or an export.

use redoferry_common::config::{Config, TableRule};
use redoferry_common::{LogPosition, Result};
use redoferry_oracle::Session;
use redoferry_queue::{Outbox, PassCommit};

use crate::journal::Intake;
use crate::tables::{Effect, Encodings, Table, Tables};

/// How far a pass got.
#[derive(Debug, Default)]
pub(crate) struct Reach {
    /// Every commit up to here has been read, so those may be released.
    pub horizon_scn: LogPosition,
    /// The database's SCN when the pass began. An export has none.
    pub current_scn: Option<LogPosition>,
    /// Whether there was nothing further to read.
    pub is_current: bool,
    /// Whether anything was read or moved, and so must be saved.
    pub has_moved: bool,
    /// Changes of schema that the catalog showed, due after the pass's transactions.
    pub effects: Vec<Effect>,
    /// Trouble that doesn't stop capture yet.
    pub warning: Option<redoferry_common::Error>,
    /// Why some table can't be trusted at the destinations, while the others go on.
    pub fault: Option<redoferry_common::Error>,
    /// Tables that a policy names and that no DDL brought in, as when a grant first shows them.
    pub newcomers: Vec<Table>,
}

/// Which commits lie before the point where capture began.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Beginning {
    /// Commits up to here are passed over.
    pub skip_through_scn: LogPosition,
    /// Commits up to here may be of transactions that began before the oldest redo.
    pub partial_through_scn: LogPosition,
}

pub(crate) trait RedoSource {
    fn encodings(&self) -> Encodings;

    /// Goes back to the saved position, and says whether there is one.
    fn restore(&mut self, outbox: &Outbox) -> Result<bool>;

    /// Chooses the first position, or a new one in place of the old.
    fn begin(&mut self, config: &Config) -> Result<()>;

    fn beginning(&self) -> Beginning;

    /// The tables that a rule names, as they are now. Fails if their redo wouldn't be enough to replicate them.
    fn find_tables(&mut self, rule: &TableRule, config: &Config) -> Result<Vec<Table>>;

    /// Reads on from the position, stopping short of `below_scn`.
    ///
    /// `None` asks for the pass to be discarded and read again, the source having learned how to do better.
    fn read_pass(&mut self, intake: &mut Intake, below_scn: LogPosition) -> Result<Option<Reach>>;

    fn save(&self, pass: &mut PassCommit);

    /// Each redo thread with the sequence of its oldest log that is still needed. An export has none.
    fn needed_logs(&self) -> Vec<(u32, u64)> {
        Vec::new()
    }

    /// For reading rows as they were at an SCN. An export has none.
    fn session(&mut self) -> Option<&mut dyn Session>;

    /// Whether a commit that turns up below one already released may depend on being applied before it.
    fn needs_strict_order(&self) -> bool;

    /// The only tables that DDL may bring in, if there is such a limit.
    fn adoptable(&self) -> Option<Vec<redoferry_common::TableName>>;

    /// Has the next pass compare the captured tables with the catalog, however recently that was done.
    fn recheck(&mut self) {}

    /// Lets the source bring its object ids up to date before a pass.
    fn refresh(&mut self, _tables: &mut Tables) -> Result<()> {
        Ok(())
    }
}
