//! The limits of `docs/reference/limits.md`. The programs run under caps that they would break by swallowing what they
//! are given.

mod batches;
mod capped;
mod files;
#[cfg(target_os = "linux")]
mod hundred;
mod peers;
mod redo;
