//! Apply: from the inbox to the target database, each source transaction once, whole and in order.
//!
//! This crate knows no database: [`target`] says what it asks of one. Each stream has a thread and a connection of its
//! own, so that a failure holds no other stream.

mod books;
mod change_time;
mod chunks;
mod coverage;
mod drift;
mod fault;
mod feed;
mod gate;
mod group;
mod history;
mod inspect;
mod lob;
mod mend;
pub mod migration;
mod options;
mod orders;
mod parking;
mod records;
mod rows;
mod supervisor;
mod tables;
pub mod target;
mod worker;

pub use gate::CommitGate;
pub use inspect::{TransactionPreview, parked_and_skipped, preview_transaction};
pub use options::ApplyOptions;
pub use parking::{ParkedTransaction, Skip};
pub use supervisor::run;
pub use tables::TableRecord;
pub use worker::run_stream;
