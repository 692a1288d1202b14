//! The kinds of link, one folder each.
//!
//! `quic` and `stream` carry sessions. They share the thread in `session_thread`, and meet the hub through
//! `connection`. `folder`, `diode` and `nats` carry bundles. Each such link gets a thread of its own from
//! `bundle_threads`.

mod bundle_threads;
pub mod diode;
mod folder;
mod handshakes;
#[cfg_attr(not(feature = "nats"), path = "nats/absent.rs")]
mod nats;
mod quic;
mod session_thread;
mod stream;
mod udp;

pub use bundle_threads::Worker;
pub(crate) use bundle_threads::{WorkerContext, run_bundle_links};
pub(crate) use session_thread::spawn_session_links;
pub(crate) use udp::bind_listener;
