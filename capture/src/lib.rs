//! Capture: from a source's committed transactions to the entries of each policy's stream. It knows no database.
//!
//! A *pass* reads some of a [`source::Source`]'s log, publishes the transactions that have ended, and saves the new
//! entries with the source's position in one commit of the outbox. Between passes, `sync` loads, compares and repairs
//! tables.

mod engine;
mod feedback;
#[cfg(test)]
mod migration_tests;
mod mining_clock;
mod progress;
mod publish;
mod reports;
mod requests;
mod run;
pub mod source;
mod sync;
mod table_statuses;
mod unasked_mends;
mod weight;
mod writer;

pub use engine::Engine;
pub use feedback::{Feedback, check_feedback_table};
pub use progress::{Mining, Progress, progress};
pub use reports::{
    Difference, LoadProgress, MendStage, Mending, Purpose, Unsynced, Verification, loads, mendings, schemas, unsynced,
    verifications,
};
pub use requests::{Answer, Request, answer};
pub use run::{OpenSource, open_engine, run};
pub use table_statuses::TableStatuses;
pub use writer::Captured;
