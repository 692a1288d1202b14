//! The limits of `docs/reference/limits.md`. The programs run under caps that they would break by swallowing what they
//! are given.

mod batches;
mod capped;
mod files;
#[path = "../support/peer.rs"]
mod peer;
mod peers;
mod redo;
#[path = "../support/mod.rs"]
mod support;
