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
mod sessions;
#[cfg(test)]
mod tests;

pub use check::{MINING_VIEWS, SourceCheck, check_source};
pub use database::unminable_pdb;
pub use dictionary::{CATALOG_VIEWS, PDB_VIEW, logging_level};
#[cfg(test)]
pub(crate) use position::RedoPosition;
pub(crate) use reader::LiveReader;
pub use record::record;
pub(crate) use sessions::Sessions;
