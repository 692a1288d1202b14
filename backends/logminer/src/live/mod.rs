//! Reads redo from a live database. `docs/internals/logminer.md` gives the rule that a pass follows, and why.

mod attempt;
mod audit;
mod catalog_monitor;
mod check;
mod cost;
mod database;
mod dictionary;
mod disabled_logging;
mod fetch;
mod fetched_rows;
mod filter;
mod hints;
mod logminer;
mod logs;
mod plan;
mod position;
mod reader;
mod record;
#[cfg(test)]
mod tests;

use attempt::PassAttempt;
use audit::Audit;
use catalog_monitor::{CatalogMonitor, CatalogSnapshot};
pub use check::{MINING_VIEWS, SourceCheck, check_source};
pub use database::unminable_pdb;
use database::{DatabaseInfo, Incarnation, MiningMode, explain_grants, read_incarnation};
use dictionary::Dictionary;
pub use dictionary::{CATALOG_VIEWS, PDB_VIEWS, logging_level};
use disabled_logging::DisabledLogging;
use fetch::{Fetch, Fetcher, PASS_ROWS_MAX, Scan};
use fetched_rows::FetchedRows;
use filter::{Filter, in_container, push_object_ids};
use hints::{CreatedTable, DdlBoundary, Lookahead, MiningHints, PassOutcome};
pub(crate) use logminer::LogMiner;
use logminer::{FetchEnd, MinedRow, TextForm, ZERO_ADDRESS, explain};
use logs::{Log, LogCopy, Logs, Thread, missing_log_fix};
use plan::{FetchPlan, Planner, overrun_alarm};
pub(crate) use position::RedoPosition;
use position::{AddresslessKey, Tally, ThreadPosition};
pub(crate) use reader::LiveReader;
pub use record::{RecordedTables, record};
