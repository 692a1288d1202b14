//! The interface to a supply of redo rows: live LogMiner, or an export.

use redoferry_capture::source::{Doubt, ReadProgress, Store};
use redoferry_common::config::{Config, Start, TableRule};
use redoferry_common::{Error, LogPosition, Result, TableId, TableName};
use redoferry_oracle::Session;
use serde::{Deserialize, Serialize};

use crate::buffer::Assembler;
use crate::tables::{DdlEffect, Encodings, Table};

/// What one pass found, besides the rows that went into the transaction buffer.
#[derive(Debug, Default)]
pub(crate) struct PassResult {
    pub progress: ReadProgress,
    /// These are yielded before the pass's transactions.
    pub doubts: Vec<Doubt>,
    /// Schema changes that the catalog showed. They are yielded after the pass's transactions.
    pub effects: Vec<DdlEffect>,
    /// Tables that a policy names and that no known DDL made, as after CREATE TABLE AS SELECT or a grant.
    pub new_tables: Vec<Table>,
    pub vanished: Vec<TableId>,
}

/// The SCNs that separate old commits from the commits that capture must publish.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StartBounds {
    /// Commits up to this SCN are skipped.
    pub skip_through_scn: LogPosition,
    /// Commits up to this SCN may lack a START, because their transactions began before the oldest redo.
    pub partial_through_scn: LogPosition,
}

pub(crate) trait RedoReader {
    fn encodings(&self) -> Encodings;

    /// Goes back to the saved position. Returns whether a position was saved.
    fn restore(&mut self, store: &Store) -> Result<bool>;

    /// Chooses the first position, or replaces the current position.
    fn begin(&mut self, _start: Start) -> Result<()> {
        Ok(())
    }

    fn start_bounds(&self) -> StartBounds {
        StartBounds::default()
    }

    /// The tables that a rule names, as they are now. Fails if a table's redo is not enough to replicate the table.
    fn find_tables(&mut self, rule: &TableRule, config: &Config) -> Result<Vec<Table>>;

    /// Reads on from the position, and stops before `below_scn`.
    ///
    /// `None` asks the caller to discard the pass and read again. The reader has adjusted itself for the next attempt.
    fn read_pass(&mut self, assembler: &mut Assembler, below_scn: u64) -> Result<Option<PassResult>>;

    fn save(&mut self, store: &mut Store);

    /// Each redo thread, with the sequence number of its oldest log that capture still needs.
    fn needed_logs(&self) -> Vec<(u32, u64)> {
        Vec::new()
    }

    fn login_warning(&mut self) -> Result<Option<Error>> {
        Ok(None)
    }

    fn has_session(&self) -> bool {
        false
    }

    /// The session that sees the tables, and their database's character set.
    fn session(&mut self) -> Option<(&mut dyn Session, &str)> {
        None
    }

    /// Whether a commit that arrives below an already published commit may have been needed by that commit.
    fn needs_strict_order(&self) -> bool {
        false
    }

    /// The only tables that DDL may add to capture. `None` means any table that a policy names.
    fn adoptable(&self) -> Option<Vec<TableName>> {
        None
    }

    /// Makes the next pass compare the captured tables with the catalog, however recent the last comparison is.
    fn recheck(&mut self) {}
}
