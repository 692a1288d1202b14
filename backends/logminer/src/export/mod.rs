//! Reads redo from an export: `tables.json`, and files of `V$LOGMNR_CONTENTS` rows.

mod client_text;
mod files;
mod folder;
pub(crate) mod format;
mod open_file;
mod order;
mod reader;
mod spool;
mod summary;
mod table_list;

pub use format::{export_tables, read_facts, read_tables};
#[cfg(test)]
pub(crate) use reader::ExportPosition;
pub(crate) use reader::ExportReader;
pub(crate) use summary::ExportProgress;
pub use summary::{ExportCommit, ExportSummary};
