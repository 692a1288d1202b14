//! Redo rows in, whole committed transactions out.
//!
//! A *pass* reads some redo from a [`source::RedoSource`] into the journal, releases the transactions that have ended
//! into each policy's stream, and saves all of that with the new position in one commit of the outbox.

mod backlog;
mod doubt;
mod engine;
mod export;
mod feedback;
#[cfg(feature = "harness")]
pub mod fuzzing;
#[cfg(feature = "harness")]
pub mod harness;
mod jobs;
mod journal;
mod live;
mod release;
mod requests;
mod row;
mod run;
mod source;
mod sql;
mod store;
mod tables;
#[cfg(test)]
mod tests;

use doubt::{doubt, doubt_all, doubt_unless_passing};
pub use engine::{Progress, progress};
pub use export::{ExportCommit, ExportSummary, advise_for_export, capture_export, export_tables};
pub use live::{
    CATALOG_VIEWS, MINING_VIEWS, PDB_VIEW, SourceCheck, check_source, logging_level, record, unminable_pdb,
};
pub use requests::{
    Answer, Difference, LoadProgress, MendStage, Mending, Request, Unsynced, Verification, answer, loads, mendings,
    schemas, unsynced, verifications,
};
pub use run::run;

/// The way forward when redo is gone for good.
const RESTART_FIX: &str = "run `redoferry mend --from-now`, which starts capture afresh and repairs what differs";
