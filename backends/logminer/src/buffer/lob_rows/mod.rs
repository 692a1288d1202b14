//! Groups the many redo rows of one statement on LOBs, XML or 32K strings.
//!
//! A statement ends at its first UPDATE or INTERNAL row with a real ROWID.

mod calls;
mod document;
mod statements;

pub(super) use calls::{add_lob_calls, add_string_piece};
pub(super) use document::add_xml_piece;
pub(super) use statements::{add_row, close_without_values, locate};
