//! Migrates what capture stored: the `state`, `requests` and `journal` tables of an outbox.
//!
//! The types here are frozen. Each has the fields of version 1 in their order, under the names of version 2. Tests in the
//! crates that own today's types check that they read every value of these.

/// Declares types that can be read and written. They never change, so they are kept short.
macro_rules! frozen {
    ($($kind:ident $name:ident $body:tt)*) => { $(#[derive(Serialize, Deserialize)] pub $kind $name $body)* };
}

mod convert;
pub mod logminer;
pub mod streams;

pub(super) use convert::{journal, state_and_requests};
