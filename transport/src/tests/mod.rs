//! The rig that all of the crate's tests share, and the tests that run whole transports on loopback.

mod conformance;
pub(crate) mod entries;
mod quic_loopback;
pub(crate) mod site;
