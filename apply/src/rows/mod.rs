//! Changes to rows, as far as they are the same for every target.
//!
//! [`RowWriter`] decides which changes are due, and in which order. [`RowApplier`] applies one, and resolves conflicts.

mod applier;
mod lob;
mod retry_queue;
mod tolerance;
mod writer;

pub(crate) use applier::RowApplier;
pub(crate) use tolerance::retry_deferred;
pub(crate) use writer::{RowWriter, WriteMode};
