//! What a stream remembers beside its checkpoint. It is stored in `REDOFERRY_RECORDS`, in the same commits as the rows.

mod apply_state;
mod deferred;
mod drift;
mod error_queue;
mod findings;
mod history;
mod mend;
mod proofs;
mod range_set;
pub(crate) mod records;
pub(crate) mod report;
mod tables;
#[cfg(test)]
mod upgrade_tests;
mod watermarks;

pub(crate) use apply_state::{ApplyState, Detached};
pub(crate) use drift::DriftCause;
pub(crate) use error_queue::{ErrorQueue, parked_fix};
pub use error_queue::{ParkedTransaction, Skip};
pub(crate) use findings::Findings;
pub use tables::TableRecord;
pub(crate) use tables::{DoubtedBy, SchemaReason, Tables};
pub(crate) use watermarks::{LoadInto, SnapshotWatermarks};
