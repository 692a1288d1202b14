//! Table sync: the loads, comparisons, repairs and mends that make a destination's tables equal to the source's.
//!
//! Each step of a job reads tables as of the position that the stream has reached, and is saved together with the
//! entries that it wrote. `docs/internals/table-sync.md` has the diagram of [`SyncState`].

mod aborted_loads;
mod background;
mod backoff;
mod bisect;
mod destination;
pub(crate) mod first_sync;
mod foreign_keys;
mod heartbeats;
mod jobs;
mod load;
mod load_queue;
mod mend;
mod pace;
mod resync;
mod resync_log;
mod row_requests;
mod sender;
mod state;
mod subscribers;
mod table_sync;
mod throttle;
mod verify;
mod verify_tasks;

pub(crate) use backoff::JobBackoffs;
pub(crate) use foreign_keys::ForeignKeys;
pub(crate) use jobs::JobKind;
pub(crate) use row_requests::send_rows;
pub(crate) use sender::SnapshotSender;
pub(crate) use state::{SyncState, TableEvent};
pub(crate) use subscribers::{Routing, Subscribers};
pub(crate) use table_sync::{Audience, TableSync};
pub(crate) use verify::{Mode, Outcome, Verifier};
