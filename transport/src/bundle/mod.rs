//! The protocol for links without a connection: signed and encrypted bundles of batches, orders and receipts.
//!
//! `content` and `seal` are the format. An [`Endpoint`] fills bundles from the queues and stores those that arrive. A
//! link implements `BundleLink`, and decides when a bundle leaves. If the link can hold bundles until the peer fetches
//! them, it implements `BundleStore` too, and `Writer` decides for it.

mod batch_reader;
mod content;
mod deferred;
mod endpoint;
mod link;
pub mod seal;
mod selector;
mod sent_log;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

pub(crate) use content::BundleId;
pub use content::{Content, Span, StreamOffer, StreamReceipt, gaps};
pub(crate) use deferred::{DeferredBundle, InboxSpace};
pub use endpoint::Endpoint;
pub(crate) use endpoint::{Ingested, Outgoing};
pub(crate) use link::{BundleLink, BundleStore, Newest};
pub(crate) use sent_log::SentLog;
pub(crate) use writer::{WriteContext, Writer};
