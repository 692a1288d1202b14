//! The transaction buffer: redo rows go in as they are read, and whole ended transactions come out.
//!
//! A transaction's newest records are in memory and the rest are on disk. So a large or old transaction uses little
//! memory and needs no old logs.

mod assembler;
mod changes;
mod context;
mod ddl;
mod lob_rows;
mod lob_state;
mod observations;
mod record;
mod transaction;
mod transaction_buffer;
mod undo;

pub(crate) use assembler::Assembler;
pub(crate) use record::{Action, Linkage, Record};
pub(crate) use transaction::{OpenTransaction, TransactionEnd};
pub(crate) use transaction_buffer::TransactionBuffer;
