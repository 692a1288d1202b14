//! The programs as separate processes, with exports for a source and SQLite for a target.
//!
//! Cargo runs test programs one after another, so these suites share one. Some then compute while others wait.

mod cli;
mod faults;
mod limits;
mod releases;
mod support;
