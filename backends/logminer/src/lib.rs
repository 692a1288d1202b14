//! Oracle's LogMiner as a source: rows of `V$LOGMNR_CONTENTS` in, whole committed transactions out.
//!
//! A reader gets the rows from a live database or from an export. The journal assembles them into transactions, and
//! [`RedoSource`] yields those that have ended. The `sql` and `tables` modules, which read the text of SQL_REDO, are
//! public for the fuzz targets and the benchmark.

mod coalescer;
mod delivery;
mod export;
mod journal;
mod live;
mod reader;
mod replay;
mod row;
mod source;
pub mod sql;
pub mod tables;
#[cfg(test)]
mod tests;

pub use export::{ExportCommit, ExportSummary, export_tables, read_facts, read_tables};
pub use live::{
    CATALOG_VIEWS, MINING_VIEWS, PDB_VIEW, SourceCheck, check_source, logging_level, record, unminable_pdb,
};
pub use replay::capture_export;
pub use source::RedoSource;
