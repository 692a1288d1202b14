//! The outbox and the inbox: two SQLite files in which capture, transport and apply meet.
//!
//! Each thread opens its own handle. Every write is one short, synced transaction, and none is held across a
//! network call.

mod access;
mod batches;
mod carriage;
mod checksum;
mod condition;
#[cfg(test)]
mod damage_tests;
mod delivery;
mod erase;
#[cfg(test)]
mod erase_tests;
mod file;
mod inbox;
mod lock;
mod outbox;
mod pace;
mod partial;
mod pass;
mod pause;
mod relay;
mod standing;
#[cfg(test)]
mod tests;
mod unwritable;

pub use carriage::{Dispatch, Resend};
pub use condition::{Condition, Severity};
pub use delivery::Delivery;
pub use file::{QueueFile, poll_pause};
pub use inbox::{Arrival, Inbox};
pub use lock::{Role, RoleLock};
pub use outbox::{Backlog, OutStream, Outbox, Request};
pub use pace::Pace;
pub use partial::Partial;
pub use pass::{PassCommit, SegmentId};
pub use pause::Pause;
pub use standing::Standing;
