//! Reads redo from a live database. `docs/internals/logminer.md` gives the rule that a pass follows, and why.

mod attempt;
mod catalog_monitor;
mod check;
mod database;
mod dictionary;
mod disabled_logging;
mod filter;
mod hints;
mod logminer;
mod logs;
mod mine;
mod plan;
mod position;
mod reader;
mod record;
#[cfg(test)]
mod tests;

use attempt::PassAttempt;
use catalog_monitor::CatalogMonitor;
pub use check::{MINING_VIEWS, SourceCheck, check_source};
pub use database::unminable_pdb;
use database::{DatabaseInfo, Incarnation, MiningMode, explain_grants, read_incarnation};
use dictionary::Dictionary;
pub use dictionary::{CATALOG_VIEWS, PDB_VIEW, logging_level};
use disabled_logging::DisabledLogging;
use filter::{Filter, in_container, push_object_ids};
use hints::{CreatedTable, DdlBoundary, Lookahead, MiningHints, PASS_ROWS_MAX, PassOutcome, SPAN_MAX, SPAN_MIN};
pub(crate) use logminer::LogMiner;
use logminer::{FetchEnd, MinedRow, TextForm, ZERO_ADDRESS, explain};
use logs::{Log, LogCopy, Logs, Thread, missing_log_fix};
use mine::mine;
use plan::{PassPlan, Planner, overrun_alarm};
pub(crate) use position::RedoPosition;
use position::{AddresslessKey, ThreadPosition};
pub(crate) use reader::LiveReader;
pub use record::record;
