//! What a stream remembers beside its checkpoint. It is stored in `REDOFERRY_RECORDS`, in the same commits as the rows.

mod apply_state;
mod drift;
mod error_queue;
mod history;
mod mend;
pub(crate) mod records;
mod tables;
#[cfg(test)]
mod upgrade_tests;
mod watermarks;

pub(crate) use apply_state::{ApplyState, Detached};
pub(crate) use drift::{DriftCause, Findings};
pub(crate) use error_queue::{ErrorQueue, parked_fix};
pub use error_queue::{ParkedTransaction, Skip};
pub use tables::TableRecord;
pub(crate) use tables::{SchemaReason, Tables};
pub(crate) use watermarks::SnapshotWatermarks;
