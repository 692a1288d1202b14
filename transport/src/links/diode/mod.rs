//! The `diode` link: bundles as RaptorQ packets over one-way UDP.
//!
//! Only `link` has a socket or a clock. The other modules are told the time, so that tests can simulate days.

mod carousel;
mod link;
pub mod packet;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

pub(crate) use link::{DiodeReceiveLink, DiodeSendLink};
pub(crate) use packet::DiodeSettings;
