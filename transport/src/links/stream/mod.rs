//! The `tcp` and `command` links: a session in TLS over any reliable byte stream.

mod attempt;
mod command;
mod link;
mod meter;
mod preamble;
mod tcp;
mod tls_session;

pub(crate) use link::run;
