//! The engine: one pass after another, with the operators' requests and the sync jobs in between.

mod driver;
mod events;
mod job_backoff;
mod local_apply;
mod marks;
mod requests;
mod state;

pub use driver::Engine;
pub(crate) use job_backoff::JobBackoffs;
#[cfg(test)]
pub(crate) use state::Stop;
