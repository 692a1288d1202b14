//! Moves batches and orders from the outbox to the inboxes of peers, and receipts back.
//!
//! There are two protocols. A [`session`] runs over a live two-way connection, and the [`hub`] drives all sessions on
//! one thread. A [`bundle`] is a sealed message for links that have no connection. Each kind of link has a folder under
//! [`links`], and only moves the bytes of one of the two.
//!
//! The commands use what is re-exported here. The public modules are for the simulation and the fuzz targets.

mod activity;
mod alerts;
pub mod bundle;
mod check;
pub mod connection;
pub mod hub;
pub mod keys;
pub mod links;
mod peer_addresses;
mod send_source;
pub mod session;
mod setup;
#[cfg(test)]
mod tests;
pub mod tls;
mod traffic;
mod transport;

pub use activity::Activity;
pub use check::check_peers;
pub use keys::{generate_key, next_key_file, public_key};
pub use setup::Setup;
pub use traffic::Traffic;
pub use transport::Transport;
