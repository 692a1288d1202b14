//! The `nats` link: bundles through a JetStream work queue.

mod fragment;
mod link;
mod queue;
mod reader;
mod server;

pub(crate) use link::open;
pub(crate) use server::Servers;
