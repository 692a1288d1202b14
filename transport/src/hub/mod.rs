//! The thread that holds the queues and drives every session, whichever kind of link carries it.

mod alert_log;
mod event_loop;
mod queues;
mod reachability;

pub(crate) use event_loop::EVENTS_PER_STEP_MAX;
pub use event_loop::Hub;
pub(crate) use reachability::{GRACE_PERIOD, Reachability, can_dial, misconfigured, session_kinds};
