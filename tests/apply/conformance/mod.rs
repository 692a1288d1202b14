//! What every target must do alike.

mod failures;
mod on_error;
mod order;
mod rows;
mod snapshots;
