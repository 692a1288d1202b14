//! The `quic` link: a listener if this node has an address, and a dialler for each peer that has one.

mod connection;
mod dial;
mod link;
mod listener;
mod mux;
mod pacer;
mod profile;
mod settings;
mod socket;
#[cfg(test)]
mod tests;
mod window;

pub(crate) use link::run;
pub(crate) use listener::Listener;
